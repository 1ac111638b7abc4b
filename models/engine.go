package models

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"math"
	"strings"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/engine"
)

// ErrUnknownToken is wrapped by the error for a prompt with a token that the model, with the request's
// adapter, has no embedding for. A tokenizer may know more tokens than its model.
var ErrUnknownToken = engine.ErrUnknownToken

// EngineOptions bound an [Engine]. The zero value suits most uses.
type EngineOptions struct {
	_ [0]func() // not comparable, so that it can gain any field

	// MaxMemory is the most bytes of the cache, which holds keys, values and recurrent
	// states. At 0 that is most of what the device has free. Unless MaxLength is given,
	// the cache starts small, and grows with the requests.
	MaxMemory int
	// MaxSequences is the most requests that run at once, or 0 for 256. The others wait.
	MaxSequences int
	// MaxLength, if not 0, is the most tokens of a text, with its prompt. The cache then has one
	// size from the first request on: that of MaxSequences such texts, or what MaxMemory allows.
	MaxLength int
	// SkipPrefill is for timing: prompts get their pages but are not computed, so decoding
	// starts at once and its text means nothing.
	SkipPrefill bool
}

// An Engine generates text for many requests at once, in shared steps that read the
// model's weights once. Requests join and leave between steps, and those with a common
// prefix compute and keep it once. When the cache is full, requests wait.
//
// It is safe for concurrent use. It reads the very weights that a job trains, and sees each update.
//
// A request's random draws depend only on its seed. Its logits are rounded differently in
// batches of different sizes, so in 16 bits a close choice can depend on the other requests.
type Engine struct {
	_     [0]func() // not comparable, so that it can gain any field
	inner *engine.Engine
}

// NewEngine returns an engine that runs m on dev. Its runs use ctx, which may thus be
// that of a [jit.Reservation]. It holds a goroutine and its cache until it is closed or ctx is done.
func (m *Model) NewEngine(ctx context.Context, dev *jit.Device, o EngineOptions) (*Engine, error) {
	if o.MaxMemory < 0 || o.MaxLength < 0 {
		return nil, fmt.Errorf("the engine's MaxMemory and MaxLength must be 0 or more, not %d and %d", o.MaxMemory, o.MaxLength)
	}
	if o.MaxSequences < 0 || o.MaxSequences > maxSequences {
		return nil, fmt.Errorf("the engine's MaxSequences must be from 0 to %d, not %d", maxSequences, o.MaxSequences)
	}
	options := engine.DefaultOptions(dev)
	options.MaxMemory, options.MaxLength, options.MaxSequences = o.MaxMemory, o.MaxLength, cmp.Or(o.MaxSequences, options.MaxSequences)
	options.SkipPrefill = o.SkipPrefill
	e, err := engine.New(ctx, dev, m.inner(), options)
	if err != nil {
		return nil, err
	}
	return &Engine{inner: e}, nil
}

// maxSequences keeps the logits of a step countable by an I32.
const maxSequences = 4096

// CacheBytes returns the size of the keys, values and recurrent states that m keeps for
// one text of so many tokens. An engine holds them in pages of 64 tokens, and has one page
// and one set of recurrent states to spare.
func (m *Model) CacheBytes(tokens int) int {
	return engine.TextBytes(&m.inner().Architecture().Decoder, m.DType(), min(max(tokens, 0), math.MaxInt32))
}

// A Request asks for one text. For a chat, take the prompt from EncodeChat of the adapter's
// tokenizer, or else the model's. For several samples of a prompt, make a request for each seed.
type Request struct {
	Prompt []int32
	GenerateOptions
}

// Generate yields the tokens of some requests as they are made, each as [Model.Generate]
// does. [Token.Request] says whose a token is. If any request is refused, none starts.
// An error ends them all, and so do breaking out of the loop and cancelling ctx.
// The engine does not wait for the loop, so a slow one delays nobody.
func (e *Engine) Generate(ctx context.Context, requests ...Request) iter.Seq2[Token, error] {
	inner := make([]engine.Request, len(requests))
	for i, r := range requests {
		inner[i] = r.inner()
	}
	return tokens(func(yield func(engine.Token) bool) error { return e.inner.Generate(ctx, inner, yield) })
}

// A Completion is the whole answer to a request.
type Completion struct {
	Request      int // its index in the call
	Tokens       []Token
	Text         string
	FinishReason string // [FinishStop] or [FinishLength]
}

// IDs returns those of c's tokens, with any that stopped the text.
func (c Completion) IDs() []int32 {
	ids := make([]int32, len(c.Tokens))
	for i, t := range c.Tokens {
		ids[i] = t.ID
	}
	return ids
}

// Complete is like [Engine.Generate], but yields each answer whole, as soon as it has ended.
// Requests with no room for a token come last, with empty answers.
func (e *Engine) Complete(ctx context.Context, requests ...Request) iter.Seq2[Completion, error] {
	return func(yield func(Completion, error) bool) {
		made, ended := make([][]Token, len(requests)), make([]bool, len(requests))
		for t, err := range e.Generate(ctx, requests...) {
			if err != nil {
				yield(Completion{}, err)
				return
			}
			i := t.Request
			made[i], ended[i] = append(made[i], t), t.FinishReason != ""
			if !ended[i] {
				continue
			}
			var text strings.Builder
			for _, t := range made[i] {
				text.WriteString(t.Text)
			}
			if !yield(Completion{Request: i, Tokens: made[i], Text: text.String(), FinishReason: t.FinishReason}, nil) {
				return
			}
			made[i] = nil
		}
		for i := range requests {
			if !ended[i] && !yield(Completion{Request: i, FinishReason: FinishLength}, nil) {
				return
			}
		}
	}
}

// Context returns the most tokens of a text, with its prompt: the model's context, or less
// under the [EngineOptions]. A text ends there with [FinishLength].
// A prompt that only the memory cannot hold is refused with [jit.ErrOutOfMemory].
func (e *Engine) Context() int { return e.inner.Context() }

// EngineStats count what an engine holds and has done.
type EngineStats struct {
	_ [0]func() // not comparable, so that it can gain any field

	Running, Waiting int // requests
	// Bytes is the size of the cache, and UsedBytes the part that running requests hold.
	// The rest keeps prefixes for later requests.
	Bytes, UsedBytes int
	// Steps counts the runs of the model, Preemptions the times that a request gave its
	// pages to an older one, and Programs the graphs that were compiled.
	Steps, Preemptions, Programs int
}

// Stats returns e's counts after its last step.
func (e *Engine) Stats() EngineStats {
	s := e.inner.Stats()
	return EngineStats{
		Running: s.Running, Waiting: s.Waiting, Bytes: s.Bytes, UsedBytes: s.UsedBytes, Steps: s.Steps, Preemptions: s.Preemptions, Programs: s.Programs,
	}
}

// Kernels describes the program of e's last step, as [jit.Program.Kernels] does. With
// jit.Options.Profile, times and work are the means of a run.
func (e *Engine) Kernels(ctx context.Context) ([]jit.Kernel, error) { return e.inner.Kernels(ctx) }

// Release gives the cache's memory back to the device, so that training can take turns with
// generation. The next request takes it again, and compiles nothing anew. Requests that are
// under way go on, after their texts have been computed again.
func (e *Engine) Release(ctx context.Context) error { return e.inner.Release(ctx) }

// Close ends the calls under way with an error, and frees all that e holds. Closing twice is harmless.
func (e *Engine) Close() error {
	e.inner.Close()
	return nil
}
