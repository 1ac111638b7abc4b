package main

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type scoredLine struct {
	Event, Text, Answer string
	Row, Answers        int
	Score               float64
	Loss                *float64
}

func (r result) scored(t *testing.T) (lines []scoredLine) {
	require.Zero(t, r.status, r.err)
	for text := range strings.Lines(r.out) {
		var l scoredLine
		require.NoError(t, json.Unmarshal([]byte(text), &l))
		lines = append(lines, l)
	}
	return lines
}

const fiveTokens = " --max-tokens 5" + onLlama

func TestGenerateDataAnswersAsOneByOne(t *testing.T) {
	prompts := []string{strings.Repeat("the mill is old. ", 6), "a", "what is it?"}
	data := dataFile(t, fields{"prompt": prompts[0]}, fields{"prompt": prompts[1], "completion": "b"}, fields{"question": prompts[2]})
	for _, flags := range []string{"--temperature 0 --raw", "--temperature 0 --system Hi", "--temperature 1 --min-p 0.01"} {
		all := heddle(t, "generate "+flags+fiveTokens+" --seed 7 --data", data).lines(t, "text")
		require.Len(t, all, len(prompts))
		for i, prompt := range prompts {
			one := heddle(t, fmt.Sprint("generate "+flags+fiveTokens+" --seed ", 7+i), "--prompt", prompt).lines(t, "text")[0]
			assert.Equal(t, one, all[i], flags)
		}
	}
	heddle(t, "generate --prompt a --data", data).requireFailure(t, exitUsage, "--prompt")
}

func TestEvalScores(t *testing.T) {
	answer := heddle(t, "generate --temperature 0 --prompt a"+fiveTokens).lines(t, "text")[0].Text
	chat := func(answer string) fields {
		return fields{"messages": []fields{{"role": "user", "content": "a"}, {"role": "assistant", "content": answer}}}
	}
	data := dataFile(t, chat("no"), chat(answer), fields{"prompt": "a", "solution": answer}, fields{"prompt": "a", "answer": 4})
	lines := heddle(t, "eval --rows --score exact"+fiveTokens, "--data", data).scored(t)
	require.Len(t, lines, 5)
	for i, want := range []float64{0, 1, 1, 0} {
		assert.Equal(t, []any{"row", i + 1, answer, want, i < 2}, []any{lines[i].Event, lines[i].Row, lines[i].Text, lines[i].Score, lines[i].Loss != nil})
	}
	assert.Equal(t, []any{"eval", 0.5, 4}, []any{lines[4].Event, lines[4].Score, lines[4].Answers})
	plain := heddle(t, "eval"+onLlama, "--data", dataFile(t, chat("no"), chat(answer))).lines(t, "eval")[0]
	assert.InEpsilon(t, plain.Loss, *lines[4].Loss, 1e-5)

	unanswered := dataFile(t, fields{"prompt": "a", "label": answer})
	assert.Equal(t, []scoredLine{{Event: "eval", Score: 1, Answers: 1}}, heddle(t, "eval --score contains --answer-field label"+fiveTokens, "--data", unanswered).scored(t))
	heddle(t, "eval --score exact"+fiveTokens, "--data", unanswered).requireFailure(t, exitFailed, "--answer-field")
	r := heddle(t, "eval --score exact"+fiveTokens, "--data", dataFile(t, fields{"prompt": "a", "answer": nil}, fields{"prompt": "a", "answer": answer}))
	assert.Equal(t, []scoredLine{{Event: "eval", Score: 1, Answers: 1}}, r.scored(t))
	assert.Contains(t, r.err, "1 row dropped for having no answer")
	heddle(t, "eval --score exakt").requireFailure(t, exitUsage, "regex:PATTERN")
	heddle(t, "eval --temperature 1").requireFailure(t, exitUsage, "--score")
}

func TestEvalAsksAProgram(t *testing.T) {
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip("the reward program is a shell script")
	}
	data := dataFile(t, fields{"prompt": "a", "hard": true}, fields{"prompt": "b", "hard": false})
	const script = `cmd:sh -c 'while read -r l; do case $l in *hard\":true*) r=3;; *) r=0;; esac; echo "{\"reward\": $r}"; done'`
	assert.Equal(t, 1.5, heddle(t, "eval"+fiveTokens, "--data", data, "--score", script).scored(t)[0].Score)
	heddle(t, "eval"+fiveTokens, "--data", data, "--score", "cmd:sh -c 'echo broken >&2; exit 4'").requireFailure(t, exitFailed, "exit status 4", `"broken"`)
}
