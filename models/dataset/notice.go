package dataset

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/heddle-ml/heddle/internal/printable"
)

// place says where a row is.
type place struct {
	file string
	line int // from 1, or 0 in a format without lines
	row  int // from 1, or 0 where the line is enough
}

func (p place) String() string {
	s := p.file
	if p.line > 0 {
		s += ", line " + strconv.Itoa(p.line)
	}
	if p.row > 0 {
		s += ", row " + strconv.Itoa(p.row)
	}
	return s
}

func (p place) errorf(format string, args ...any) error {
	return fmt.Errorf("%v: %w", p, fmt.Errorf(format, args...))
}

// tally counts the rows that each note applies to, so that a million alike make one notice.
type tally struct {
	notes []string // in the order first seen
	seen  map[string]*sighting
}

type sighting struct {
	first place
	rows  int
}

// maxNotes bounds a tally, some of whose notes quote the data.
const maxNotes = 100

func (t *tally) add(note string, at place) {
	if s := t.seen[note]; s != nil {
		s.rows++
	} else if len(t.notes) < maxNotes {
		if t.seen == nil {
			t.seen = map[string]*sighting{}
		}
		t.notes, t.seen[note] = append(t.notes, note), &sighting{at, 1}
	}
}

func (t *tally) notices() (notices []string) {
	for _, note := range t.notes {
		if s := t.seen[note]; s.rows == 1 {
			notices = append(notices, fmt.Sprintf("1 row %s (%v)", note, s.first))
		} else {
			notices = append(notices, fmt.Sprintf("%d rows %s (first: %v)", s.rows, note, s.first))
		}
	}
	return notices
}

// printableError is an error whose message may quote a file's name or a library's view of its bytes.
type printableError struct{ error }

func (e printableError) Error() string { return printable.Line(e.error.Error()) }
func (e printableError) Unwrap() error { return e.error }

// sample quotes the first few of names.
func sample(names []string) string {
	const most = 8
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, fmt.Sprintf("%.60q", name))
	}
	if len(names) > most {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(names)-most))
	}
	return strings.Join(quoted, ", ")
}
