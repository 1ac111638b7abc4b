package main

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/heddle-ml/heddle/models/score"
)

// scorerHelp says what a flag that names a scorer takes.
const scorerHelp = "exact, contains, number or json to compare with the row's answer, regex:PATTERN, or cmd:PROGRAM"

// comparisons are the scorers that need a row's answer.
var comparisons = []string{"exact", "contains", "number", "json"}

func needsAnswer(scorer string) bool { return slices.Contains(comparisons, scorer) }

// scorerFlags are --score, and the settings of any scorer.
type scorerFlags struct {
	score   string
	timeout time.Duration
}

func (f *scorerFlags) add(set *pflag.FlagSet, data *dataFlags) {
	set.Var(scorerName{(*name)(&f.score)}, "score", "answer the prompts, and judge the answers: "+scorerHelp)
	set.StringVar(&data.options.AnswerField, "answer-field", "", "the `column` with the right answers (default a chat's last turn, or completion, answer or solution)")
	set.DurationVar(&f.timeout, "score-timeout", time.Minute, "how long a cmd: program may take over one completion")
}

func (f *scorerFlags) check() error { return mustBe(f.timeout > 0, "score-timeout", "above 0") }

// open returns a scorer, which the caller closes. What its program says is passed on as notices.
func (f *scorerFlags) open(c *console, name string) (*score.Named, error) {
	return score.Open(name, score.Options{Timeout: f.timeout, Stderr: noticeWriter{c}})
}

type noticeWriter struct{ *console }

func (w noticeWriter) Write(text []byte) (int, error) {
	if lines := strings.TrimRight(string(text), "\r\n"); lines != "" {
		w.notice(lines)
	}
	return len(text), nil
}

// A scorerName is the value of a flag that names a scorer.
type scorerName struct{ *name }

func (scorerName) Type() string { return "scorer" }

func (s scorerName) Set(text string) error { return errors.Join(checkScorer(text), s.name.Set(text)) }

// checkScorer refuses a wrong name. Whether a program starts is found out later.
func checkScorer(name string) error {
	if strings.HasPrefix(name, "cmd:") {
		return nil
	}
	_, err := score.Open(name, score.Options{})
	return errors.Unwrap(err) // without the name, which the flag's error has
}

// A scorerList is the value of --reward.
type scorerList struct{ *nameList }

func (scorerList) Type() string { return "scorer" }

func (l scorerList) Set(text string) error {
	return errors.Join(checkScorer(text), l.nameList.Set(text))
}
