// Package checkpoint stores the state of a training run.
//
// A checkpoint is one file, little-endian:
//
//	8 bytes  "HEDDLECK"
//	u32      the format version
//	u64      n
//	n bytes  the [State], in MessagePack
//	...      the bytes of each of the State's tensors
//	u32      the CRC-32C of all that comes before
//
// Every version of the format keeps the first two fields and the last, so that a reader
// can tell a newer checkpoint from a damaged one. A reader must read all earlier versions.
//
// Version 1 has the optimiser's state with the weights, and version 2 need not. A file gets
// the earliest version that describes it, so that earlier releases read what they can.
package checkpoint

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/tinylib/msgp/msgp"
	"golang.org/x/sync/errgroup"

	"github.com/heddle-ml/heddle/internal/atomicfile"
)

const (
	magic   = "HEDDLECK"
	version = 2 // the latest

	headerBytes   = int64(len(magic) + 4 + 8)
	checksumBytes = crc32.Size
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	// ErrDamaged is the error of a file that is not a whole checkpoint.
	ErrDamaged = errors.New("the checkpoint is damaged")
)

func (s *State) formatVersion() uint32 {
	isOptimizerState := func(t Tensor) bool { return t.DType == "" }
	if len(s.Tensors) > 0 && !slices.ContainsFunc(s.Tensors, isOptimizerState) {
		return 2
	}
	return 1
}

// chunkBytes is how much of the tensors is read at a time.
const chunkBytes = 8 << 20

// Write writes s, and the bytes that tensors has for each of its tensors. It holds two chunks
// of those in memory, and reads one while the other is being written.
func Write(w io.Writer, s *State, tensors ...io.ReaderAt) error {
	state, err := s.MarshalMsg(nil)
	if err != nil {
		return err
	}
	head := binary.LittleEndian.AppendUint32([]byte(magic), s.formatVersion())
	head = binary.LittleEndian.AppendUint64(head, uint64(len(state)))
	sum := crc32.New(castagnoli)
	head = append(head, state...)
	parts, left := []io.Reader{bytes.NewReader(head)}, int64(len(head))
	for i, t := range s.Tensors {
		parts, left = append(parts, io.NewSectionReader(tensors[i], 0, t.Bytes)), left+t.Bytes
	}
	all, size := io.MultiReader(parts...), min(left, chunkBytes)
	next, previous := make([]byte, size), make([]byte, size)
	var writing errgroup.Group
	for ; left > 0; left -= size {
		chunk := next[:min(size, left)]
		_, err := io.ReadFull(all, chunk)
		sum.Write(chunk)
		if err := errors.Join(err, writing.Wait()); err != nil {
			return err
		}
		writing.Go(func() error { return atomicfile.Bytes(chunk)(w) })
		next, previous = previous, next
	}
	if err := writing.Wait(); err != nil {
		return err
	}
	return binary.Write(w, binary.LittleEndian, sum.Sum32())
}

// Read checks a checkpoint of the given size from end to end, and returns its
// state and where in r each of its tensors lies.
func Read(r io.ReaderAt, size int64) (*State, []*io.SectionReader, error) {
	end := size - checksumBytes
	if end < headerBytes {
		return nil, nil, fmt.Errorf("%w: it has only %d bytes", ErrDamaged, size)
	}
	if err := verify(r, end); err != nil {
		return nil, nil, err
	}
	s, at, err := readState(io.NewSectionReader(r, 0, end))
	if err != nil {
		return nil, nil, err
	}
	var tensors []*io.SectionReader
	for _, t := range s.Tensors {
		if t.Bytes < 0 || t.Bytes > end-at {
			return nil, nil, fmt.Errorf("%w: tensor %q runs past the end of the file", ErrDamaged, t.Name)
		}
		tensors = append(tensors, io.NewSectionReader(r, at, t.Bytes))
		at += t.Bytes
	}
	if at != end {
		return nil, nil, fmt.Errorf("%w: %d bytes belong to no tensor", ErrDamaged, end-at)
	}
	return s, tensors, nil
}

// verify compares the bytes before end with the checksum that follows them.
func verify(r io.ReaderAt, end int64) error {
	file := io.NewSectionReader(r, 0, end+checksumBytes)
	sum := crc32.New(castagnoli)
	if _, err := io.CopyBuffer(sum, io.LimitReader(file, end), make([]byte, min(end, chunkBytes))); err != nil {
		return err
	}
	var stored uint32
	if err := binary.Read(file, binary.LittleEndian, &stored); err != nil {
		return err
	}
	if stored != sum.Sum32() {
		return fmt.Errorf("%w: its checksum does not match", ErrDamaged)
	}
	return nil
}

// readState returns the state and the offset at which it ends.
func readState(r *io.SectionReader) (*State, int64, error) {
	var head struct {
		Magic   [len(magic)]byte
		Version uint32
		Length  uint64
	}
	if err := binary.Read(r, binary.LittleEndian, &head); err != nil {
		return nil, 0, err
	}
	switch {
	case string(head.Magic[:]) != magic:
		return nil, 0, fmt.Errorf("%w: it does not start with %s", ErrDamaged, magic)
	case head.Version > version:
		return nil, 0, fmt.Errorf("the checkpoint has format version %d, and this heddle reads up to version %d; resume with a newer heddle",
			head.Version, version)
	case head.Length > uint64(r.Size()-headerBytes):
		return nil, 0, fmt.Errorf("%w: its state runs past the end of the file", ErrDamaged)
	}
	raw := make([]byte, head.Length)
	if _, err := io.ReadFull(r, raw); err != nil {
		return nil, 0, err
	}
	// Unmarshalling allocates what an array's header claims; Skip first checks
	// that the elements are there.
	s := new(State)
	_, err := msgp.Skip(raw)
	if err == nil {
		_, err = s.UnmarshalMsg(raw)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return s, headerBytes + int64(len(raw)), nil
}

// IsCheckpoint reports whether a regular file starts as a checkpoint does, whole or not.
func IsCheckpoint(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	start, err := io.ReadAll(io.LimitReader(f, int64(len(magic))))
	return err == nil && strings.HasPrefix(magic, string(start))
}
