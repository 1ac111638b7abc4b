package dataset

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// lineReader reads lines within the limit on a row.
type lineReader struct {
	*bufio.Reader
	place // of the line last read
}

// next returns a line without its break, or io.EOF.
func (r *lineReader) next() (string, error) {
	r.line++
	skipPrefix(r.Reader, byteOrderMark) // where files were joined
	line, err := r.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		line = bytes.Clone(line)
		for errors.Is(err, bufio.ErrBufferFull) && len(line) <= maxRow {
			var more []byte
			more, err = r.ReadSlice('\n')
			line = append(line, more...)
		}
	}
	if errors.Is(err, io.EOF) {
		if line, err = bytes.TrimSuffix(line, []byte("\x1a")), nil; len(line) == 0 { // DOS ends files with Ctrl-Z
			return "", io.EOF
		}
	}
	switch line = bytes.TrimRight(line, "\r\n"); {
	case len(line) > maxRow:
		return "", r.errorf("%w", errLongRow)
	case err != nil:
		return "", r.errorf("%w", err)
	case !utf8.Valid(line):
		return "", r.errorf("the text is not UTF-8; save it as UTF-8")
	}
	return string(line), nil
}

// readLines reads each line that is not blank as a text.
func readLines(name string, r *bufio.Reader, ls layouts, out sink) error {
	column := "text"
	if ls[0].kind == textRow {
		column = ls[0].columns[0]
	}
	for lines := (lineReader{r, place{file: name}}); ; {
		line, err := lines.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && strings.TrimSpace(line) != "" {
			err = out.record(record{place: lines.place, fields: pyjson.NewObject(column, line), bytes: len(line)})
		}
		if err != nil {
			return err
		}
	}
}
