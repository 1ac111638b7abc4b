package dataset

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"path"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// headSize is how much of a file is looked at to tell its format.
const headSize = 256 << 10

// extension returns that of a file's name in lower case, without any .gz.
func extension(name string) string {
	return path.Ext(strings.TrimSuffix(strings.ToLower(name), ".gz"))
}

// formats holds the extensions of data files.
var formats = map[string]string{
	".jsonl": "json", ".ndjson": "json", ".json": "json", ".csv": "table", ".tsv": "table", ".parquet": "parquet", ".txt": "text",
}

// startsAsJSON matches an object with a key, alone or in a list.
var startsAsJSON = regexp.MustCompile(`^\s*(\[\s*)?\{\s*"[^"\n]*"\s*:`)

// foreign holds the formats that are not read, by their first bytes.
var foreign = map[string]string{
	"PK\x03\x04":       "a zip archive or a spreadsheet; unpack it, or save it as CSV",
	"\xd0\xcf\x11\xe0": "an old Office document; save it as CSV",
	"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or use gzip",
	"\xfd7zXZ":         "compressed with xz; unpack it, or use gzip",
	"BZh91AY":          "compressed with bzip2; unpack it, or use gzip",
	"ARROW1":           "an Arrow file; save it as Parquet",
	"\xff\xff\xff\xff": "an Arrow stream; save it as Parquet",
	"%PDF-":            "a PDF; extract its text",
	"PAR1":             "Parquet inside gzip; unpack it",
	"version https://git-lfs.github.com/spec/": "a Git LFS pointer; run git lfs pull",
}

// readFile finds the rows of one file. Its contents decide the format before its name does.
func readFile(name string, file *io.SectionReader, ls layouts, out sink) error {
	at := place{file: name}
	r := bufio.NewReaderSize(file, headSize)
	if head, _ := r.Peek(4); string(head) == "PAR1" {
		return readParquet(name, file, out)
	} else if bytes.HasPrefix(head, []byte("\x1f\x8b")) {
		unzipped, err := gzip.NewReader(r)
		if err != nil {
			return at.errorf("%w", err)
		}
		r = bufio.NewReaderSize(cutReader{unzipped}, headSize)
	}
	head, _ := r.Peek(headSize) // a fault will come again
	for magic, what := range foreign {
		if bytes.HasPrefix(head, []byte(magic)) {
			return at.errorf("this is %s", what)
		}
	}
	r = decodeText(r)
	head, _ = r.Peek(headSize)

	ext := extension(name)
	header := findHeader(head, ext, ls)
	switch format := formats[ext]; {
	case format == "json" || startsAsJSON.Match(head):
		return readJSON(name, r, out)
	case format == "table" || header.fits && header.line == 1 && (len(header.names) > 1 || format == ""):
		return readTable(name, r, header, ls, out) // Excel saves "Unicode text" as .txt, and a pipe has no name
	case bytes.IndexByte(head, 0) >= 0 || format == "parquet" && len(head) > 0:
		return at.errorf("this is not JSON, CSV, TSV, Parquet or text")
	case format != "text":
		out.notice("%s is read as plain text, one row for each line", name)
	}
	return readLines(name, r, ls, out)
}

// cutReader explains a gzip stream that ends early.
type cutReader struct{ io.Reader }

func (r cutReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the gzip data is cut short")
	}
	return n, err
}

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
	if head, _ := r.Peek(headSize); bytes.IndexByte(head, '\r') >= 0 && bytes.IndexByte(head, '\n') < 0 {
		r = bufio.NewReaderSize(macReader{r}, headSize)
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

// macReader reads a file whose lines end in \r alone.
type macReader struct{ io.Reader }

func (r macReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	for i, b := range p[:n] {
		if b == '\r' {
			p[i] = '\n'
		}
	}
	return n, err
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
