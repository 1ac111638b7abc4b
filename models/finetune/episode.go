package finetune

import (
	"context"
	"errors"
	"slices"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/score"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// An Episode is one sample of a prompt. In a rollout, the model takes turns in it with tools or
// a user. Its tokens are only ever added to, so the model is trained on just what it saw and wrote.
//
// Its methods are for the rollout that it is given to, and for one goroutine at a time.
type Episode struct {
	Prompt dataset.Prompt
	// Row holds the prompt and all that followed. Its targets are the tokens that the model wrote, and
	// LogProbs has the sampler's [models.Token.ScaledLogProb] of each.
	Row      dataset.Row
	LogProbs []float32
	// Truncated is set once the episode has run out of tokens.
	Truncated bool
	// Reward is for a rollout to set. Scores has those of [Sampling.Rewards], which are then added to it.
	// A score is NaN if its scorer does not apply. So is Reward, if none does and there is no rollout.
	Reward float64
	Scores []float64

	number   int // of the prompt's row
	tok      *tokenizer.Tokenizer
	options  models.GenerateOptions
	messages []tokenizer.Message // so far
	last     score.Sample        // of the model's turns

	turns       chan turn // is closed when the rollout has ended
	completions chan models.Completion
}

// A turn is what an episode asks the model to write next. Its fields are exported so that it
// can be sent to other ranks.
type turn struct {
	Prompt    []int32
	MaxTokens int
	Seed      uint64
}

func newEpisode(number int, prompt dataset.Prompt, tok *tokenizer.Tokenizer, o models.GenerateOptions) *Episode {
	return &Episode{
		Prompt: prompt, Row: dataset.Row{IDs: slices.Clone(prompt.IDs), Targets: make([]bool, len(prompt.IDs))},
		number: number, tok: tok, options: o, messages: slices.Clone(prompt.Messages), last: score.Sample{Prompt: prompt},
		turns: make(chan turn, 1), completions: make(chan models.Completion, 1),
	}
}

// room returns the number of tokens that may still be added.
func (e *Episode) room() int { return len(e.Prompt.IDs) + e.options.MaxTokens - len(e.Row.IDs) }

// Generate has the model write its next turn, and returns that. Once the episode
// is truncated, the turns are empty.
func (e *Episode) Generate(ctx context.Context) (score.Sample, error) {
	if e.Truncated || e.room() == 0 {
		e.Truncated = true
		return score.Sample{Prompt: e.Prompt}, ctx.Err()
	}
	next := turn{slices.Clone(e.Row.IDs), e.room(), hash(e.options.Seed, uint64(len(e.Row.IDs)))}
	e.turns <- next
	select {
	case <-ctx.Done():
		e.Truncated = true // so that no later turn takes this one's answer
		return score.Sample{}, ctx.Err()
	case completion := <-e.completions:
		e.addTurn(next.Prompt, completion)
		return e.last, nil
	}
}

func (e *Episode) addTurn(before []int32, c models.Completion) {
	for _, token := range c.Tokens {
		e.Row.IDs, e.Row.Targets = append(e.Row.IDs, token.ID), append(e.Row.Targets, true)
		e.LogProbs = append(e.LogProbs, token.ScaledLogProb)
	}
	e.Truncated = c.FinishReason == models.FinishLength
	e.last = score.NewSample(e.tok, dataset.Prompt{IDs: before, Tools: e.Prompt.Tools}, c.Text)
	e.last.Prompt = e.Prompt
	// Its text might spell a special token, and is no part of what [Episode.Reply] takes from the template.
	e.messages = append(e.messages, tokenizer.Message{Role: "assistant", Content: "...", ToolCalls: e.last.Reply.ToolCalls})
}

// Append adds tokens that the model did not write. If they would leave it no room for
// another token, they are left out and the episode is truncated.
func (e *Episode) Append(ids ...int32) {
	if e.Truncated || len(ids) >= e.room() {
		e.Truncated = true
		return
	}
	e.Row.IDs, e.Row.Targets = append(e.Row.IDs, ids...), append(e.Row.Targets, make([]bool, len(ids))...)
}

// Reply answers the model's last turn with the results of its tool calls or with a user's message.
// It appends them as the chat template writes them, through the start of the model's next turn.
// Their text cannot forge a turn; see [tokenizer.Chat.Literal].
func (e *Episode) Reply(messages ...tokenizer.Message) error {
	if e.Truncated {
		return nil
	}
	last := len(e.Row.IDs) - 1
	if !e.Row.Targets[last] || len(messages) == 0 {
		return errors.New("a reply needs a message, and must follow a turn of the model's; give all its messages in one call")
	}
	encode := func(messages []tokenizer.Message) ([]int32, error) {
		return e.tok.EncodeChat(tokenizer.Chat{Messages: messages, Tools: e.Prompt.Tools, TemplateKwargs: e.Prompt.TemplateKwargs, Prompt: true, Literal: true})
	}
	before, err := encode(e.messages[:len(e.messages)-1])
	if err != nil {
		return err
	}
	e.messages = append(e.messages, messages...)
	after, err := encode(e.messages)
	if err != nil {
		return err
	}

	// A template may write the model's turn otherwise than the model did, and may rewrite earlier ones.
	// So the new tokens are found by counting the token that ends a turn.
	stop := e.Row.IDs[last]
	if rest, ok := afterNext(stop, before, after); ok && slices.Contains(e.options.Stop, stop) {
		e.Append(rest...)
		return nil
	}
	endOfTurn, err := e.tok.EndOfTurn() // the turn may have ended at a stop string, or at another EOS than the template's
	if err != nil {
		return err
	}
	rest, ok := afterNext(endOfTurn, before, after)
	if !ok {
		return errors.New("the chat template does not close the model's turn with a special token; write the reply's tokens with Append")
	}
	if stop != endOfTurn {
		rest = append([]int32{endOfTurn}, rest...)
	}
	e.Append(rest...)
	return nil
}

// afterNext returns what follows in long after it has had one id more than short has in all.
func afterNext(id int32, short, long []int32) (rest []int32, ok bool) {
	for {
		at := slices.Index(long, id)
		if at < 0 {
			return nil, false
		}
		long = long[at+1:]
		if at = slices.Index(short, id); at < 0 {
			return long, true
		}
		short = short[at+1:]
	}
}
