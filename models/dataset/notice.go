package dataset

import (
	"fmt"
	"slices"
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

// noteCounts counts the rows that each note applies to, so that a million similar rows give one notice.
type noteCounts []noteCount // in the order first seen

type noteCount struct {
	note  string
	first place
	rows  int
}

// maxNotes limits the number of distinct notes. Some quote the data, so there could be one for every row.
const maxNotes = 100

func (t *noteCounts) add(note string, at place) {
	if i := slices.IndexFunc(*t, func(c noteCount) bool { return c.note == note }); i >= 0 {
		(*t)[i].rows++
	} else if len(*t) < maxNotes {
		*t = append(*t, noteCount{note, at, 1})
	}
}

func (t *noteCounts) notices() (notices []string) {
	for _, c := range *t {
		if c.rows == 1 {
			notices = append(notices, fmt.Sprintf("1 row %s (%v)", c.note, c.first))
		} else {
			notices = append(notices, fmt.Sprintf("%d rows %s (first: %v)", c.rows, c.note, c.first))
		}
	}
	return notices
}

// printableError escapes the control characters in a message, which may quote a file's name or its bytes.
type printableError struct{ error }

func (e printableError) Error() string { return printable.Line(e.error.Error()) }
func (e printableError) Unwrap() error { return e.error }

// quoteFew quotes the first few of names.
func quoteFew(names []string) string {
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

// appendNew appends the items that list does not hold yet, up to a length of maxNotes.
func appendNew(list []string, items ...string) []string {
	for _, item := range items {
		if len(list) < maxNotes && !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// noteDamage notes the signs of a text that was damaged before it got here.
func noteDamage(text string, out *encoded) {
	if strings.Contains(text, "\ufffd") {
		out.note("with U+FFFD, the mark of a character lost to a wrong encoding")
	}
	if strings.IndexByte(text, 0) >= 0 || strings.IndexByte(text, '\x1b') >= 0 {
		out.note("with a NUL or an escape character, which a wrong encoding or a terminal's colours leave")
	}
}

// noteSuspectText notes what looks wrong in a row's text, of which completion is learned.
func noteSuspectText(text, completion string, out *encoded) {
	noteDamage(text, out)
	if isBlank(completion) {
		out.note("with an empty text or completion")
	}
}
