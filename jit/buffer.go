package jit

import (
	"errors"
	"io"
	"slices"
	"sync"
	"weak"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/backend"
)

var errFreed = errors.New("it has been freed")

// A buffer holds the value of a tensor or a Var on a device. It implements
// ir.Buffer.
type buffer struct {
	device *Device
	memory *allocation
	result *ir.Result // set before any tensor has the buffer

	// mu is held while the memory is read by the host or work that writes it is
	// being queued.
	mu       sync.Mutex
	unusable error // why the memory cannot be used
	writer   *run  // the last run that wrote the memory
	output   int   // its number among that run's outputs, or -1
}

// An allocation is the memory of a buffer. It outlives the buffer, so that the device can
// free it once the garbage collector has dropped the buffer.
type allocation struct {
	block    backend.Block
	owner    weak.Pointer[buffer]
	borrowed bool // whether the block belongs to the user, who frees it
	ofVar    bool
	onHost   bool       // whether it is in pinned host memory or in a file
	stream   *ir.Stream // of a streamed Var
}

// ReadAt waits for the run that wrote b, and reports its error.
func (b *buffer) ReadAt(p []byte, offset int64) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var copies map[int][]byte
	for awaited := (*run)(nil); b.unusable == nil && awaited != b.writer; {
		awaited = b.writer
		b.mu.Unlock() // so that the next run need not wait too
		var err error
		copies, err = awaited.await()
		b.mu.Lock()
		if err != nil {
			return 0, err
		}
	}
	if b.unusable != nil {
		return 0, b.unusable
	}
	if s := b.memory.stream; s != nil && s.Ranks > 0 {
		return 0, errors.New("it is divided among the ranks")
	}
	block := b.memory.block
	if offset < 0 || offset > int64(block.Size) {
		return 0, io.EOF
	}
	n := min(len(p), block.Size-int(offset))
	if data, ok := copies[b.output]; ok {
		copy(p, data[offset:])
	} else if block.File != nil {
		if err := backend.Fill(p[:n], block.File, int(offset)); err != nil {
			return 0, err
		}
	} else if n > 0 {
		if err := b.device.backend.Read(p[:n], block, int(offset)); err != nil {
			return 0, err
		}
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// Result describes the output of a run that b holds, or is nil; see [ir.Def.Result].
func (b *buffer) Result() *ir.Result { return b.result }

// Free does not wait for another goroutine's run to release the device's lock.
func (b *buffer) Free() {
	if b.invalidate(errFreed) {
		b.device.releaseLater(b.memory)
	}
}

// invalidate makes b unusable, and reports whether it was usable before.
func (b *buffer) invalidate(why error) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.unusable != nil {
		return false
	}
	b.unusable, b.writer = why, nil
	return true
}

// bufferOf returns a Var's storage, if a run of d may use it.
func (d *Device) bufferOf(storage ir.Buffer) (*buffer, error) {
	b, ok := storage.(*buffer)
	if !ok {
		return nil, errFreed
	}
	return b, b.usableOn(d)
}

// addWriter appends b's writer to runs, unless it is among them or is known to
// have succeeded. The caller holds b.mu.
func (b *buffer) addWriter(runs []*run) []*run {
	if b.writer == nil || b.writer.succeeded.Load() || slices.Contains(runs, b.writer) {
		return runs
	}
	return append(runs, b.writer)
}

// usableOn returns an error unless a run of d may use b. The memory then stays b's until
// that run is queued, because freeing it needs the device's lock.
func (b *buffer) usableOn(d *Device) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.unusable == nil && b.device != d {
		return errors.New("it belongs to another device (" + b.device.id + "); read it and make a new tensor to move it")
	}
	return b.unusable
}
