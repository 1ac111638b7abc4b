package models

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/tokenizer"
	"github.com/heddle-ml/heddle/tensor"
)

const generationName = "generation_config.json"

// GenerateOptions say how text is generated. Start from
// [Model.DefaultGenerateOptions]. The sampling settings mean what they do in
// transformers, and apply in the order in which they stand here.
type GenerateOptions struct {
	Adapter *Adapter // or nil
	// MaxTokens is the most new tokens. The KV cache is allocated for all of them.
	MaxTokens int
	// Stop lists the tokens that end the text.
	Stop []int32

	// RepetitionPenalty shrinks the logits of tokens seen so far, the prompt's
	// too. 1 is none.
	RepetitionPenalty float64
	// Temperature divides the logits. At 0 the likeliest token is taken, and the
	// settings below do nothing.
	Temperature float64
	// TopK keeps so many of the likeliest tokens, or at 0 all.
	TopK int
	// TopP keeps the fewest likeliest tokens that have this much probability.
	TopP float64
	// Seed chooses the draws.
	Seed uint64
}

// generationFile is generation_config.json.
type generationFile struct {
	Sample      bool             `json:"do_sample"`
	Temperature *float64         `json:"temperature"`
	TopK        *int             `json:"top_k"` // -1 is vLLM's 0
	TopP        *float64         `json:"top_p"`
	Penalty     *float64         `json:"repetition_penalty"`
	MaxTokens   *int             `json:"max_new_tokens"`
	EOS         oneOrMany[int32] `json:"eos_token_id"`
}

func readGenerationFile(s source) (g generationFile, err error) {
	if err = s.readJSON(generationName, &g); errors.Is(err, fs.ErrNotExist) {
		return g, nil
	}
	return g, err
}

// DefaultGenerateOptions returns what m's generation_config.json says, and
// otherwise at most 256 tokens, chosen greedily. Every EOS token of the model and
// the tokenizer stops the text, as does the one that ends the template's turns.
func (m *Model) DefaultGenerateOptions() GenerateOptions {
	g := &m.sampling
	o := GenerateOptions{
		MaxTokens: valueOr(g.MaxTokens, 256), Stop: m.stopTokens(), RepetitionPenalty: valueOr(g.Penalty, 1),
		TopK: max(valueOr(g.TopK, 50), 0), TopP: valueOr(g.TopP, 1), Seed: defaultSeed,
	}
	if g.Sample {
		o.Temperature = valueOr(g.Temperature, 1)
	}
	return o
}

// stopTokens lists the tokenizer's EOS first, then the end of a turn.
func (m *Model) stopTokens() []int32 {
	var ids []int32
	if id, ok := m.tokenizer.Named()["eos_token"]; ok {
		ids = append(ids, id)
	}
	add := func(id int32) {
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	if id, err := m.tokenizer.EndOfTurn(); err == nil {
		add(id)
	}
	for _, id := range slices.Concat(m.sampling.EOS, m.file.EOS) {
		add(id)
	}
	return ids
}

func (o GenerateOptions) check(prompt []int32, vocabulary int) error {
	switch {
	case len(prompt) == 0:
		return errors.New("the prompt has no tokens")
	case slices.Min(prompt) < 0 || int(slices.Max(prompt)) >= vocabulary:
		return fmt.Errorf("the prompt has a token outside the model's vocabulary of %d; is the tokenizer the model's?", vocabulary)
	case o.MaxTokens < 0 || o.MaxTokens > maxExtent:
		return fmt.Errorf("the most new tokens must be from 0 to %d, not %d", maxExtent, o.MaxTokens)
	case !(o.RepetitionPenalty > 0) || math.IsInf(o.RepetitionPenalty, 0):
		return fmt.Errorf("the repetition penalty must be positive, not %v", o.RepetitionPenalty)
	case !(o.Temperature >= 0) || math.IsInf(o.Temperature, 0):
		return fmt.Errorf("the temperature must be 0 or more, not %v", o.Temperature)
	case o.TopK < 0:
		return fmt.Errorf("top-k must be 0 or more, not %d", o.TopK)
	case !(o.TopP >= 0 && o.TopP <= 1):
		return fmt.Errorf("top-p must be from 0 to 1, not %v", o.TopP)
	}
	return nil
}

// A Token is one step of generation.
type Token struct {
	_ [0]func() // not comparable, so that it can gain any field

	ID int32
	// Text is what the token completes. It is empty while a character is
	// unfinished, and never holds a stop token.
	Text string
}

// Generate yields the tokens that follow a prompt, through the first stop token.
// An error is the last thing that it yields. Breaking out of the loop releases
// the KV cache.
func (m *Model) Generate(ctx context.Context, dev *jit.Device, prompt []int32, o GenerateOptions) iter.Seq2[Token, error] {
	return func(yield func(Token, error) bool) {
		if err := m.generate(ctx, dev, prompt, o, func(t Token) bool { return yield(t, nil) }); err != nil {
			yield(Token{}, err)
		}
	}
}

// Chat yields the assistant's next turn, as [Model.Generate] does. To offer tools,
// give Generate the prompt from [tokenizer.Tokenizer.EncodeChat].
func (m *Model) Chat(ctx context.Context, dev *jit.Device, messages []tokenizer.Message, o GenerateOptions) iter.Seq2[Token, error] {
	prompt, err := m.tokenizer.EncodeChat(tokenizer.Chat{Messages: messages, Prompt: true})
	if err != nil {
		return func(yield func(Token, error) bool) { yield(Token{}, err) }
	}
	return m.Generate(ctx, dev, prompt, o)
}

func (m *Model) generate(ctx context.Context, dev *jit.Device, prompt []int32, o GenerateOptions, yield func(Token) bool) error {
	if err := cmp.Or(m.check(o.Adapter), o.check(prompt, m.file.Vocabulary)); err != nil || o.MaxTokens == 0 {
		return err
	}
	s := m.newSequence(dev, prompt, o)
	defer s.free()
	ids, text := slices.Clone(prompt), m.tokenizer.NewStream(prompt)
	var current *tensor.Tensor
	next, err := s.prefill(ctx, ids)
	defer func() { // however this ends, tokens may be left unread
		for _, t := range []*tensor.Tensor{current, next} {
			if t != nil {
				t.Free()
			}
		}
	}()
	for left := o.MaxTokens - 1; err == nil; left-- {
		// The step after this one is queued before this one's token is read, so
		// the device never waits for the host.
		current = next
		stale := m.rope.changesAt(len(ids) + 1)
		if left > 0 && !stale {
			if next, err = s.step(ctx); err != nil {
				return err
			}
		}
		var token Token
		if token.ID, err = readToken(current); err != nil {
			return err
		}
		stop := slices.Contains(o.Stop, token.ID)
		if !stop {
			token.Text = text.Next(token.ID)
		}
		last := stop || left == 0
		if last {
			token.Text += text.Flush()
		}
		if !yield(token) || last {
			return nil
		}
		if ids = append(ids, token.ID); stale {
			next, err = s.prefill(ctx, ids)
		}
	}
	return err
}

func readToken(t *tensor.Tensor) (int32, error) {
	defer t.Free()
	id, err := tensor.Item[int32](t)
	if err == nil && id == noToken {
		err = errors.New("the model's logits are not finite; in fp16, try bf16 or fp32")
	}
	return id, err
}
