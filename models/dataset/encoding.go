package dataset

import (
	"bufio"
	"io"
	"regexp"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"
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
