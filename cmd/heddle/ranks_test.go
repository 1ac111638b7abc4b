package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/test/mpitest"
)

// onRanksDevice holds the flags of the device on which ranks, and the runs that they are compared
// with, compute. HEDDLE_TEST_DEVICE=cuda makes that a card.
var onRanksDevice = " --dtype fp32 --device " + cmp.Or(os.Getenv("HEDDLE_TEST_DEVICE"), "cpu")

// widthForBudgets returns the width of a model whose ranks get a budget near their share. On a card its
// weights must also outweigh the memory that is set aside for the driver.
func widthForBudgets(onCPU, onCard int) int {
	if strings.Contains(onRanksDevice, "cuda") {
		return onCard
	}
	return onCPU
}

// ranks returns the command line args as so many ranks. Each first runs a line of
// shell, with its number in $rank and its arguments in $@.
func ranks(t *testing.T, l mpitest.Launcher, n int, shell string, args ...string) *exec.Cmd {
	cmd := l.Command(t, n, args...)
	script := "rank=$OMPI_COMM_WORLD_RANK$PMI_RANK\n" + shell + "\nexec \"$0\" \"$@\""
	cmd.Args = slices.Insert(cmd.Args, slices.Index(cmd.Args, os.Args[0]), "sh", "-c", script)
	cmd.Env = append(cmd.Env, asCommand+"=1")
	return cmd
}

// finish runs cmd, and calls atStep, unless it is nil, at the third step that it reports.
func finish(t *testing.T, cmd *exec.Cmd, atStep func()) result {
	var out, stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	for steps, lines := 0, bufio.NewScanner(io.TeeReader(stdout, &out)); lines.Scan(); {
		if strings.Contains(lines.Text(), `"event":"step"`) {
			steps++
			if steps == 3 && atStep != nil {
				atStep()
			}
		}
	}
	_ = cmd.Wait() // the status says it all
	return result{cmd.ProcessState.ExitCode(), out.String(), stderr.String()}
}

// smallRun has dropout, clipping and evaluation. An epoch is a step of five rows
// and one of two, which leaves a third rank without any, as does the held-out row.
func smallRun(t *testing.T, steps int) []string {
	return append(strings.Fields("finetune --json --batch 5 --accum 1 --rank 4 --alpha 6 --dropout 0.1 --clip 0.5 --eval-split 0.125 --eval-every 4"+onRanksDevice),
		"--lr", fmt.Sprint(0.05/float64(steps)), "--steps", strconv.Itoa(steps), "--model", llama, "--data", eightRows(t))
}

// requireSameRun compares two folders. Sums in another order differ by some 1e-7,
// and a row that is lost or doubled by more than 1e-2.
func requireSameRun(t *testing.T, want, got string) {
	t.Helper()
	const tolerance = 2e-5
	metrics := func(dir string) []line {
		text, err := os.ReadFile(filepath.Join(dir, "metrics.jsonl"))
		require.NoError(t, err)
		return result{out: string(text)}.lines(t, "")
	}
	wanted, lines := metrics(want), metrics(got)
	require.Len(t, lines, len(wanted))
	for i, l := range lines {
		w := wanted[i]
		require.InEpsilon(t, w.Loss, l.Loss, tolerance, "%+v", l)
		require.InDelta(t, w.GradNorm, l.GradNorm, tolerance*w.GradNorm, "%+v", l)
		l.Loss, l.GradNorm, l.MS = w.Loss, w.GradNorm, w.MS
		require.Equal(t, w, l)
	}
	loss := func(dir string) float64 {
		return heddle(t, "eval --json --device cpu --model", dir, "--data", eightRows(t)).lines(t, "eval")[0].Loss
	}
	require.InEpsilon(t, loss(want), loss(got), tolerance, "the saved adapter")
}

// alone returns the folder of a run of one process.
func alone(t *testing.T, args []string) string {
	out := t.TempDir()
	require.Len(t, typed(t, "", false, append(args, "--out", out)).lines(t, "done"), 1)
	return out
}

func TestRanksGiveTheRunOfOneProcess(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		args := smallRun(t, 6)
		want := alone(t, args)
		for n := 1; n <= 3; n++ {
			out, unused := t.TempDir(), filepath.Join(t.TempDir(), "out")
			r := finish(t, ranks(t, l, n, `[ $rank = 0 ] || set -- "$@" --out `+shellWord(unused), append(args, "--out", out)...), nil)
			require.Len(t, r.lines(t, "step"), 6, "rank 0 alone prints")
			require.Equal(t, 1, strings.Count(r.err, count(n, "rank")+" on 1 machine"), r.err)
			require.NoDirExists(t, unused, "rank 0 alone writes")
			requireSameRun(t, want, out)
		}
	})
}

func TestRanksRedoAStepThatOverflows(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		// So large an alpha takes fp16 gradients out of range at the first loss scale.
		args := append(smallRun(t, 3), "--dtype", "fp16", "--alpha", "20000", "--lr", "0", "--save-every", "3")
		want, out := typed(t, "", false, append(args, "--out", t.TempDir())).lines(t, "step"), t.TempDir()
		got := finish(t, ranks(t, l, 3, "", append(args, "--out", out)...), nil).lines(t, "step")
		require.Len(t, got, len(want))
		for i := range want {
			require.InEpsilon(t, want[i].GradNorm, got[i].GradNorm, 1e-2)
		}
		saved, err := os.ReadFile(filepath.Join(out, "checkpoints", "step-3.ckpt"))
		require.NoError(t, err)
		_, scale, _ := bytes.Cut(saved, []byte("loss_scale\xcb")) // MessagePack's float64
		require.Less(t, math.Float64frombits(binary.BigEndian.Uint64(scale)), 65536.0)
	})
}

// The run goes from three ranks to two and back. Only rank 0 is told the folder, as
// if the others were on machines of their own.
func TestRanksResumeAfterSignals(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		const steps = 120
		args, out, pids := append(smallRun(t, steps), "--resume"), t.TempDir(), t.TempDir()
		shell := fmt.Sprintf(`echo $$ > %s/$rank; [ $rank != 0 ] || set -- "$@" --out %s`, shellWord(pids), shellWord(out))
		process := func(rank int) *os.Process { return processOf(t, pids, rank) }

		killed := finish(t, ranks(t, l, 3, shell, append(args, "--save-every", "2")...), func() { require.NoError(t, process(1).Kill()) })
		require.NotZero(t, killed.status)
		require.NoFileExists(t, filepath.Join(out, "adapter_model.safetensors"))
		for rank := range 3 {
			requireEnded(t, process(rank))
		}

		stopped := finish(t, ranks(t, l, 2, shell, args...), func() { require.NoError(t, process(1).Signal(syscall.SIGTERM)) })
		stopped.requireFailure(t, exitInterrupted, "resuming after step", "rounding will differ", "interrupted", ".ckpt")

		last := finish(t, ranks(t, l, 3, shell, args...), nil)
		require.Equal(t, lastStep(stopped)+1, last.lines(t, "step")[0].Step, "a signal to any rank saves the last step")
		requireSameRun(t, alone(t, args), out)
	})
}

func requireEnded(t *testing.T, p *os.Process) {
	require.Eventually(t, func() bool {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid))
		return err != nil || strings.Contains(string(status), "zombie")
	}, 10*time.Second, 10*time.Millisecond)
}

func lastStep(r result) (step int) {
	for text := range strings.Lines(r.out) {
		_, _ = fmt.Sscanf(text, `{"event":"step","step":%d,`, &step) // other lines leave it
	}
	return step
}

func TestRanksFailTogether(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		for _, c := range []struct {
			rank, flags string
			status      int
			words       []string
		}{
			{"2", "--text-field missing", exitFailed, []string{"rank 2 on ", `"missing"`}},
			{"1", "--max-memory 1KiB", exitFailed, []string{"rank 1 on ", "out of memory"}},
			{"1", "--seed 1", exitFailed, []string{"rank 1 on ", "--seed"}},
			{"0", "--out /dev/null/out", exitFailed, []string{"--out"}},
			{"$rank", "--lora-rank 8", exitUsage, []string{"--lora-rank"}},
		} {
			shell := fmt.Sprintf(`[ $rank != %s ] || set -- "$@" %s`, c.rank, c.flags)
			finish(t, ranks(t, l, 3, shell, append(smallRun(t, 4), "--out", t.TempDir())...), nil).requireFailure(t, c.status, c.words...)
		}
	})
}

// Rank 0 never gets past opening a pipe, so rank 1 waits out its 30 seconds.
func TestRanksEndWithOneStuck(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		t.Parallel()
		shell := fmt.Sprintf(`if [ $rank = 0 ]; then mkfifo %[1]s; set -- "$@" --chat-template %[1]s; else set -- "$@" --adapter ./missing; fi`,
			shellWord(filepath.Join(t.TempDir(), "pipe")))
		r := finish(t, ranks(t, l, 2, shell, append(smallRun(t, 1), "--out", t.TempDir())...), nil)
		require.NotZero(t, r.status)
		require.Regexp(t, `heddle: rank 1 on \S+ gives up, since the other ranks did not answer within 30s: .*missing`, r.err)
	})
}

func TestRanksFailInAStep(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		fail := func(shell string, args []string, words ...string) {
			out := t.TempDir()
			r := finish(t, ranks(t, l, 2, shell, append(args, "--steps", "1", "--out", out)...), nil)
			r.requireFailure(t, exitFailed, append(words, "step 1")...)
			require.Zero(t, lastStep(r))
			require.NoFileExists(t, filepath.Join(out, "adapter_model.safetensors"))
		}

		// The model lacks this tokenizer's EOS, which only rank 1's row has. Every rank checks all rows.
		data := dataFile(t, fields{"text": "!!!! !!!! !!!! !!!! !!!!"}, fields{"text": "returns"})
		fail("", append(strings.Fields("finetune --max-length 8 --long-rows cut --tokenizer tiny"+onLlama+onRanksDevice), "--data", data), "--tokenizer")

		// Each rank has a reward program of its own, so here rank 1 fails alone.
		const reward = `cmd:sh -c 'while read -r l; do [ $BROKEN = 1 ] && exit 4; echo "{\"reward\": 1}"; done'`
		fail("export BROKEN=$rank", append(strings.Fields(smallGRPO+onRanksDevice), "--data", promptRows(t), "--reward", reward), "rank 1: ", "exit status 4")
	})
}

func TestRanksReadAStreamOnce(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		args, file := smallRun(t, 2), eightRows(t)
		var requests atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			http.ServeFile(w, r, file)
		}))
		defer server.Close()
		want := alone(t, args)
		for _, source := range []string{server.URL + "/rows.jsonl", "-"} {
			out := t.TempDir()
			shell := "[ $rank != 0 ] || exec < " + shellWord(file)
			require.Len(t, finish(t, ranks(t, l, 3, shell, append(slices.Clone(args[:len(args)-1]), source, "--out", out)...), nil).lines(t, "done"), 1)
			requireSameRun(t, want, out)
		}
		require.EqualValues(t, 1, requests.Load())
	})
}

func TestRanksDownloadAModelOnce(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, l mpitest.Launcher) {
		const commit = "0123456789abcdef0123456789abcdef01234567"
		files, err := os.ReadDir(llama)
		require.NoError(t, err)
		var siblings []fields
		for _, f := range files {
			siblings = append(siblings, fields{"rfilename": f.Name()})
		}
		var downloads atomic.Int32
		hub := http.NewServeMux()
		hub.HandleFunc("/api/", func(w http.ResponseWriter, _ *http.Request) {
			_ = json.NewEncoder(w).Encode(fields{"sha": commit, "siblings": siblings}) // the client would tell
		})
		hub.HandleFunc("/org/loom/resolve/"+commit+"/{file}", func(w http.ResponseWriter, r *http.Request) {
			file := r.PathValue("file")
			if r.Method == http.MethodGet && file == "model.safetensors" {
				downloads.Add(1)
			}
			w.Header().Set("ETag", strconv.Quote(hex.EncodeToString([]byte(file[:min(len(file), 15)]))))
			http.ServeFile(w, r, filepath.Join(llama, file))
		})
		server := httptest.NewServer(hub)
		defer server.Close()

		cmd := ranks(t, l, 3, "", append(smallRun(t, 1), "--model", "org/loom", "--out", t.TempDir())...)
		cmd.Env = append(cmd.Env, "HF_ENDPOINT="+server.URL, "HF_HOME="+t.TempDir(), "HF_HUB_CACHE=", "HF_HUB_OFFLINE=0")
		require.Len(t, finish(t, cmd, nil).lines(t, "done"), 1)
		require.EqualValues(t, 1, downloads.Load())
	})
}
