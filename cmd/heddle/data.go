package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/heddle-ml/heddle/internal/redact"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/finetune"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

const sampleName = "the built-in sample"

// rowsHelp is part of the help of the commands that read data.
const rowsHelp = `--data is JSON Lines, JSON, CSV, Parquet or text, with rows of any of these kinds:

  {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}
  {"prompt": "...", "completion": "..."}
  {"instruction": "...", "input": "...", "output": "..."}
  {"text": "..."}
  {"input_ids": [5, 6, 7], "labels": [-100, 6, 7]}

Columns with other names need --text-field and its like.`

// dataFlags say which rows a command takes.
type dataFlags struct {
	model                           *modelFlags // whose adapter may record a prompt format
	sources                         []string    // none for the built-in sample
	trainOn, promptFormat, textRows string
	options                         dataset.Options
}

func (f *dataFlags) add(set *pflag.FlagSet, model *modelFlags) {
	f.model, f.options = model, dataset.DefaultOptions()
	o := &f.options
	set.Var((*sourceList)(&f.sources), "data", "a file, a folder, a URL, - for standard input, a Hub data set (ORG/NAME), or random:N for rows of N random tokens; "+
		"repeat it to join several (default "+sampleName+")")
	set.Var((*weightList)(&o.Weights), "data-weights", "each --data's share of the rows, such as 3,1; the rows of a source that is too small are repeated")
	set.StringVar(&o.Subset, "subset", o.Subset, "the subset of a folder or a Hub data set")
	set.StringVar(&o.Split, "split", o.Split, "the split of a folder or a Hub data set")
	set.Var((*length)(&o.MaxLength), "max-length", "the most tokens in a row; auto is 2048 for plain text, and for chats and pairs the model's context if that is larger")
	choiceVar(set, &o.LongRows, "long-rows", "what becomes of a longer row; split continues plain text in further rows, and cuts chats and pairs", "split", "cut", "drop")
	choiceVar(set, &f.trainOn, "train-on", "the targets, which are the tokens that the loss counts; auto is the responses, and all of a plain text", "auto", "responses", "all")
	choiceVar(set, &f.promptFormat, "prompt-format", "whether pairs and Alpaca rows go through the chat template; auto follows --adapter, or else does that if they are mixed with chats", "auto", "plain", "chat")
	choiceVar(set, &o.Reasoning, "reasoning", "whether the reasoning in chats and completions is trained", "keep", "drop")
	choiceVar(set, &f.textRows, "text-rows", "what a row of a plain text file is; auto is the file for Markdown, and otherwise a line", "auto", "line", "paragraph", "file")
	set.StringVar(&o.TextField, "text-field", "", "the `column` with plain text")
	set.StringVar(&o.PromptField, "prompt-field", "", "the `column` with prompts")
	set.StringVar(&o.CompletionField, "completion-field", "", "the `column` with completions")
	set.StringVar(&o.MessagesField, "messages-field", "", "the `column` with chats")
	heading(set, "The data")
}

func (f *dataFlags) check() error {
	o := f.options
	return cmp.Or(mustBe(len(o.Weights) == 0 || len(o.Weights) == len(f.sources), "data-weights", "one number for each --data"), o.Validate())
}

// isSample reports whether the rows are those of the built-in sample.
func (f *dataFlags) isSample() bool { return len(f.sources) == 0 }

// reads reports whether source is one of the sources.
func (f *dataFlags) reads(source string) bool { return slices.Contains(f.sources, source) }

// open reads the rows for a model with the given context length.
func (f *dataFlags) open(ctx context.Context, c *console, tok *tokenizer.Tokenizer, contextLength int, seed uint64) (*dataset.Dataset, error) {
	o := f.options
	o.TrainOnAll, o.TrainOnResponses = f.trainOn == "all", f.trainOn == "responses"
	o.PromptFormat = f.model.promptFormat
	if f.promptFormat != "auto" {
		o.PromptFormat = f.promptFormat
	}
	if f.textRows != "auto" {
		o.TextRows = f.textRows
	}
	o.Context, o.Seed, o.World = contextLength, seed, c.world
	o.Notice, o.Progress = c.notice, c.transfers()
	if f.isSample() {
		return finetune.Sample(ctx, tok, o)
	}
	return dataset.OpenAll(ctx, f.sources, tok, o)
}

// name returns the name of the data for a model card. It leaves out the parts of a URL
// that can hold a secret.
func (f *dataFlags) name() string {
	if f.isSample() {
		return sampleName
	}
	names := slices.Clone(f.sources)
	for i, source := range names {
		names[i] = redact.URL(source)
	}
	return strings.Join(names, ", ")
}

func dataCommand(c *console) *cobra.Command {
	var model modelFlags
	var data dataFlags
	var method methodFlags
	var limit int
	cmd := &cobra.Command{
		Use:   "data",
		Short: "Show the rows as the model will see them",
		Long: `Data prints each row as the model will see it, with the tokens that it learns
to predict between ⟦ and ⟧, and ends with the counts. It reads no weights. With
--json, each row is its token ids and a mask that is 1 for those targets. A row
of preference data shows each answer, and says which is preferred.

` + rowsHelp,
		Example: "  heddle data --model Qwen/Qwen3-0.6B --data chats.jsonl | less",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error {
			return cmp.Or(method.check(&data), data.check(), mustBe(limit >= 0, "limit", "0 or more"))
		},
		RunE: c.action(func(ctx context.Context) error {
			if !model.set.Changed("limit") {
				limit = math.MaxInt
			}
			return showData(ctx, c, &model, &data, limit)
		}),
	}
	model.addNames(cmd.Flags())
	model.addTokens(cmd.Flags())
	data.add(cmd.Flags(), &model)
	method.addName(cmd.Flags(), &data, allMethods...)
	heading(cmd.Flags(), "The method")
	cmd.Flags().IntVar(&limit, "limit", 0, "show only the first `N` rows; the counts are still those of all")
	heading(cmd.Flags(), "Output")
	return cmd
}

func showData(ctx context.Context, c *console, model *modelFlags, data *dataFlags, limit int) error {
	name, o, err := model.resolve(ctx, c)
	if err != nil {
		return err
	}
	tok, err := models.LoadTokenizer(ctx, name, o)
	if err != nil {
		return err
	}
	config, _ := models.Inspect(ctx, name, o) // a tokenizer is enough here, and without a config chats have no limit
	rows, err := data.open(ctx, c, tok, config.Context, model.seed)
	if err != nil {
		return err
	}
	defer rows.Close()
	for i := 0; i < min(limit, rows.Len()) && ctx.Err() == nil && c.failed() == nil; i++ {
		if err := showRow(c, rows, i); err != nil {
			return err
		}
	}
	s := rows.Stats()
	c.printf("%s of %d to %d tokens; %s and %s in all; %s cut, %d dropped\n",
		count(s.Rows, "row"), s.Shortest, s.Longest, count(s.Tokens, "token"), count(s.Targets, "target"), count(s.Cut, "row"), s.Dropped)
	return ctx.Err()
}

func showRow(c *console, rows *dataset.Dataset, i int) error {
	if rows.Preferences() == dataset.NoPreferences {
		row, err := rows.Row(i)
		if err == nil {
			c.event("row", showTokens(c, rows.Tokenizer(), fmt.Sprint("row ", i+1), row))
		}
		return err
	}
	p, err := rows.Preference(i)
	if err != nil {
		return err
	}
	show := func(verdict string, row dataset.Row) fields {
		return showTokens(c, rows.Tokenizer(), fmt.Sprintf("row %d, %s", i+1, verdict), row)
	}
	var line fields
	switch {
	case rows.Preferences() == dataset.PairedPreferences:
		line = show("chosen", p.Chosen)
		rejected := show("rejected", p.Rejected)
		line["rejected_ids"], line["rejected_mask"] = rejected["ids"], rejected["mask"]
	case len(p.Chosen.IDs) > 0:
		line = show("desirable", p.Chosen)
		line["label"] = true
	default:
		line = show("undesirable", p.Rejected)
		line["label"] = false
	}
	c.event("row", line)
	return nil
}

// showTokens prints a row under a title unless the output is JSON, and returns its fields for that.
func showTokens(c *console, tok *tokenizer.Tokenizer, title string, row dataset.Row) fields {
	mask, targets := make([]int, len(row.Targets)), 0
	for at, target := range row.Targets {
		if target {
			mask[at], targets = 1, targets+1
		}
	}
	if !c.json {
		c.printf("%s: %s, %s\n%s\n\n", title, count(len(row.IDs), "token"), count(targets, "target"), marked(tok, row))
	}
	return fields{"ids": row.IDs, "mask": mask}
}

// marked returns a row's text with its runs of targets in brackets.
func marked(tok *tokenizer.Tokenizer, row dataset.Row) string {
	var text strings.Builder
	stream, inside := tok.NewStream(nil), false
	for i, id := range row.IDs {
		if row.Targets[i] && !inside {
			text.WriteString("⟦")
		} else if !row.Targets[i] && inside {
			text.WriteString("⟧")
		}
		inside = row.Targets[i]
		text.WriteString(stream.Next(id))
	}
	text.WriteString(stream.Flush())
	if inside {
		text.WriteString("⟧")
	}
	return text.String()
}
