package jit

import (
	"errors"
	"io"
	"runtime"
	"weak"

	"github.com/heddle-ml/heddle/jit/internal/backend"
)

// A heap tracks a device's buffers. The garbage collector does not see device memory, so the
// heap starts a collection when many bytes may have become garbage.
type heap struct {
	live  map[*allocation]struct{}
	bytes int // in the live buffers
	kept  int // bytes that were live after the last collection
}

// minGarbage is the least growth of the heap that starts a collection.
const minGarbage = 256 << 20

// newBuffer allocates n bytes. The caller sets the writer.
func (d *Device) newBuffer(n int) (*buffer, error) {
	b := &buffer{device: d, memory: &allocation{}, output: -1}
	if n > 0 {
		err := d.retryOnOOM(func() (err error) {
			b.memory.block, err = d.backend.Alloc(n)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	d.heap.bytes += n
	return d.track(b), nil
}

// hostBuffer returns a buffer that owns a block in pinned host memory or in a file.
func (d *Device) hostBuffer(block backend.Block) *buffer {
	b := &buffer{device: d, memory: &allocation{block: block, onHost: true}, output: -1}
	b.writer = d.queue.add(backend.Done(nil))
	return d.track(b)
}

func (d *Device) track(b *buffer) *buffer {
	b.memory.owner = weak.Make(b)
	d.heap.live[b.memory] = struct{}{}
	runtime.AddCleanup(b, d.releaseLater, b.memory)
	return b
}

// collectIfDue collects garbage if the heap has grown enough. It runs before a tensor is
// allocated but not before a Var, since programs seldom drop those.
func (d *Device) collectIfDue() error {
	if h := &d.heap; h.bytes > h.kept+max(minGarbage, h.kept/16) {
		return d.collect()
	}
	return nil
}

// retryOnOOM calls f, and once more after making room if it ran out of memory.
func (d *Device) retryOnOOM(f func() error) error {
	if err := f(); !errors.Is(err, ErrOutOfMemory) {
		return err
	}
	if err := errors.Join(d.reclaim(), d.trim(backend.Keep{HostArena: true})); err != nil {
		return err
	}
	return f()
}

// collect releases the buffers that are freed or unreachable, without waiting
// for their cleanups to be scheduled.
func (d *Device) collect() (err error) {
	runtime.GC()
	d.runCleanups()
	for a := range d.heap.live {
		if a.owner.Value() == nil {
			err = errors.Join(err, d.release(a))
		}
	}
	d.heap.kept = d.heap.bytes
	return err
}

// reclaim is collect for a device that is short of memory. It drops all history first.
func (d *Device) reclaim() error {
	for len(d.history.runs) > 0 {
		d.history.dropOldest()
	}
	return d.collect()
}

func (d *Device) releaseLater(a *allocation) { d.cleanUpLater(func() error { return d.release(a) }) }

func (d *Device) release(a *allocation) error {
	if _, ok := d.heap.live[a]; !ok {
		return nil
	}
	delete(d.heap.live, a)
	d.needsTrim = d.needsTrim || a.ofVar
	if a.borrowed {
		return nil
	}
	block := a.block
	a.block = backend.Block{}
	if !a.onHost {
		d.heap.bytes -= block.Size
	}
	if mapping, ok := block.File.(io.Closer); ok {
		return mapping.Close()
	}
	if block.Size == 0 || block.File != nil {
		return nil
	}
	return d.backend.Free(block)
}

func (d *Device) freeAll() (err error) {
	for a := range d.heap.live {
		if b := a.owner.Value(); b != nil {
			b.invalidate(errClosed)
		}
		err = errors.Join(err, d.release(a))
	}
	return err
}
