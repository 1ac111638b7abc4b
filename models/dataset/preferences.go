package dataset

import (
	"errors"
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/models/tokenizer"
)

// A PreferenceMode says how data that judges its answers is read.
type PreferenceMode int

const (
	// NoPreferences refuses such data, since it has answers that a model should not give.
	NoPreferences PreferenceMode = iota
	// DetectPreferences is PairedPreferences for files with rejected answers, LabelledPreferences
	// for files with a false label, and otherwise NoPreferences. [Collect] detects nothing.
	DetectPreferences
	// PairedPreferences makes each row a chosen and a rejected answer to one prompt, as DPO needs.
	PairedPreferences
	// LabelledPreferences makes each row one answer that is desirable or not, as KTO needs.
	// A pair becomes two such rows.
	LabelledPreferences
)

func (m PreferenceMode) isPreferences() bool {
	return m == PairedPreferences || m == LabelledPreferences
}

// A Preference is a row of preference data. Each of its answers comes with the prompt, and has
// all tokens after the prompt as its targets. A labelled answer is Chosen if it is desirable
// and Rejected if not, and the other has no tokens.
type Preference struct {
	Chosen, Rejected Row
}

// Preferences returns how the rows were read, which is never DetectPreferences.
func (d *Dataset) Preferences() PreferenceMode { return d.preferences }

// Preference returns row i of preference data. For such a row, [Dataset.Row] gives the
// two answers end to end, and [Dataset.Size] and [Stats] count both.
func (d *Dataset) Preference(i int) (Preference, error) {
	if !d.preferences.isPreferences() {
		return Preference{}, errors.New("dataset: the rows were not read as preferences")
	}
	row, err := d.Row(i)
	if err != nil {
		return Preference{}, err
	}
	info, err := d.rows.info(i)
	if err != nil {
		return Preference{}, err
	}
	n, err := info.chosenTokens()
	if err != nil {
		return Preference{}, err
	}
	return Preference{Row{row.IDs[:n:n], row.Targets[:n:n]}, Row{row.IDs[n:], row.Targets[n:]}}, nil
}

// chosenTokens returns how many of a row's tokens come before its rejected answer.
func (r rowInfo) chosenTokens() (int, error) {
	if r.store == nil {
		return r.tokens - r.rejected, nil
	}
	packed, err := r.store.words(r)
	for i := range len(packed) / 4 {
		if le.Uint32(packed[4*i:])&rejectedBit != 0 {
			return i, nil
		}
	}
	return r.tokens, err
}

func packPreference(p Preference) packedRow {
	packed := packRow(Row{slices.Concat(p.Chosen.IDs, p.Rejected.IDs), slices.Concat(p.Chosen.Targets, p.Rejected.Targets)})
	if first := packed.words[4*len(p.Chosen.IDs):]; len(first) > 0 {
		le.PutUint32(first, le.Uint32(first)|rejectedBit)
	}
	return packed
}

// A preferenceError refuses a row because it needs another [PreferenceMode].
type preferenceError struct {
	error
	mode PreferenceMode
}

// encodeDetecting calls encode, and with [DetectPreferences] does so again in the mode that a
// row turns out to need. The options keep that mode for the other sources.
func encodeDetecting(e *encoder, encode func(*encoder) (*store, error)) (*store, error) {
	s, err := encode(e)
	var refusal preferenceError
	if e.options.Preferences != DetectPreferences || !errors.As(err, &refusal) {
		return s, err
	}
	e.options.Preferences = refusal.mode
	e, err = newEncoder(e.tok, e.options)
	if err != nil {
		return nil, err
	}
	return encode(e)
}

// settlePreferences encodes again the sources that were read before a later one turned out to hold preferences.
func settlePreferences(earlier []*loaded, tok *tokenizer.Tokenizer, o *Options) error {
	e, err := newEncoder(tok, o)
	if err != nil {
		return err
	}
	for _, source := range earlier {
		if source.encodeAgain == nil {
			return fmt.Errorf("%s comes before preference data, so give --method", source.name)
		}
		if err := source.replaceRows(e); err != nil {
			return err
		}
	}
	return nil
}
