package dataset

import (
	"bufio"
	"fmt"
	"io"
)

// A store that was read with [Options.Prompts] has a section of records after its index:
//
//	texts  the JSON of each row's columns, which is empty for a row without a prompt
//	ends   a u64 of 0, and then for each row the bytes of the texts through its own

// recordWriter collects that section in a temporary file.
type recordWriter struct {
	file  io.ReadWriteSeeker
	texts *bufio.Writer
	ends  []byte
	size  int64 // of the texts
}

func newRecordWriter(file io.ReadWriteSeeker) *recordWriter {
	return &recordWriter{file: file, texts: bufio.NewWriter(file), ends: make([]byte, 8)}
}

// add gives a record to the last of its rows. A nil writer keeps nothing.
func (w *recordWriter) add(record string, rows int) {
	for i := 0; w != nil && i < rows; i++ {
		if i == rows-1 {
			_, _ = w.texts.WriteString(record) // Flush reports the error
			w.size += int64(len(record))
		}
		w.ends = le.AppendUint64(w.ends, uint64(w.size))
	}
}

// appendTo writes the section, and returns its size.
func (w *recordWriter) appendTo(store io.Writer) (int64, error) {
	if w == nil {
		return 0, nil
	}
	_, _ = w.texts.Write(w.ends) // Flush reports the error
	if err := w.texts.Flush(); err != nil {
		return 0, err
	}
	if _, err := w.file.Seek(0, io.SeekStart); err != nil {
		return 0, err
	}
	return io.Copy(store, w.file)
}

// record returns the JSON of row i's columns.
func (s *store) record(i int) ([]byte, error) {
	texts := 4*s.Stats.Tokens + entrySize*int64(s.Stats.Rows)
	size := s.RecordBytes - 8*int64(s.Stats.Rows+1)
	var bounds [16]byte
	if _, err := s.file.ReadAt(bounds[:], texts+size+8*int64(i)); err != nil {
		return nil, fmt.Errorf("reading tokenised rows: %w", err)
	}
	start, end := int64(le.Uint64(bounds[:])), int64(le.Uint64(bounds[8:]))
	if start < 0 || end < start || end > size {
		return nil, errDamaged
	}
	text := make([]byte, end-start)
	if _, err := s.file.ReadAt(text, texts+start); err != nil {
		return nil, fmt.Errorf("reading tokenised rows: %w", err)
	}
	return text, nil
}
