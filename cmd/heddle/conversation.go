package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// A conversation remembers its turns, unless it is raw.
type conversation struct {
	*setup
	options  models.GenerateOptions
	raw      bool
	messages []tokenizer.Message
}

// chat answers each line of the input.
func (v *conversation) chat(ctx context.Context, c *console) error {
	c.notice("type a message, or Ctrl-D to end")
	in := bufio.NewReader(c.in)
	for {
		c.tell("> ")
		line, err := await(ctx, func() (string, error) { return in.ReadString('\n') })
		if err != nil {
			c.tell("\n")
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		line = strings.TrimRight(line, "\r\n")
		if line == "" {
			continue
		}
		v.makeRoom(c, line)
		if err := v.answer(ctx, c, line); err != nil {
			return err
		}
		v.options.Seed++ // otherwise a repeated question would get the same random numbers
	}
}

// makeRoom forgets the oldest exchanges until the model's context holds the others, the
// next question and its answer. The answer is given at most half of the context.
func (v *conversation) makeRoom(c *console, question string) {
	limit, forgotten := v.model.Config().Context, 0
	oldest := slices.IndexFunc(v.messages, func(m tokenizer.Message) bool { return m.Role == "user" })
	for ; limit > 0 && oldest >= 0 && oldest < len(v.messages); forgotten++ {
		next := append(slices.Clip(v.messages), tokenizer.Message{Role: "user", Content: question})
		ids, err := v.model.Tokenizer().EncodeChat(tokenizer.Chat{Messages: next, Prompt: true})
		if err != nil || len(ids)+min(v.options.MaxTokens, limit/2) <= limit { // answering reports the error
			break
		}
		v.messages = slices.Delete(v.messages, oldest, oldest+2)
	}
	if forgotten > 0 {
		c.noticef("to fit its context of %s, the model no longer sees the oldest %s", count(limit, "token"), count(forgotten, "exchange"))
	}
}

// answer prints the answer to prompt as it is made.
func (v *conversation) answer(ctx context.Context, c *console, prompt string) error {
	var tokens iter.Seq2[models.Token, error]
	if v.raw {
		ids, err := v.model.Tokenizer().Encode(prompt)
		if err != nil {
			return err
		}
		tokens = v.model.Generate(ctx, v.dev, ids, v.options)
	} else {
		v.messages = append(v.messages, tokenizer.Message{Role: "user", Content: prompt})
		tokens = v.model.Chat(ctx, v.dev, v.messages, v.options)
	}
	text, ids, reason, err := printTokens(c, tokens)
	if err != nil {
		return err
	}
	if reason == models.FinishLength && len(ids) == v.options.MaxTokens {
		c.noticef("the answer was cut at %s; raise --max-tokens for more", count(len(ids), "token"))
	} else if reason == models.FinishLength {
		c.noticef("the answer was cut at the end of the model's context of %s", count(v.model.Config().Context, "token"))
	}
	c.event("text", fields{"text": text, "ids": ids, "finish_reason": reason})
	v.messages = append(v.messages, tokenizer.Message{Role: "assistant", Content: text})
	return nil
}

// printTokens prints a text as it is made, and returns it with its finish reason.
func printTokens(c *console, tokens iter.Seq2[models.Token, error]) (text string, ids []int32, reason string, err error) {
	var all strings.Builder
	ids, reason = []int32{}, models.FinishLength // if the prompt fills the context
	defer c.printf("\n")
	for token, err := range tokens {
		if err := cmp.Or(err, c.failed()); err != nil {
			return "", nil, "", err
		}
		c.printf("%s", token.Text)
		all.WriteString(token.Text)
		ids, reason = append(ids, token.ID), token.FinishReason
	}
	return all.String(), ids, reason, nil
}

// await returns what read does, unless ctx ends first. A read from standard
// input cannot be cancelled, so it is then left behind.
func await[T any](ctx context.Context, read func() (T, error)) (T, error) {
	var value, none T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
