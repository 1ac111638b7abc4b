package dataset

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/internal/printable"
	"github.com/heddle-ml/heddle/jit/dist"
)

// Options say how rows are read. Start from [DefaultOptions].
type Options struct {
	// MaxLength is the most tokens that a row may have (--max-length). If it is 0,
	// the limit is 2048 for plain text, and for other rows the larger of 2048 and Context.
	MaxLength int
	// Context is the model's context length, as in models.Config. If it and
	// MaxLength are both 0, chats and pairs are kept whole however long they are.
	Context int
	// LongRows says what becomes of a row past the limit (--long-rows). With "split",
	// the default, plain text goes on in further rows and any other row is cut. With
	// "cut" each row keeps its first tokens, and with "drop" it is left out.
	LongRows string

	// TrainOnAll makes prompts and users' turns targets too (--train-on all).
	// TrainOnResponses refuses plain text, which has no response to tell from its
	// prompt (--train-on responses). Set at most one.
	TrainOnAll, TrainOnResponses bool

	// PromptFormat is the wording of pairs and Alpaca rows (--prompt-format): "plain"
	// for no chat template, or "chat" for a user's and an assistant's turn. By default
	// they are plain unless the data mixes wordings or has system prompts or histories, or System is set.
	PromptFormat string
	// Training, if not nil, makes these rows the held-out data of a run on that data
	// set. They are then worded as the tuned model will be asked.
	Training *Dataset

	// Reasoning is "keep", the default, or "drop" to leave it out of chats and completions (--reasoning).
	Reasoning string
	// TextRows says what a row of a plain text file is: "line", "paragraph" or "file"
	// (--text-rows). The default is "file" for Markdown and "line" for other text.
	TextRows string

	// Weights, if set, gives each source of [OpenAll] its share of the rows (--data-weights).
	Weights []float64

	// The columns to use (--text-field and so on). If none is set, each row
	// gives the first that it has of messages, conversations, prompt with
	// completion, Alpaca's, and text.
	TextField, PromptField, CompletionField, MessagesField string

	// Prompts keeps each row's prompt, answer and columns, for [Dataset.Prompt].
	Prompts PromptMode
	// AnswerField names the column of the prompts' answers (--answer-field). By default an answer is
	// the chat's last turn, or the first of completion, answer, solution, output, response and chosen.
	AnswerField string
	// NeedsAnswers drops the prompts that have no answer, on which a scorer that compares would fail.
	NeedsAnswers bool
	// System is the system message of each chat, pair, Alpaca row and prompt that has none of its own (--system).
	// It needs a chat template, through which pairs and Alpaca rows then go.
	System string

	// Preferences says whether the rows judge their answers (--method). Held-out data follows Training.
	Preferences PreferenceMode
	// The columns of such rows, if they have no common name (--chosen-field and so on).
	ChosenField, RejectedField, LabelField string

	// The part of a Hub data set or a folder to read (--subset, --split).
	Subset, Split string

	// The number and the seed of the rows of "random:N".
	RandomRows int
	Seed       uint64

	// CacheDir is the folder that keeps tokenised rows between runs, or "off". The
	// default is heddle/rows in [os.UserCacheDir].
	CacheDir string
	// HubCacheDir is the folder that keeps downloads from the Hub, or "off". The
	// default is that of Hugging Face's tools, which HF_HUB_CACHE or HF_HOME names.
	// Neither folder need be writable: what it cannot take goes to temporary files.
	HubCacheDir string
	// HubToken opens private and gated data sets. The default is HF_TOKEN, or the
	// token that Hugging Face's tools have saved.
	HubToken string

	// World, if not nil, holds ranks that all call [Open] or [Read]. Rank 0 alone
	// reads a URL, a pipe or a reader, and sends it to the others.
	World *dist.World

	// Notice, if set, is told what a user should know: the columns chosen, and
	// the rows that were cut, dropped or look wrong. Messages are safe to print.
	Notice func(message string)
	// Progress, if set, follows each download and then "tokenising", in bytes. An
	// unknown total is -1. It may be called from another goroutine than the caller's.
	Progress func(task string, done, total int64)
}

// DefaultOptions returns the defaults of the heddle command.
func DefaultOptions() Options {
	return Options{Split: "train", RandomRows: 1024, Seed: 3407}
}

func (o *Options) noticef(format string, args ...any) {
	if o.Notice != nil {
		o.Notice(printable.Line(fmt.Sprintf(format, args...)))
	}
}

func (o *Options) report(task string, done, total int64) {
	if o.Progress != nil {
		o.Progress(task, done, total)
	}
}

// Validate reports options that are out of range, or that exclude each other. Reading rows calls it.
func (o Options) Validate() error {
	pair := o.PromptField + o.CompletionField
	switch {
	case o.MaxLength != 0 && o.MaxLength < 2:
		return fmt.Errorf("--max-length must be at least 2, not %d", o.MaxLength)
	case o.TextField != "" && o.MessagesField+pair != "", o.MessagesField != "" && pair != "":
		return errors.New("give only one of --text-field, --messages-field, and --prompt-field with --completion-field")
	case o.Preferences < NoPreferences || o.Preferences > LabelledPreferences:
		return fmt.Errorf("dataset: there is no PreferenceMode %d", o.Preferences)
	case o.Preferences == NoPreferences && o.ChosenField+o.RejectedField+o.LabelField != "":
		return errors.New("--chosen-field, --rejected-field and --label-field are for --method dpo or kto")
	case o.TrainOnAll && o.TrainOnResponses:
		return errors.New("dataset: TrainOnAll and TrainOnResponses are both set")
	}
	return cmp.Or(
		oneOf("--long-rows", o.LongRows, "split", "cut", "drop"),
		oneOf("--prompt-format", o.PromptFormat, "plain", "chat"),
		oneOf("--reasoning", o.Reasoning, "keep", "drop"),
		oneOf("--text-rows", o.TextRows, "line", "paragraph", "file"),
	)
}

// preferences returns the mode that rows are encoded in, until one has been detected.
func (o *Options) preferences() PreferenceMode {
	if o.Preferences == DetectPreferences {
		return NoPreferences
	}
	return o.Preferences
}

// oneOf returns an error unless value is empty or among words.
func oneOf(flag, value string, words ...string) error {
	if value == "" || slices.Contains(words, value) {
		return nil
	}
	return fmt.Errorf("%s must be one of %s, not %.40q", flag, strings.Join(words, ", "), value)
}

// defaultLength is the limit on a row of plain text when MaxLength is 0.
const defaultLength = 2048

// limit returns the most tokens that a row may have: one of plain text, or any other.
func (o *Options) limit(plainText bool) int {
	switch {
	case o.MaxLength > 0:
		return o.MaxLength
	case plainText:
		return defaultLength
	case o.Context <= 0:
		return math.MaxInt
	}
	return max(o.Context, defaultLength)
}
