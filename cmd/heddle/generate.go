package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/score"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

type generateFlags struct {
	model    modelFlags
	data     dataFlags
	sampling samplingFlags
	prompt   string
	raw      bool
}

func generateCommand(c *console) *cobra.Command {
	var f generateFlags
	cmd := &cobra.Command{
		Use:        "generate",
		Short:      "Answer a prompt or a file of prompts, or chat",
		SuggestFor: []string{"chat", "run", "infer"},
		Long: `Generate answers --prompt, or every row of --data: a chat up to its last answer, or
a prompt column. With neither it chats on a terminal, until Ctrl-D, and elsewhere
takes standard input as the prompt. The sampling flags default to the model's
generation_config.json.

With --json it prints a text line for each answer, whose finish_reason is stop, or
length if --max-tokens or the model's context cut it short.`,
		Example: `  heddle generate --adapter out
  heddle generate --adapter out --data questions.jsonl --json
  heddle generate --raw --prompt 'func main() {' --temperature 0`,
		Annotations: map[string]string{commonSection: "model adapter prompt system data raw max-tokens temperature"},
		Args:        onlyFlags("prompt"),
		PreRunE:     func(*cobra.Command, []string) error { return f.check() },
		RunE:        c.action(func(ctx context.Context) error { return f.run(ctx, c) }),
	}
	set := cmd.Flags()
	f.model.add(set)
	set.StringVar(&f.prompt, "prompt", "", "the user's `message`")
	set.BoolVar(&f.raw, "raw", false, "continue the prompt as plain text, as a model without a chat template does")
	f.sampling.add(set, maxTokensHelp)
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
			return errors.New("--system needs a chat template, and the model has none; name one with --chat-template")
		}
		talk.messages = []tokenizer.Message{{Role: "system", Content: f.data.options.System}}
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

// addData adds those of the flags for data that bear on prompts.
func (f *generateFlags) addData(set *pflag.FlagSet) {
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.data.add(all, &f.model)
	all.Lookup("data").Usage = "answer every row of this `source`: a file, a folder, a URL, - for standard input, or a Hub data set (ORG/NAME); may be repeated"
	all.Lookup("long-rows").Usage = "drop leaves out the prompts that are longer than the model's context, which are otherwise refused"
	for _, name := range []string{"data", "system", "subset", "split", "long-rows", "text-rows", "prompt-field", "messages-field"} {
		set.AddFlag(all.Lookup(name))
	}
}

// answerData prints the answer to each row's prompt, in the order of the rows.
func (f *generateFlags) answerData(ctx context.Context, c *console, s *setup, o models.GenerateOptions) error {
	f.data.options.Prompts = dataset.OnlyPrompts
	if f.raw {
		f.data.promptFormat = "plain"
	}
	data, err := f.data.openFor(ctx, c, s)
	if err != nil {
		return err
	}
	defer data.Close()
	_, err = s.answerRows(ctx, c, data, nil, o, func(r score.Result) {
		c.event("text", resultFields(r))
		c.printf("row %d: %s\n", r.Row+1, r.Completion)
	})
	return err
}
