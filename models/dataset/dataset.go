// Package dataset turns data files into rows of tokens, and marks the tokens
// that a model should learn to predict.
//
// A row of a file is a text, a prompt with its completion, an Alpaca
// instruction, a chat or a list of token ids. Rows are tokenised in parallel and
// kept on disk, so memory does not grow with the data and a second run starts at
// once. docs/data.md has the rules for rows, docs/chats.md those for chats, and
// docs/sources.md the file formats.
//
// Messages name each option by its flag in the heddle command.
package dataset

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/models/tokenizer"
)

// Row is one sequence. Targets[i] says whether IDs[i] is to be predicted from
// those before it. Targets[0] is false, and at least one other is true unless
// the row is only a prompt (see [PromptMode]).
type Row struct {
	IDs     []int32
	Targets []bool
}

// Stats are the counts of a data set. Split, Cut, Dropped and LostTargets describe
// the reading, so the parts from [Dataset.Split] have those of the whole.
type Stats struct {
	Rows              int
	Tokens, Targets   int64 // in all rows
	Shortest, Longest int   // in tokens

	Split       int   // texts that became several rows
	Cut         int   // rows kept, but shortened to the length limit
	Dropped     int   // rows left out for having no target, or for their length
	LostTargets int64 // in what was cut or dropped for its length
}

func (s *Stats) add(tokens, targets int) {
	s.Rows++
	if s.Rows == 1 || tokens < s.Shortest {
		s.Shortest = tokens
	}
	s.Longest = max(s.Longest, tokens)
	s.Tokens += int64(tokens)
	s.Targets += int64(targets)
}

// Dataset is an immutable list of at least one row, safe for concurrent use.
type Dataset struct {
	_ [0]func() // not comparable, so that it can gain any field

	rows        rows
	stats       Stats
	fingerprint string
	mixture     *mixture // or nil if the rows are not mixed by weight
	reading
}

// reading says how a data set's rows were read. The parts that are split from it share that.
type reading struct {
	tok                    *tokenizer.Tokenizer
	template, promptFormat string
	preferences            PreferenceMode
	maxLength              int
	changes                []string
}

// rows is where a data set gets its rows: a store, a generator, or a selection from others.
type rows interface {
	row(i int) (Row, error)
	info(i int) (rowInfo, error)
	Close() error
}

// rowInfo is what is known of a row without reading it.
type rowInfo struct {
	offset          int64 // in a store, the tokens of all earlier rows
	tokens, targets int
	rejected        int  // of the tokens of a random row, those of its rejected answer
	sameChat        bool // the row continues a chat that became several rows

	store *store // that holds the row, or nil if it is random
	index int    // in that store
}

// Len returns the number of rows.
func (d *Dataset) Len() int { return d.stats.Rows }

// Row returns row i, which is the caller's to keep.
func (d *Dataset) Row(i int) (Row, error) {
	if err := d.check(i); err != nil {
		return Row{}, err
	}
	return d.rows.row(i)
}

// Size returns the numbers of tokens and targets of row i without reading it.
func (d *Dataset) Size(i int) (tokens, targets int, err error) {
	if err := d.check(i); err != nil {
		return 0, 0, err
	}
	info, err := d.rows.info(i)
	return info.tokens, info.targets, err
}

func (d *Dataset) check(i int) error {
	if i < 0 || i >= d.Len() {
		return fmt.Errorf("dataset: no row %d among %d", i, d.Len())
	}
	return nil
}

// Stats returns the counts.
func (d *Dataset) Stats() Stats { return d.stats }

// MaxLength returns the limit at which a chat, a pair or one answer of a preference was cut.
func (d *Dataset) MaxLength() int { return d.maxLength }

// Fingerprint identifies the rows: their order, ids and targets, and not the
// name or the format of the file that they came from. Later versions give the
// same rows the same one.
func (d *Dataset) Fingerprint() string { return d.fingerprint }

// Tokenizer returns the tokenizer that the rows were read with.
func (d *Dataset) Tokenizer() *tokenizer.Tokenizer { return d.tok }

// Template returns the chat template that asks a model in the wording of these
// rows, which an adapter trained on them carries. It is "" if the tokenizer's own does.
func (d *Dataset) Template() string { return d.template }

// PromptFormat returns the [Options.PromptFormat] with which to read more rows for a
// model that was trained on these, so that the same pairs give the same ids.
func (d *Dataset) PromptFormat() string { return d.promptFormat }

// Changes names each default that makes these rows differ from those that heddle's
// first release read from the same data, with the flag that gives the old rows if
// there is one. It explains why a run of that release finds another fingerprint.
func (d *Dataset) Changes() []string { return slices.Clone(d.changes) }

// Close releases the file behind d, which the parts split from it share.
// Reading a row of it afterwards is an error. Closing twice is harmless.
func (d *Dataset) Close() error { return d.rows.Close() }

// digest returns a hash of the values in Go syntax. Checkpoints record fingerprints, so
// a fingerprint must hash only strings and numbers: a struct's hash changes when it is renamed.
func digest(values ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%#v", values))
	return hex.EncodeToString(sum[:])
}
