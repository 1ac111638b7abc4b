package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/test/compat"
)

func TestRecordOfTheCommand(t *testing.T) {
	lines := append(commandLines(), outputLines(t)...)
	for meaning, status := range map[string]int{"failed": exitFailed, "wrong usage": exitUsage, "interrupted": exitInterrupted} {
		lines = append(lines, fmt.Sprintf("heddle, exit status %d, %s", status, meaning))
	}
	if err := compat.Check("../../api/command.txt", lines); err != nil {
		t.Fatal(err)
	}
}

// commandLines describes what may be typed. Each word of a choice has a line, so
// that another may be added.
func commandLines() (lines []string) {
	root := rootCommand(new(console))
	root.InitDefaultCompletionCmd()
	root.InitDefaultVersionFlag()
	for _, cmd := range append(descendants(root), root) {
		add := func(format string, args ...any) {
			lines = append(lines, cmd.CommandPath()+fmt.Sprintf(format, args...))
		}
		add("")
		for _, word := range cmd.ValidArgs {
			add(", argument %s", word)
		}
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			kind := flag.Value.Type()
			if c, ok := flag.Value.(choice); ok {
				kind = "word"
				for _, word := range c.words {
					add(", flag --%s takes %s", flag.Name, word)
				}
			}
			add(", flag --%s %s = %q", flag.Name, kind, flag.DefValue)
			if flag.Shorthand != "" {
				add(", flag --%s is -%s", flag.Name, flag.Shorthand)
			}
		})
	}
	return lines
}

// outputLines describes the JSON lines of runs that between them print every field.
func outputLines(t *testing.T) (lines []string) {
	const small = " --device cpu --data random:16 --model " + llama
	for _, args := range [][]string{
		{"finetune --device cpu --steps 1 --batch 1 --accum 1 --eval-split 0.01 --profile --out", t.TempDir()},
		{"eval --rows --device cpu --model " + llama + " --data", eightRows(t)},
		{"eval --rows --score regex:a --max-tokens 1 --device cpu --model " + llama + " --data", eightRows(t)},
		{"data --data", eightRows(t)},
		{"generate --device cpu --max-tokens 1 --model " + llama + " --data", eightRows(t)},
		{"serve --device cpu --listen 127.0.0.1:0 --model " + llama},
		{"generate --device cpu --prompt a --max-tokens 1 --model " + llama},
		{"export --device cpu --model " + llama + " --out", t.TempDir()},
		{"devices --target sm_80"},
		{"kernels --target sm_50 --data random:16 --modules v_proj --model " + llama + " --out", t.TempDir()},
		{"bench step --steps 1 --duration 0" + small},
		{"bench graphs colsum --small --device cpu --duration 0 --kernels 1 --explain"},
		{"version"},
	} {
		command, flags, _ := strings.Cut(args[0], " ")
		run := heddle
		if command == "serve" {
			run = func(t *testing.T, words string, more ...string) result { return serving(t, words, more...).stop() }
		}
		r := run(t, command+" --json "+flags, args[1:]...)
		require.Zero(t, r.status, r.err)
		for text := range strings.Lines(r.out) {
			var line map[string]any
			require.NoError(t, json.Unmarshal([]byte(text), &line), text)
			event := fmt.Sprintf("heddle %s, event %s,", command, line["event"])
			delete(line, "event")
			for name, value := range line {
				lines = append(lines, fieldLines(event+" "+name, value)...)
			}
		}
	}
	requireEveryEvent(t, strings.Join(lines, "\n"))
	return lines
}

func fieldLines(name string, value any) (lines []string) {
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			lines = append(lines, fieldLines(name+"."+key, inner)...)
		}
	case []any:
		for _, element := range value {
			lines = append(lines, fieldLines(name+"[]", element)...)
		}
	case float64:
		return []string{name + " number"}
	default:
		return []string{fmt.Sprintf("%s %T", name, value)}
	}
	return lines
}

// requireEveryEvent keeps a new kind of line from escaping the record.
func requireEveryEvent(t *testing.T, described string) {
	files, err := filepath.Glob("*.go")
	require.NoError(t, err)
	for _, file := range files {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		for _, call := range regexp.MustCompile(`\.event\("(\w+)"`).FindAllSubmatch(source, -1) {
			if !strings.Contains(described, fmt.Sprintf(", event %s,", call[1])) {
				t.Errorf("%s prints the event %s; add a run that does to outputLines", file, call[1])
			}
		}
	}
}
