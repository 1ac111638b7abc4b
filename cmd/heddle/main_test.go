package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
)

const (
	testdata = "../../models/finetune/testdata/"
	llama    = testdata + "llama"

	// asCommand makes the test binary the heddle command, for tests that signal it.
	asCommand = "HEDDLE_TEST_AS_COMMAND"
)

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	cache, err := os.MkdirTemp("", "heddle-test-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(cache)
	for name, value := range map[string]string{"XDG_CACHE_HOME": cache, "HF_HOME": cache, "HF_HUB_OFFLINE": "1", "GOTRACEBACK": "1"} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

// A line is any JSON line of the command.
type line struct {
	Event, Text, Out, File, Ops, Target, MMA string
	Step, Steps, Tokens, Targets, Trainable  int
	Loss, LR, MS, Share                      float64
	GradNorm                                 float64 `json:"grad_norm"`
	FloorMS                                  float64 `json:"floor_ms"`
	OfStep                                   float64 `json:"of_step"`
	TokensPerS                               float64 `json:"tokens_per_s"`
	PeakBytes                                int     `json:"peak_bytes"`
	PassTokens                               int     `json:"pass_tokens"`
	IDs, Mask                                []int
	DTypes                                   map[string]string
}

type result struct {
	status   int
	out, err string
}

// heddle runs a command line of words and then of arguments that may hold spaces.
func heddle(t *testing.T, words string, more ...string) result {
	t.Helper()
	return typed(t, "", false, append(strings.Fields(words), more...))
}

func typed(t *testing.T, input string, interactive bool, args []string) result {
	var out, err strings.Builder
	c := newConsole(strings.NewReader(input), &out, &err)
	c.interactive = interactive
	status := run(t.Context(), c, args)
	return result{status, out.String(), err.String()}
}

// lines requires success, and returns the lines of one event or, for "", all.
func (r result) lines(t *testing.T, event string) (found []line) {
	t.Helper()
	require.Zero(t, r.status, r.err)
	for text := range strings.Lines(r.out) {
		var l line
		require.NoError(t, json.Unmarshal([]byte(text), &l), text)
		require.NotEmpty(t, l.Event, text)
		if l.Event == event || event == "" {
			found = append(found, l)
		}
	}
	return found
}

func (r result) requireFailure(t *testing.T, status int, words ...string) {
	t.Helper()
	require.Equal(t, status, r.status, r.err)
	require.Equal(t, 1, strings.Count(r.err, "heddle: "), r.err)
	for _, word := range words {
		require.Contains(t, r.err, word)
	}
}

// dataFile writes JSON Lines.
func dataFile(t *testing.T, rows ...fields) string {
	var text strings.Builder
	for _, row := range rows {
		require.NoError(t, json.NewEncoder(&text).Encode(row))
	}
	path := filepath.Join(t.TempDir(), "rows.jsonl")
	require.NoError(t, os.WriteFile(path, []byte(text.String()), 0o600))
	return path
}

func eightRows(t *testing.T) string {
	var rows []fields
	for i := range 8 {
		rows = append(rows, fields{"text": fmt.Sprintf("the weaver counted %d red spools%s", i*7, strings.Repeat("!", i))})
	}
	return dataFile(t, rows...)
}

func TestWrongUsage(t *testing.T) {
	t.Chdir(t.TempDir())
	for args, want := range map[string]string{
		"finetun":                                  "finetune",
		"finetune stray":                           "stray",
		"finetune --lora-rank 8":                   "--lora-rank; try --rank",
		"finetune --learning_rate 1":               "try --lr",
		"finetune --epoch 3":                       "try --epochs",
		"finetune -model=x":                        "flag: -model; try --model",
		"serve --port 80":                          "try --listen",
		"finetune --eval-split 10%":                "--eval-split must be a number",
		"finetune --steps 1e3":                     "--steps must be a whole number",
		"finetune --method GRPO":                   "--reward",
		"train":                                    "finetune",
		"generate hello":                           "--prompt",
		"finetune --shuffle false":                 "=false",
		"eval --temperature 1":                     "--temperature must be given with --score",
		"finetune --lr NaN":                        "--lr",
		"finetune --batch -2 --accum -2":           "--batch",
		"finetune --steps 0":                       "--steps",
		"finetune --dropout 1":                     "--dropout",
		"finetune --schedule step":                 "linear, cosine, constant",
		"finetune --optimizer sgd":                 "adamw8bit",
		"eval --quant nf3":                         "nf4",
		"finetune --init pissa":                    "loftq",
		"finetune --max-memory 8":                  "8GiB",
		"finetune --resume --overwrite":            "--overwrite",
		"finetune --data x --eval-every 5":         "--eval-split",
		"finetune --eval-data x --eval-split 0.1":  "--eval-data",
		"eval --dtype fp8":                         "fp8",
		"data --max-length 1":                      "--max-length",
		"generate --top-p 2":                       "--top-p",
		"bench --duration -1s":                     "--duration",
		"devices --target sm_13":                   "sm_13",
		"finetune --data=":                         "--data",
		"eval --adapter=":                          "--adapter",
		"finetune --eval-data-split test":          "--eval-data",
		"finetune --device gpu":                    "cuda:N",
		"eval --device cuda:first":                 "cuda:N",
		"finetune --rank 65537":                    "65536",
		"data --text-field a --messages-field b":   "--text-field",
		"eval --text-field a --prompt-field b":     "--text-field",
		"data --messages-field a --prompt-field b": "--messages-field",
		"kernels --device cpu":                     "--device",
	} {
		r := heddle(t, args)
		r.requireFailure(t, exitUsage, want, "--help")
		require.Empty(t, r.out, args)
	}
	require.NoDirExists(t, "out")
}

func TestHelpListsEveryFlagOnce(t *testing.T) {
	for _, cmd := range rootCommand(new(console)).Commands() {
		help := heddle(t, cmd.Name()+" --help").out
		require.Contains(t, heddle(t, "--help").out, cmd.Short)
		cmd.InheritedFlags() // which adds them to Flags
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden {
				require.Len(t, regexp.MustCompile(`(?m)^  --`+flag.Name+`\s`).FindAllString(help, -1), 1, "%s --%s", cmd.Name(), flag.Name)
			}
		})
	}
}

func TestSectionsNameRealFlags(t *testing.T) {
	root := rootCommand(new(console))
	root.InitDefaultHelpFlag()
	commands := append(descendants(root), root)
	for _, s := range sections {
		for name := range strings.FieldsSeq(s.flags) {
			require.True(t, slices.ContainsFunc(commands, func(cmd *cobra.Command) bool { return cmd.Flag(name) != nil }), name)
		}
	}
	for _, cmd := range commands {
		for name := range strings.FieldsSeq(cmd.Annotations[commonSection]) {
			require.NotNil(t, cmd.Flag(name), "%s --%s", cmd.Name(), name)
		}
	}
	finetune, _, err := root.Find([]string{"finetune"})
	require.NoError(t, err)
	require.Subset(t, strings.Fields(finetune.Annotations[commonSection]), strings.Fields(commonFlags(finetune).flags), "a flag has no section")
}

func TestUnknownHelpTopicShowsNoSecret(t *testing.T) {
	r := heddle(t, "help http://me:SECRET@localhost/x")
	require.Contains(t, r.out+r.err, "localhost/x")
	require.NotContains(t, r.out+r.err, "SECRET")
}

func TestFailures(t *testing.T) {
	heddle(t, "eval --device cpu --data missing.jsonl --model", llama).requireFailure(t, exitFailed, "missing.jsonl")
	heddle(t, "finetune --device cpu --tokenizer tiny --model", llama, "--data", eightRows(t), "--out", t.TempDir()).
		requireFailure(t, exitFailed, "step 1", "--tokenizer")
	heddle(t, "data --chat-template missing.jinja").requireFailure(t, exitFailed, "--chat-template", "missing.jinja")
	heddle(t, "generate --device cpu --model", llama).requireFailure(t, exitFailed, "--prompt")
	heddle(t, "bench fused --device cpu --duration 0 --only loom").requireFailure(t, exitFailed, "--only")
}

func TestDevices(t *testing.T) {
	all := heddle(t, "devices --json").lines(t, "device")
	require.Equal(t, "native", all[len(all)-1].DTypes["fp32"])

	t4 := heddle(t, "devices --json --target sm_75").lines(t, "device")
	require.Equal(t, []line{{
		Event: "device", Target: "sm_75", MMA: "m16n8k8",
		DTypes: map[string]string{"fp32": "native", "fp16": "native", "bf16": "emulated"},
	}}, t4)
}

func TestVersion(t *testing.T) {
	changes, err := os.ReadFile("../../CHANGELOG.md")
	require.NoError(t, err)
	newest := regexp.MustCompile(`(?m)^## ([\d.]+)$`).FindSubmatch(changes)
	require.NotNil(t, newest)
	require.Contains(t, heddle(t, "version").out, "heddle "+string(newest[1])+", built with go")
	require.Len(t, heddle(t, "--version --json").lines(t, "version"), 1)
}

func TestData(t *testing.T) {
	file := dataFile(t, fields{"prompt": "wipe \x1b[2J\u009b:", "completion": " no"})
	r := heddle(t, "data --model", llama, "--data", file)
	require.Contains(t, r.out, `wipe \x1b[2J\u009b:⟦ no`)
	require.Contains(t, r.out, "⟧\n\n1 row of")

	row := heddle(t, "data --json --model", llama, "--data", file).lines(t, "row")[0]
	require.Len(t, row.Mask, len(row.IDs))
	require.Equal(t, []int{0, 1}, []int{row.Mask[0], row.Mask[len(row.Mask)-1]})
}

func TestFolderDoesNotHideATemplate(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("chatml", 0o700))
	require.NotEmpty(t, heddle(t, "data --json --chat-template chatml").lines(t, "row"))
}

func TestGenerate(t *testing.T) {
	args := strings.Fields("generate --json --device cpu --temperature 0 --max-tokens 6 --model " + llama)
	answer := func(prompt string) []line {
		return typed(t, "", false, append(args, "--prompt", prompt)).lines(t, "text")
	}
	first := answer("who counted the spools?")
	require.NotEmpty(t, first[0].IDs)
	require.Equal(t, first, typed(t, "who counted the spools?\n", false, args).lines(t, "text"))

	chat := typed(t, "who counted the spools?\n\nan old\n", true, args).lines(t, "text")
	require.Len(t, chat, 2)
	require.Equal(t, first[0], chat[0])
}
