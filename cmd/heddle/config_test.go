package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func textFile(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func rates(steps []line) (lrs []float64) {
	for _, s := range steps {
		lrs = append(lrs, s.LR)
	}
	return lrs
}

func TestConfigYieldsToTheCommandLine(t *testing.T) {
	config := textFile(t, "c.yaml", "lr: 4e-3\nsteps: 5\nwarmup: 30%\nschedule: constant\nbatch: 4\naccum: 1\nrank: 1\n"+
		"modules: [q_proj, v_proj]\nshuffle: false\ndata:\n  - "+eightRows(t)+"\n")
	train := func(flags string) result {
		return heddle(t, "finetune"+onLlama+flags, "--config", config, "--out", t.TempDir())
	}
	r := train("")
	require.Equal(t, []float64{0, 2e-3, 4e-3, 4e-3, 4e-3}, rates(r.lines(t, "step")))
	overridden := train(" --lr 1e-3 --warmup 0 --epochs 1 --modules q_proj")
	require.Equal(t, []float64{1e-3, 1e-3}, rates(overridden.lines(t, "step")))
	require.Less(t, overridden.lines(t, "plan")[0].Trainable, r.lines(t, "plan")[0].Trainable)
}

func TestSeveralConfigsAndHeldOutSources(t *testing.T) {
	home, rows := t.TempDir(), eightRows(t)
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	first := textFile(t, "c.yaml", "lr: 4e-3\nepochs: 9\nschedule: constant\nshuffle: no\nout: ~/run\ndata: "+rows)
	r := heddle(t, "finetune"+onLlama, "--config", first, "--config", textFile(t, "c.yaml", "steps: 1"), "--eval-data", rows, "--eval-data", rows)
	require.Equal(t, []float64{4e-3}, rates(r.lines(t, "step")))
	require.Contains(t, contents(t, home, "run", "run.yaml"), "shuffle: false")
	require.Equal(t, 2*heddle(t, "eval"+onLlama, "--data", rows).lines(t, "eval")[0].Targets, r.lines(t, "eval")[0].Targets)
}

func TestBadConfig(t *testing.T) {
	t.Chdir(t.TempDir())
	for text, want := range map[string]string{
		"learning_rate: 1":                  `"learning_rate" is unknown; try lr`,
		"max_length: 9":                     "try max-length",
		"config: other.yaml":                "unknown",
		"lr: 1\nlr: 2":                      "already defined",
		"steps: 1\nlr: fast":                "line 2, lr",
		"lr: [1, 2]":                        "one value",
		"lr:":                               "no value",
		"data: []":                          "empty",
		"warmup: 0.03":                      "3%",
		"warmup: 120%":                      "100%",
		"patience: 2":                       "--eval-every",
		"- lr":                              "YAML",
		"lr: 1\n---\nlr: 2":                 "more than one",
		"rank: http://me:SECRET@localhost/": "rank",
	} {
		r := heddle(t, "finetune --config", textFile(t, "c.yaml", text))
		r.requireFailure(t, exitUsage, want)
		require.NotContains(t, r.err, "SECRET")
	}
	heddle(t, "finetune --config missing.yaml").requireFailure(t, exitUsage, "missing.yaml")
	require.NoDirExists(t, "out")
}

func TestWrittenConfigRepeatsTheRun(t *testing.T) {
	first, second := t.TempDir(), t.TempDir()
	heddle(t, briefly+" --resume --seed 5 --warmup 50% --dropout 0.1 --modules q_proj,up_proj --max-memory 1000000001B --shuffle=false"+
		" --data-weights 2,1 --eval-split 0.2 --model "+llama, "--data", testdata+"text.jsonl", "--data", eightRows(t), "--out", first).lines(t, "done")
	t.Chdir(t.TempDir())
	heddle(t, "finetune --json --config", filepath.Join(first, "run.yaml"), "--out", second).lines(t, "done")
	require.Equal(t, contents(t, first, "adapter_model.safetensors"), contents(t, second, "adapter_model.safetensors"))
	require.Contains(t, contents(t, second, "run.yaml"), "max-memory: 1000000001B")
	require.NotContains(t, contents(t, first, "run.yaml"), "resume")
}

func TestWrittenConfigHasNoSecret(t *testing.T) {
	server := httptest.NewServer(http.FileServer(http.Dir(testdata)))
	defer server.Close()
	out, address := t.TempDir(), strings.Replace(server.URL, "//", "//me:SECRET@", 1)+"/text.jsonl?key=SECRET"
	heddle(t, briefly+" --max-length 16 --long-rows cut --model "+llama, "--data", address, "--eval-data", address, "--out", out).lines(t, "done")
	require.Contains(t, contents(t, out, "run.yaml"), "/text.jsonl")
	for _, name := range []string{"run.yaml", "run.json", "README.md", "checkpoints/step-2.ckpt"} {
		require.NotContains(t, contents(t, out, name), "SECRET", name)
	}
}

func TestResumingKeepsTheTemplatesDate(t *testing.T) {
	template := textFile(t, "t.jinja", "{{ strftime_now('%d %b %Y') }}{% for m in messages %}{{ m.content + eos_token }}{% endfor %}")
	data := dataFile(t, fields{"messages": []fields{{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}}})
	out := t.TempDir()
	train := func(flags string) result {
		return heddle(t, briefly+" --resume --model "+llama+flags, "--chat-template", template, "--data", data, "--out", out)
	}
	require.Len(t, train(" --template-date 2024-07-26").lines(t, "step"), 2)
	require.Empty(t, train("").lines(t, "step"))
	require.Contains(t, contents(t, out, "run.yaml"), "template-date: 2024-07-26")
	train(" --template-date "+time.Now().Format(time.DateOnly)).requireFailure(t, exitFailed, "--template-date", "began on 2024-07-26")
}
