// Package dataset turns data files into rows of tokens with targets.
package dataset

import (
	"context"
	"errors"
	"io"
	"iter"

	"github.com/heddle-ml/heddle/models/tokenizer"
)

// Options say how rows are read. Start from DefaultOptions.
type Options struct {
	MaxLength  int
	TrainOnAll bool

	TextField, PromptField, CompletionField, MessagesField string

	Subset, Split string

	RandomRows int
	Seed       uint64

	CacheDir string

	Notice   func(message string)
	Progress func(task string, done, total int64)
}

// DefaultOptions returns the defaults of the heddle command.
func DefaultOptions() Options { return Options{} }

// Dataset is an immutable list of rows, safe for concurrent use.
type Dataset struct{}

// Open reads a file, a folder, a URL, "-", a Hub data set or "random:N".
func Open(ctx context.Context, source string, tok *tokenizer.Tokenizer, opts Options) (*Dataset, error) {
	return nil, errors.ErrUnsupported
}

// Read reads one file's contents from r. The name gives its format and appears in messages.
func Read(ctx context.Context, name string, r io.Reader, tok *tokenizer.Tokenizer, opts Options) (*Dataset, error) {
	return nil, errors.ErrUnsupported
}

// Example is a row before tokenising. Set Text, or Prompt and Completion, or Messages.
type Example struct {
	Text               string
	Prompt, Completion string
	Messages           []tokenizer.Message
}

// Collect reads the examples of an iterator.
func Collect(ctx context.Context, examples iter.Seq[Example], tok *tokenizer.Tokenizer, opts Options) (*Dataset, error) {
	return nil, errors.ErrUnsupported
}

// Row is one sequence. Targets[i] says whether IDs[i] is to be predicted; Targets[0] never is.
type Row struct {
	IDs     []int32
	Targets []bool
}

// Len returns the number of rows.
func (d *Dataset) Len() int { return 0 }

// Row returns row i.
func (d *Dataset) Row(i int) (Row, error) { return Row{}, errors.ErrUnsupported }

// Size returns the numbers of tokens and targets of row i without reading it.
func (d *Dataset) Size(i int) (tokens, targets int, err error) { return 0, 0, errors.ErrUnsupported }

// Stats are the counts of a data set.
type Stats struct {
	Rows              int
	Tokens, Targets   int64
	Shortest, Longest int
	Cut, Dropped      int
	Chats             int // rows that went through the chat template
}

// Stats returns the counts.
func (d *Dataset) Stats() Stats { return Stats{} }

// Split holds out a seeded share of the rows. Both parts keep file order.
func (d *Dataset) Split(share float64, seed uint64) (train, held *Dataset, err error) {
	return nil, nil, errors.ErrUnsupported
}

// Fingerprint identifies the rows: their order, ids and targets.
func (d *Dataset) Fingerprint() string { return "" }

// Close releases the files of d and of the parts split from it.
func (d *Dataset) Close() error { return nil }
