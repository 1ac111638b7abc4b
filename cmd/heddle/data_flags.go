package main

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/heddle-ml/heddle/internal/redact"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/finetune"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

const sampleName = "the built-in sample"

// rowsHelp introduces the flags for data.
const rowsHelp = `  JSON Lines, JSON, CSV, Parquet, Arrow or text. Name your columns if they are not these:
    {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}
    {"prompt": "...", "completion": "..."}
    {"instruction": "...", "input": "...", "output": "..."}
    {"text": "..."}
    {"input_ids": [5, 6, 7], "labels": [-100, 6, 7]}`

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
	set.Var((*nameList)(&f.sources), "data", "the `source` of the rows: a file, a folder, a URL, a Hub data set (ORG/NAME), - for standard input, "+
		"or random:N for N random tokens; may be repeated (default "+sampleName+")")
	set.Var((*weightList)(&o.Weights), "data-weights", "each --data's share of the rows, such as 3,1; the rows of a source that is too small are repeated")
	set.StringVar(&o.Subset, "subset", o.Subset, "the `name` of a subset of a folder or a Hub data set")
	set.StringVar(&o.Split, "split", o.Split, "the `name` of a split of a folder or a Hub data set")
	set.Var((*length)(&o.MaxLength), "max-length", "the most tokens in a row; auto is 2048 for plain text, and for chats and pairs the model's context if that is larger")
	choiceVar(set, &o.LongRows, "long-rows", "what becomes of a longer row; split continues plain text in further rows, and cuts chats and pairs", "split", "cut", "drop")
	choiceVar(set, &f.trainOn, "train-on", "the targets, which are the tokens that the loss counts; auto is the responses, and all of a plain text", "auto", "responses", "all")
	choiceVar(set, &f.promptFormat, "prompt-format", "whether pairs and Alpaca rows go through the chat template; auto follows --adapter, or else is chat with --system or beside chats", "auto", "plain", "chat")
	set.StringVar(&o.System, "system", "", "the system `message` of each chat or prompt that has none")
	choiceVar(set, &o.Reasoning, "reasoning", "whether the reasoning in chats and completions is trained", "keep", "drop")
	choiceVar(set, &f.textRows, "text-rows", "what a row of a plain text file is; auto is the file for Markdown, and otherwise a line", "auto", "line", "paragraph", "file")
	set.StringVar(&o.TextField, "text-field", "", "the `column` with plain text")
	set.StringVar(&o.PromptField, "prompt-field", "", "the `column` with prompts")
	set.StringVar(&o.CompletionField, "completion-field", "", "the `column` with completions")
	set.StringVar(&o.MessagesField, "messages-field", "", "the `column` with chats")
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

// openFor reads the rows for the model of s.
func (f *dataFlags) openFor(ctx context.Context, c *console, s *setup) (*dataset.Dataset, error) {
	return f.open(ctx, c, s.model.Tokenizer(), s.model.Config().Context, f.model.seed)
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
