// Package score judges what a model writes. A [Scorer] gives a completion a number, which
// is its score in an evaluation and its reward in reinforcement learning.
//
// [Open] returns the built-in scorers and those that run a program, and [Func] makes one
// of a Go function. docs/generation.md has the rules of each.
package score

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// A Sample is one completion of a prompt.
type Sample struct {
	Prompt dataset.Prompt
	// Completion is all that the model wrote, without the token that stopped it.
	Completion string
	// Reply is the completion split into reasoning, content and tool calls.
	Reply tokenizer.Message
}

// NewSample returns the sample of a completion, with its reply parsed.
func NewSample(tok *tokenizer.Tokenizer, p dataset.Prompt, completion string) Sample {
	tools := p.Tools
	if tools == nil { // a row's answer may be a call even if the row lists no tools
		tools = json.RawMessage("[]")
	}
	return Sample{Prompt: p, Completion: completion, Reply: tok.ParseReply(p.IDs, tools, completion)}
}

// A Scorer gives a sample a finite number, which is higher for a better one. Samples
// are scored while others are generated, so Score must be safe for concurrent use.
type Scorer interface {
	Score(ctx context.Context, s Sample) (float64, error)
}

// ErrNotApplicable is what a [Scorer] returns for a sample that it does not apply to, as a reward function
// in TRL returns None. A program says so with a reward of null. The sample is then left out of that scorer's mean.
var ErrNotApplicable = errors.New("it does not apply to this sample")

// Func is a function that is a [Scorer].
type Func func(ctx context.Context, s Sample) (float64, error)

// Score calls f.
func (f Func) Score(ctx context.Context, s Sample) (float64, error) { return f(ctx, s) }

// Options are the settings of a scorer that runs a program.
type Options struct {
	// Timeout is how long the program may take over one completion. The default is a minute.
	Timeout time.Duration
	// Stderr, if set, receives the program's standard error.
	Stderr io.Writer
}

// Named is a [Scorer] that [Open] has made from its name.
type Named struct {
	name    string
	scorer  Scorer
	program *program // or nil
}

// Open returns the scorer with one of these names:
//
//   - exact, contains, number or json, which compare the reply with the prompt's answer and give 1 or 0
//   - regex:PATTERN, which gives 1 if the pattern matches
//   - cmd:PROGRAM ARGS, which starts the program and asks it for each score
//
// Close it to end the program.
func Open(name string, o Options) (*Named, error) {
	n := &Named{name: name}
	switch kind, argument, _ := strings.Cut(name, ":"); {
	case comparisons[name] != nil:
		n.scorer = comparisons[name]
	case kind == "regex" && argument != "":
		pattern, err := regexp.Compile(argument)
		if err != nil {
			return nil, n.blame(err)
		}
		n.scorer = matching{pattern}
	case kind == "cmd":
		p, err := startProgram(argument, o)
		if err != nil {
			return nil, n.blame(err)
		}
		n.scorer, n.program = p, p
	default:
		return nil, n.blame(errors.New("there is none of that name; use exact, contains, number, json, regex:PATTERN or cmd:PROGRAM"))
	}
	return n, nil
}

// Score implements [Scorer].
func (n *Named) Score(ctx context.Context, s Sample) (float64, error) {
	score, err := n.scorer.Score(ctx, s)
	if err != nil {
		return 0, n.blame(err)
	}
	return score, nil
}

// Verify returns an error if the scores that s has given may belong to other samples, because s
// is a program that has printed a reward too many. Call it when a batch of samples is scored, and
// before the scores are used. For a program it waits as long as four of them took, or 50 ms if that is longer.
func Verify(ctx context.Context, s Scorer) error {
	n, ok := s.(*Named)
	if !ok || n.program == nil {
		return nil
	}
	if err := n.program.verify(ctx); err != nil {
		return n.blame(err)
	}
	return nil
}

// blame names the scorer in an error. A program's arguments are left out, since they may hold a key.
func (n *Named) blame(err error) error {
	name := n.name
	if strings.HasPrefix(name, "cmd:") {
		name = strings.Fields(name)[0]
	}
	return fmt.Errorf("the scorer %.60q: %w", name, err)
}

// String returns the name that n was opened with.
func (n *Named) String() string { return n.name }

// Close ends n's program, if it has one, and the processes that this has started.
// Closing twice is harmless.
func (n *Named) Close() error {
	if n.program != nil {
		n.program.close()
	}
	return nil
}
