package checkpoint

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/heddle-ml/heddle/internal/atomicfile"
)

const nameFormat = "step-%d.ckpt"

// A Store is the path of a folder of checkpoints, which has one writer at a
// time. It keeps the newest two, so that one is left if the other is damaged.
type Store string

// Path returns the name of a step's checkpoint.
func (d Store) Path(step int) string { return filepath.Join(string(d), fmt.Sprintf(nameFormat, step)) }

// Steps returns the steps that have a checkpoint, in order.
func (d Store) Steps() ([]int, error) {
	entries, err := os.ReadDir(string(d))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var steps []int
	for _, e := range entries {
		var step int
		if _, err := fmt.Sscanf(e.Name(), nameFormat, &step); err == nil && e.Name() == fmt.Sprintf(nameFormat, step) {
			steps = append(steps, step)
		}
	}
	slices.Sort(steps)
	return steps, nil
}

// Stage writes a checkpoint as [Write] does, under a temporary name. The caller must call
// commit, which waits for the disk, gives the file its name, and then removes older checkpoints.
func (d Store) Stage(s *State, tensors ...io.ReaderAt) (commit func() error, err error) {
	batch, err := atomicfile.NewBatch(string(d))
	if err != nil {
		return nil, err
	}
	step := s.Step
	if err := batch.Write(filepath.Base(d.Path(step)), func(w io.Writer) error { return Write(w, s, tensors...) }); err != nil {
		batch.Discard()
		return nil, err
	}
	return func() error {
		defer batch.Discard()
		if err := batch.Commit(); err != nil {
			return err
		}
		return d.prune(step)
	}, nil
}

// Save stages a checkpoint and commits it.
func (d Store) Save(s *State, tensors ...io.ReaderAt) error {
	commit, err := d.Stage(s, tensors...)
	if err != nil {
		return err
	}
	return commit()
}

// prune keeps the checkpoint of the newest step and the one before it.
func (d Store) prune(newest int) error {
	steps, err := d.Steps()
	if err != nil {
		return err
	}
	steps = slices.DeleteFunc(steps, func(step int) bool { return !IsCheckpoint(d.Path(step)) }) // another program's
	// Later ones are left over from before a resumed run found them damaged.
	at, _ := slices.BinarySearch(steps, newest)
	for _, step := range slices.Delete(steps, max(at-1, 0), min(at+1, len(steps))) {
		if err := os.Remove(d.Path(step)); err != nil {
			return err
		}
	}
	return nil
}

// A File is an open checkpoint.
type File struct {
	*State
	io.Closer
	// Data has the bytes of each of the State's tensors.
	Data []*io.SectionReader
}

// Newest opens the newest whole checkpoint, and calls skipped for each damaged
// one that is newer. If none is whole, the error is [fs.ErrNotExist].
func (d Store) Newest(skipped func(error)) (*File, error) {
	steps, err := d.Steps()
	if err != nil {
		return nil, err
	}
	for _, step := range slices.Backward(steps) {
		f, err := Open(d.Path(step))
		if !errors.Is(err, ErrDamaged) {
			return f, err
		}
		skipped(err)
	}
	return nil, fs.ErrNotExist
}

// Open opens a checkpoint, and checks it from end to end.
func Open(path string) (*File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	file := &File{Closer: f}
	size, err := f.Seek(0, io.SeekEnd)
	if err == nil {
		file.State, file.Data, err = Read(f, size)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), f.Close())
	}
	return file, nil
}
