package engine

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/internal/bytesize"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/models/tokenizer"
	"github.com/heddle-ml/heddle/tensor"
)

// The reasons for which a text ends, as OpenAI's API names them.
const (
	FinishStop   = "stop"
	FinishLength = "length"
)

// A Request is models.Request.
type Request struct {
	Prompt  []int32
	Adapter *lora.Adapter // or nil
	pretrained.GenerationConfig
	LogProbs    bool
	TopLogProbs int
}

// A Token is models.Token.
type Token struct {
	Request, SharedTokens  int
	ID                     int32
	Text, FinishReason     string
	LogProb, ScaledLogProb float32
	TopIDs                 []int32
	TopLogProbs            []float32
}

// ErrUnknownToken is models.ErrUnknownToken.
var ErrUnknownToken = errors.New("the prompt has a token outside the model's vocabulary")

func (r *Request) check(vocabulary, contextLength int) error {
	switch {
	case len(r.Prompt) == 0:
		return errors.New("the prompt has no tokens")
	case slices.Min(r.Prompt) < 0 || int(slices.Max(r.Prompt)) >= vocabulary:
		return fmt.Errorf("%w of %d; is the tokenizer the model's?", ErrUnknownToken, vocabulary)
	case len(r.Prompt) > contextLength:
		return fmt.Errorf("the prompt has %d tokens, and the model's context is %d; shorten it", len(r.Prompt), contextLength)
	case r.MaxTokens < 0:
		return fmt.Errorf("the most new tokens must be 0 or more, not %d", r.MaxTokens)
	case slices.Contains(r.StopStrings, ""):
		return errors.New("a stop string must not be empty")
	case !(r.RepetitionPenalty > 0) || math.IsInf(r.RepetitionPenalty, 0):
		return fmt.Errorf("the repetition penalty must be positive, not %v", r.RepetitionPenalty)
	case !(r.Temperature >= 0) || math.IsInf(r.Temperature, 0):
		return fmt.Errorf("the temperature must be 0 or more, not %v", r.Temperature)
	case r.TopK < 0:
		return fmt.Errorf("top-k must be 0 or more, not %d", r.TopK)
	case !(r.TopP >= 0 && r.TopP <= 1):
		return fmt.Errorf("top-p must be from 0 to 1, not %v", r.TopP)
	case !(r.MinP >= 0 && r.MinP <= 1):
		return fmt.Errorf("min-p must be from 0 to 1, not %v", r.MinP)
	case r.TopLogProbs < 0 || r.TopLogProbs > maxTopLogProbs:
		return fmt.Errorf("the number of top log-probabilities must be from 0 to %d, not %d", maxTopLogProbs, r.TopLogProbs)
	}
	return nil
}

// A request is a checked Request, with the state of its text. It shares no slice with its caller.
type request struct {
	Request
	call  *call
	index int   // in the call
	key   int32 // of its draws

	stream         *tokenizer.Stream
	filter         stopFilter
	ended, retried bool
}

// modelContext returns the most tokens of a text. Positions are I32, and padding goes beyond the last.
func modelContext(m *pretrained.Model) int {
	const most = 1 << 30
	return min(cmp.Or(m.Architecture().MaxLength, most), most)
}

// newSequence checks r. It reads nothing that the loop changes, so any goroutine may call it.
func (l *loop) newSequence(r Request) (*sequence, error) {
	m := l.model
	if err := cmp.Or(m.Check(r.Adapter), r.check(m.Vocabulary(r.Adapter), modelContext(m))); err != nil {
		return nil, err
	}
	if most := l.options.MaxLength; 0 < most && most < len(r.Prompt) {
		return nil, fmt.Errorf("the prompt has %d tokens, and the engine's MaxLength is %d", len(r.Prompt), most)
	}
	if len(r.Prompt) > l.context {
		return nil, fmt.Errorf("%w: the prompt has %d tokens, and a cache of %s holds %d", jit.ErrOutOfMemory, len(r.Prompt), bytesize.Format(l.maxMemory), l.context)
	}
	if len(r.Stop) > 0 { // add those that only the adapter's tokenizer has
		base := m.Generation(nil).Stop
		r.Stop = slices.Concat(r.Stop, slices.DeleteFunc(m.Generation(r.Adapter).Stop, func(id int32) bool { return slices.Contains(base, id) }))
	}
	if r.TopK >= m.Vocabulary(r.Adapter) {
		r.TopK = 0
	}
	key, err := tensor.Item[int32](weights.RandomKey(r.Seed, "sample"))
	s := &sequence{ids: slices.Clone(r.Prompt), prompt: len(r.Prompt), maxLength: len(r.Prompt) + min(r.MaxTokens, l.context-len(r.Prompt))}
	r.Prompt, r.Suppress, r.SuppressFirst = nil, slices.Clone(r.Suppress), slices.Clone(r.SuppressFirst)
	s.request = &request{Request: r, key: key, stream: m.Tokenizer(r.Adapter).NewStream(s.ids), filter: stopFilter{stops: slices.Clone(r.StopStrings)}}
	return s, err
}

// accept appends a sampled token to s, and completes it with its text and any reason to finish.
func (s *sequence) accept(t *Token) {
	s.ids = append(s.ids, t.ID)
	text, stop, full := "", slices.Contains(s.Stop, t.ID), len(s.ids) == s.maxLength
	if !stop {
		text = s.stream.Next(t.ID)
	}
	if stop || full {
		text += s.stream.Flush()
	}
	text, matched := s.filter.next(text)
	switch {
	case stop || matched:
		text, t.FinishReason = text+s.filter.held, FinishStop
	case full:
		text, t.FinishReason = text+s.filter.held, FinishLength
	}
	t.Request, t.SharedTokens, t.Text, s.ended = s.index, s.shared, text, t.FinishReason != ""
}
