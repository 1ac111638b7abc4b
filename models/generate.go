package models

import (
	"context"
	"iter"
	"slices"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/engine"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// GenerateOptions say how text is generated. Start from
// [Model.DefaultGenerateOptions]. The sampling settings mean what they do in
// transformers, and apply in the order in which they stand here.
type GenerateOptions struct {
	Adapter *Adapter // or nil
	// MaxTokens is the most new tokens. The text also ends where it fills the model's context.
	MaxTokens int
	// Stop lists the tokens that end the text. Unless it is empty, so do the EOS and
	// the end of a turn of the Adapter's own tokenizer.
	Stop []int32
	// StopStrings end the text too, and are left out of it.
	StopStrings []string

	// RepetitionPenalty shrinks the logits of tokens seen so far, the prompt's
	// too. 1 is none.
	RepetitionPenalty float64
	// MinTokens is the number of new tokens before a stop token may be chosen.
	MinTokens int
	// Suppress lists tokens that are never chosen, and SuppressFirst those that are
	// not chosen as the first.
	Suppress, SuppressFirst []int32
	// Temperature divides the logits. At 0 the likeliest token is taken, and the
	// settings below do nothing.
	Temperature float64
	// TopK keeps so many of the likeliest tokens, or at 0 all.
	TopK int
	// TopP keeps the fewest likeliest tokens that have this much probability.
	TopP float64
	// MinP drops the tokens that are less than this many times as likely as the likeliest.
	MinP float64
	// Seed chooses the draws.
	Seed uint64

	// LogProbs asks for each token's log-probabilities. TopLogProbs, which is at most 20,
	// asks for those of so many of the likeliest tokens too.
	LogProbs    bool
	TopLogProbs int
}

// DefaultGenerateOptions returns what m's generation_config.json says, and
// otherwise at most 256 tokens, chosen greedily. Every EOS token of the model and
// the tokenizer stops the text, as does the one that ends the template's turns.
func (m *Model) DefaultGenerateOptions() GenerateOptions {
	g := m.inner().Generation(nil)
	return GenerateOptions{
		MaxTokens: g.MaxTokens, MinTokens: g.MinTokens, Stop: g.Stop, StopStrings: slices.Clone(g.StopStrings),
		RepetitionPenalty: g.RepetitionPenalty, Suppress: slices.Clone(g.Suppress), SuppressFirst: slices.Clone(g.SuppressFirst),
		Temperature: g.Temperature, TopK: g.TopK, TopP: g.TopP, MinP: g.MinP, Seed: defaultSeed,
	}
}

// IgnoredGenerationKeys returns the keys of m's generation_config.json that may change
// the text in transformers, and that [Model.Generate] does not apply, such as num_beams.
func (m *Model) IgnoredGenerationKeys() []string {
	return slices.Clone(m.inner().Generation(nil).Ignored)
}

// A Token is one step of generation.
type Token struct {
	_ [0]func() // not comparable, so that it can gain any field

	ID int32
	// Text is what the token completes. It is empty while a character is unfinished
	// or a stop string may have begun, and never holds a stop token or a stop string.
	Text string
	// FinishReason is [FinishStop] or [FinishLength] on the last token, and "" before.
	FinishReason string

	// LogProb is the token's log-probability under the model. ScaledLogProb is that with the logits
	// divided by the temperature, unless that is 0. Neither counts a penalty, a ban or a truncation such as top-p.
	// Top lists the model's likeliest tokens, in order. All are set only if the options ask.
	LogProb, ScaledLogProb float32
	Top                    []Candidate

	// Request is the index of the token's request in a call of an [Engine], and SharedTokens the
	// number of its prompt's tokens that were found in the cache.
	Request, SharedTokens int
}

// A Candidate is a token that might have been chosen.
type Candidate struct {
	ID      int32
	LogProb float32
}

// The reasons for which a text ends, as OpenAI's API names them.
const (
	FinishStop   = engine.FinishStop   // "stop": at a stop token or a stop string
	FinishLength = engine.FinishLength // "length": at MaxTokens, or at the end of the model's context
)

// Generate yields the tokens that follow a prompt, through the first that stops the
// text. It refuses a prompt that is longer than the model's context, and yields
// nothing after one that fills it. An error is the last thing that it yields.
// Breaking out of the loop releases the KV cache.
//
// Each call decodes on its own, so its text depends on no other. For many texts at once, use an [Engine].
func (m *Model) Generate(ctx context.Context, dev *jit.Device, prompt []int32, o GenerateOptions) iter.Seq2[Token, error] {
	r := Request{prompt, o}.inner()
	return tokens(func(yield func(engine.Token) bool) error { return engine.Generate(ctx, dev, m.inner(), r, yield) })
}

func (r Request) inner() engine.Request {
	return engine.Request{Prompt: r.Prompt, Adapter: r.Adapter.inner(), LogProbs: r.LogProbs, TopLogProbs: r.TopLogProbs, GenerationConfig: pretrained.GenerationConfig{
		MaxTokens: r.MaxTokens, MinTokens: r.MinTokens, Stop: r.Stop, StopStrings: r.StopStrings, RepetitionPenalty: r.RepetitionPenalty,
		Suppress: r.Suppress, SuppressFirst: r.SuppressFirst, Temperature: r.Temperature, TopK: r.TopK, TopP: r.TopP, MinP: r.MinP, Seed: r.Seed,
	}}
}

// tokens yields what generate makes, and then any error.
func tokens(generate func(yield func(engine.Token) bool) error) iter.Seq2[Token, error] {
	return func(yield func(Token, error) bool) {
		err := generate(func(t engine.Token) bool {
			token := Token{
				ID: t.ID, Text: t.Text, FinishReason: t.FinishReason, LogProb: t.LogProb, ScaledLogProb: t.ScaledLogProb,
				Request: t.Request, SharedTokens: t.SharedTokens,
			}
			for i, id := range t.TopIDs {
				token.Top = append(token.Top, Candidate{id, t.TopLogProbs[i]})
			}
			return yield(token, nil)
		})
		if err != nil {
			yield(Token{}, err)
		}
	}
}

// Chat yields the assistant's next turn, as [Model.Generate] does, in the chat template
// of the adapter if there is one. To offer tools, give Generate the prompt from
// [tokenizer.Tokenizer.EncodeChat].
func (m *Model) Chat(ctx context.Context, dev *jit.Device, messages []tokenizer.Message, o GenerateOptions) iter.Seq2[Token, error] {
	prompt, err := m.inner().Tokenizer(o.Adapter.inner()).EncodeChat(tokenizer.Chat{Messages: messages, Prompt: true})
	if err != nil {
		return func(yield func(Token, error) bool) { yield(Token{}, err) }
	}
	return m.Generate(ctx, dev, prompt, o)
}
