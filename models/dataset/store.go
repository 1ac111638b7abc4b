package dataset

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"sync"
)

// A store is a file of tokenised rows, little-endian:
//
//	tokens   a u32 for each: its id, with the top bit set if it is a target, and the next
//	         if it is the first of a rejected answer
//	index    for each row: the u64 count of tokens before it, u32 tokens, and u32 targets,
//	         with the top bit set if the row is of the same chat as the one before
//	records  only with Options.Prompts; see records.go
//	summary  JSON
//	trailer  the u32 size of the summary, and the u32 CRC-32C of all before it
const (
	storeVersion = 7 // raise it when the same input would give different bytes
	targetBit    = 1 << 31
	rejectedBit  = 1 << 30
	sameChatBit  = 1 << 31
	entrySize    = 16
	trailerSize  = 8
	maxSummary   = 1 << 20
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errDamaged = errors.New("the file of tokenised rows is damaged")
)

type summary struct {
	Stats       Stats
	Fingerprint string
	Notices     []string // repeated whenever the store is used
	Changes     []string
	Kinds       kindCounts
	RecordBytes int64
}

// storeWriter appends rows to a file. It writes the index to a second file, and appends that at the end.
type storeWriter struct {
	summary
	tokens, index *bufio.Writer
	indexFile     io.ReadSeeker
	checksum      hash.Hash32
	content       hash.Hash
	records       *recordWriter // or nil
	onlyPrompts   bool          // the records decide what is learned, so they count in the fingerprint
}

func newStoreWriter(file io.Writer, indexFile io.ReadWriteSeeker) *storeWriter {
	w := &storeWriter{index: bufio.NewWriter(indexFile), indexFile: indexFile, checksum: crc32.New(castagnoli), content: sha256.New()}
	w.tokens = bufio.NewWriterSize(io.MultiWriter(file, w.checksum, w.content), 1<<18)
	return w
}

// packedRow is a row as it is stored.
type packedRow struct {
	words   []byte
	targets int
}

func packRow(row Row) packedRow {
	p := packedRow{words: make([]byte, 0, 4*len(row.IDs))}
	for i, id := range row.IDs {
		word := uint32(id)
		if row.Targets[i] {
			word |= targetBit
			p.targets++
		}
		p.words = le.AppendUint32(p.words, word)
	}
	return p
}

// add appends the rows of one record, and adds its counts to the summary.
func (w *storeWriter) add(record encoded) error {
	w.Stats.Split += record.split
	w.Stats.Cut += record.cut
	w.Stats.Dropped += record.dropped
	w.Stats.LostTargets += int64(record.lost)
	w.Kinds.add(record.kinds)
	w.Changes = appendNew(w.Changes, record.changes...)
	w.records.add(record.record, len(record.rows))
	for i, row := range record.rows {
		tokens, targets := len(row.words)/4, uint32(row.targets)
		if record.chat && i > 0 {
			targets |= sameChatBit
		}
		entry := le.AppendUint64(w.index.AvailableBuffer(), uint64(w.Stats.Tokens))
		_, indexErr := w.index.Write(le.AppendUint32(le.AppendUint32(entry, uint32(tokens)), targets))
		_, err := w.tokens.Write(row.words)
		if err := errors.Join(err, indexErr); err != nil {
			return err
		}
		w.Stats.add(tokens, row.targets)
	}
	return nil
}

func (w *storeWriter) finish() error {
	if err := w.index.Flush(); err != nil {
		return err
	}
	if _, err := w.indexFile.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if _, err := io.Copy(w.tokens, w.indexFile); err != nil {
		return err
	}
	if err := w.tokens.Flush(); err != nil {
		return err
	}
	w.Fingerprint = hex.EncodeToString(w.content.Sum(nil))
	size, err := w.records.appendTo(w.tokens)
	if err := errors.Join(err, w.tokens.Flush()); err != nil {
		return err
	}
	w.RecordBytes = size
	if w.onlyPrompts {
		w.Fingerprint = hex.EncodeToString(w.content.Sum(nil))
	}
	data, err := json.Marshal(w.summary)
	if err != nil {
		return err
	}
	data = le.AppendUint32(data, uint32(len(data)))
	_, err = w.tokens.Write(le.AppendUint32(data, crc32.Update(w.checksum.Sum32(), castagnoli, data)))
	return errors.Join(err, w.tokens.Flush())
}

// store reads the file that a storeWriter wrote.
type store struct {
	summary
	file          io.ReaderAt
	close         func() error
	promptEncoder *encoder // words the prompts; nil without Options.Prompts

	mu        sync.Mutex
	page      []byte // the part of the index last read, so that a scan of sizes makes few reads
	pageStart int
}

// openStore verifies the checksum of the whole file, which costs far less than tokenising.
func openStore(file io.ReaderAt, size int64, closeFile func() error) (*store, error) {
	var trailer [trailerSize]byte
	if _, err := file.ReadAt(trailer[:], size-trailerSize); err != nil {
		return nil, errDamaged
	}
	checksum, summarySize := crc32.New(castagnoli), int64(le.Uint32(trailer[:]))
	if _, err := io.Copy(checksum, io.NewSectionReader(file, 0, size-4)); err != nil {
		return nil, err
	}
	s, body := &store{file: file, close: sync.OnceValue(closeFile)}, size-trailerSize-summarySize
	if checksum.Sum32() != le.Uint32(trailer[4:]) || body < 0 || summarySize > maxSummary ||
		json.NewDecoder(io.NewSectionReader(file, body, summarySize)).Decode(&s.summary) != nil {
		return nil, errDamaged
	}
	if rows, tokens := int64(s.Stats.Rows), s.Stats.Tokens; rows < 1 || rows > tokens || tokens > body || s.RecordBytes < 0 || 4*tokens+entrySize*rows+s.RecordBytes != body {
		return nil, errDamaged
	}
	return s, nil
}

func (s *store) dataset() *Dataset {
	return &Dataset{rows: s, stats: s.Stats, fingerprint: s.Fingerprint}
}

func (s *store) info(i int) (rowInfo, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	const pageEntries = 256
	if start := i - i%pageEntries; s.page == nil || start != s.pageStart {
		page := make([]byte, entrySize*min(pageEntries, s.Stats.Rows-start))
		if _, err := s.file.ReadAt(page, 4*s.Stats.Tokens+entrySize*int64(start)); err != nil {
			return rowInfo{}, fmt.Errorf("reading tokenised rows: %w", err)
		}
		s.page, s.pageStart = page, start
	}
	entry := s.page[entrySize*(i-s.pageStart):]
	targets := le.Uint32(entry[12:])
	e := rowInfo{
		offset: int64(le.Uint64(entry)), tokens: int(le.Uint32(entry[8:])), targets: int(targets &^ sameChatBit), sameChat: targets&sameChatBit != 0,
		store: s, index: i,
	}
	if e.offset < 0 || e.offset > s.Stats.Tokens-int64(e.tokens) {
		return rowInfo{}, errDamaged
	}
	return e, nil
}

func (s *store) row(i int) (Row, error) {
	e, err := s.info(i)
	if err != nil {
		return Row{}, err
	}
	packed, err := s.words(e)
	return unpackRow(packed), err
}

func (s *store) words(e rowInfo) ([]byte, error) {
	packed := make([]byte, 4*e.tokens)
	if _, err := s.file.ReadAt(packed, 4*e.offset); err != nil {
		return nil, fmt.Errorf("reading tokenised rows: %w", err)
	}
	return packed, nil
}

func unpackRow(packed []byte) Row {
	n := len(packed) / 4
	row := Row{make([]int32, n), make([]bool, n)}
	for j := range n {
		word := le.Uint32(packed[4*j:])
		row.IDs[j], row.Targets[j] = int32(word&^(targetBit|rejectedBit)), word&targetBit != 0
	}
	return row
}

func (s *store) Close() error { return s.close() }
