package dataset

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// decodeText returns r as UTF-8 with no byte-order mark, and with \n in every line break.
func decodeText(r *bufio.Reader) *bufio.Reader {
	peeked, _ := r.Peek(4)
	var wide encoding.Encoding
	switch head := string(peeked) + "????"; { // without a mark, the first characters are likely ASCII
	case head[:4] == "\xff\xfe\x00\x00" || head[:4] == "\x00\x00\xfe\xff":
		wide = utf32.UTF32(utf32.LittleEndian, utf32.UseBOM)
	case head[:2] == "\xff\xfe" || head[1] == 0 && head[3] == 0:
		wide = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case head[:2] == "\xfe\xff" || head[0] == 0 && head[2] == 0:
		wide = unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	}
	if wide != nil {
		r = bufio.NewReaderSize(transform.NewReader(r, wide.NewDecoder()), headSize)
	}
	for skipPrefix(r, byteOrderMark) {
	}
	if head, _ := r.Peek(headSize); startsAsMac.Match(head) {
		r = bufio.NewReaderSize(&macReader{Reader: r}, headSize)
	}
	return r
}

const byteOrderMark = "\ufeff"

func skipPrefix(r *bufio.Reader, prefix string) bool {
	head, _ := r.Peek(len(prefix))
	if string(head) != prefix {
		return false
	}
	_, err := r.Discard(len(prefix))
	return err == nil
}

// startsAsMac matches a text whose first line ends in \r alone.
var startsAsMac = regexp.MustCompile(`^[^\r\n]*\r+([^\r\n]|$)`)

// macReader turns both \r and \r\n into \n.
type macReader struct {
	io.Reader
	previous byte
}

func (r *macReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	out := p[:0]
	for _, b := range p[:n] {
		if b == '\r' {
			out = append(out, '\n')
		} else if b != '\n' || r.previous != '\r' {
			out = append(out, b)
		}
		r.previous = b
	}
	return len(out), err
}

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
