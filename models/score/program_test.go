package score

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// The test executable is the reward program too.
func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == "reward" {
		rewardProgram(os.Args[2], os.Args[3:])
		return
	}
	m.Run()
}

func rewardProgram(behaviour string, args []string) {
	in := bufio.NewScanner(os.Stdin)
	in.Buffer(nil, 1<<24)
	switch behaviour {
	case "length":
		for in.Scan() {
			var line struct{ Completion string }
			_ = json.Unmarshal(in.Bytes(), &line)
			fmt.Printf("{\"reward\": %d, \"why\": \"long\"}\r\n\n", len(line.Completion))
		}
	case "echo":
		for in.Scan() {
			fmt.Fprintln(os.Stderr, in.Text())
			fmt.Println(`{"reward": 0}`)
		}
	case "banner": // which looks like a reward, and comes once the first line has been sent
		in.Scan()
		fmt.Println(`{"reward": 0}`)
		for more := true; more; more = in.Scan() {
			time.Sleep(10 * time.Millisecond)
			fmt.Println(`{"reward": 1}`)
		}
	case "print":
		in.Scan()
		fmt.Println(args[0])
		time.Sleep(time.Minute)
	case "flood":
		fmt.Print(strings.Repeat("x", 2*maxRewardLine))
		time.Sleep(time.Minute)
	case "die":
		in.Scan()
		fmt.Fprintln(os.Stderr, "Traceback\nKeyError: 'label'")
		os.Exit(3)
	case "hang":
		time.Sleep(time.Minute)
	case "fork":
		child := exec.Command(os.Args[0], "reward", "hang")
		child.Stdout = os.Stdout
		_ = child.Start()
		in.Scan()
		fmt.Printf("{\"reward\": %d}\n", child.Process.Pid)
		time.Sleep(time.Minute)
	}
}

func rewardCommand(args string) string {
	return "cmd:'" + filepath.ToSlash(os.Args[0]) + "' reward " + args
}

func TestProgramAnswersEachCaller(t *testing.T) {
	s := open(t, rewardCommand("length"), Options{})
	var group sync.WaitGroup
	for i := range 200 {
		group.Go(func() {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if i%5 == 0 { // a caller that leaves must not shift the others' rewards
				time.AfterFunc(time.Duration(i)*10*time.Microsecond, cancel)
			}
			got, err := s.Score(ctx, Sample{Completion: strings.Repeat("x\n", 100*i)})
			if err == nil || i%5 != 0 {
				assert.NoError(t, err)
				assert.Equal(t, float64(200*i), got)
			}
		})
	}
	group.Wait()
	require.NoError(t, s.Close())
	_, err := s.Score(t.Context(), Sample{})
	assert.Error(t, err)
}

func TestProgramReadsPromptCompletionAndRow(t *testing.T) {
	var read strings.Builder
	s := open(t, rewardCommand("echo"), Options{Stderr: &read})
	messages := []tokenizer.Message{{Role: "user", Content: "Hi"}}
	for _, text := range []string{"Hi", ""} {
		_, err := s.Score(t.Context(), Sample{Prompt: dataset.Prompt{Text: text, Messages: messages, Row: json.RawMessage(`{"n": 1}`)}, Completion: "$(a)\n"})
		require.NoError(t, err)
	}
	require.NoError(t, s.Close())
	assert.Equal(t, []string{
		`{"prompt":"Hi","completion":"$(a)\n","row":{"n":1}}`,
		`{"prompt":[{"role":"user","content":"Hi"}],"completion":"$(a)\n","row":{"n":1}}`, "",
	}, strings.Split(read.String(), "\n"))
}

func TestFaultyProgramsFailAndEnd(t *testing.T) {
	for args, want := range map[string]string{
		"die":                     `ended before it had given every reward (exit status 3), and its last message was "KeyError: 'label'"`,
		"quit":                    "ended before",
		"hang":                    "gave no reward in 100ms",
		"flood":                   "more than 1 MiB",
		"print 'loading model'":   `printed "loading model"`,
		`print '{"reward": NaN}'`: "and not a line such as",
		`print '{"score": 1}'`:    "and not a line such as",
	} {
		var o Options
		if args == "hang" {
			o.Timeout = 100 * time.Millisecond
		}
		s := open(t, rewardCommand(args), o)
		for range 2 {
			_, err := s.Score(t.Context(), Sample{Completion: strings.Repeat("x", 1<<17)}) // more than a pipe holds
			assert.ErrorContains(t, err, want, args)
		}
		select {
		case <-s.program.exited:
		default:
			t.Errorf("%s is still running", args)
		}
	}
}

func TestANullRewardDoesNotApply(t *testing.T) {
	s := open(t, rewardCommand(`print '{"reward": null}'`), Options{})
	_, err := s.Score(t.Context(), Sample{})
	require.ErrorIs(t, err, ErrNotApplicable)
	require.NoError(t, s.program.alive.Err())
	s.program.fail(errClosed) // since it would sleep through the end of its input
}

func TestVerifyFindsShiftedRewards(t *testing.T) {
	for _, behaviour := range []string{"length", "banner"} {
		s := open(t, rewardCommand(behaviour), Options{})
		_, err := s.Score(t.Context(), Sample{})
		require.NoError(t, err)
		if behaviour == "banner" {
			require.ErrorIs(t, Verify(t.Context(), s), errSurplus)
		} else {
			require.NoError(t, Verify(t.Context(), s))
		}
	}
}

func TestCloseEndsAProgramsChildren(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it looks for the process in /proc")
	}
	s := open(t, rewardCommand("fork"), Options{})
	pid, err := s.Score(t.Context(), Sample{})
	require.NoError(t, err)
	running := func() bool {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", int(pid)))
		return err == nil && !strings.Contains(string(stat), ") Z ")
	}
	require.True(t, running())
	require.NoError(t, s.Close())
	assert.Eventually(t, func() bool { return !running() }, 10*time.Second, 10*time.Millisecond)
}

func FuzzRewardLine(f *testing.F) {
	for _, line := range []string{`{"reward": 0.5}`, `{"reward": 1e999}`, `{"reward": "1"}`, `{"reward": null}`, `null`, `0.5`, "\x1b[0m"} {
		f.Add([]byte(line))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		reward, err := parseReward(line)
		if err != nil {
			assert.NotContains(t, err.Error(), "\x1b")
			return
		}
		assert.True(t, json.Valid(line))
		assert.False(t, math.IsNaN(reward) && !strings.Contains(string(line), "null") || math.IsInf(reward, 0))
	})
}
