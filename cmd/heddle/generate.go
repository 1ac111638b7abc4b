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

	"github.com/spf13/cobra"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

type generateFlags struct {
	model          modelFlags
	data           dataFlags
	sampling       samplingFlags
	prompt, system string
	raw            bool
}

var errSystemNeedsTemplate = errors.New("--system needs a chat template, and the model has none; name one with --chat-template")

func generateCommand(c *console) *cobra.Command {
	var f generateFlags
	cmd := &cobra.Command{
		Use:   "generate",
		Short: "Answer a prompt or a file of prompts, or chat",
		Long: `Generate answers --prompt, or every row of --data: a chat up to its last answer, or
a prompt column. With neither it chats on a terminal, until Ctrl-D, and elsewhere
takes standard input as the prompt. The sampling flags default to the model's
generation_config.json.

With --json it prints a text line for each answer, whose finish_reason is stop, or
length if --max-tokens or the model's context cut it short.`,
		Example: `  heddle generate --adapter out
  heddle generate --adapter out --data questions.jsonl --json
  heddle generate --raw --prompt 'func main() {' --temperature 0`,
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error { return f.check() },
		RunE:    c.action(func(ctx context.Context) error { return f.run(ctx, c) }),
	}
	set := cmd.Flags()
	f.model.add(set)
	set.StringVar(&f.prompt, "prompt", "", "the user's message")
	set.StringVar(&f.system, "system", "", "the system message")
	set.BoolVar(&f.raw, "raw", false, "continue the prompt as plain text, as a model without a chat template does")
	f.sampling.add(set, maxTokensHelp)
	heading(set, "The prompt and the answer")
	f.addData(set)
	return cmd
}

func (f *generateFlags) check() error {
	given := f.model.set.Changed
	return cmp.Or(
		f.sampling.check(),
		f.data.check(),
		mustBe(!f.raw || !given("system"), "system", "left out with --raw"),
		mustBe(!given("data") || !given("prompt"), "prompt", "left out with --data"),
	)
}

func (f *generateFlags) run(ctx context.Context, c *console) error {
	s, err := f.model.open(ctx, c)
	if err != nil {
		return err
	}
	defer s.close()
	talk := conversation{setup: s, options: f.sampling.apply(s.generateOptions(c, f.model.seed)), raw: f.raw || s.model.Tokenizer().Template() == ""}
	if f.model.set.Changed("system") {
		if talk.raw {
			return errSystemNeedsTemplate
		}
		talk.messages = []tokenizer.Message{{Role: "system", Content: f.system}}
	}
	switch {
	case f.model.set.Changed("data"):
		return f.answerData(ctx, c, s, talk.options)
	case f.model.set.Changed("prompt"):
		return talk.answer(ctx, c, f.prompt)
	case c.interactive:
		return talk.chat(ctx, c)
	}
	prompt, err := await(ctx, func() ([]byte, error) { return io.ReadAll(c.in) })
	if err != nil {
		return err
	}
	if len(prompt) == 0 {
		return errors.New("there is no prompt; give one with --prompt or on standard input")
	}
	return talk.answer(ctx, c, strings.TrimRight(string(prompt), "\r\n"))
}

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
