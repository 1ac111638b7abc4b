// Package host implements the CPU device, with package cpu and the process's own memory. It
// runs work synchronously, so nothing stays queued.
package host

import (
	"context"
	"fmt"
	"io"
	"runtime/debug"

	"github.com/heddle-ml/heddle/internal/bytesize"
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/jit/internal/cpu"
)

type device struct {
	backend.Config
	total int // the machine's memory, or 0
	arena backend.Block
	freed int // bytes, since Go last gave memory back
	ranks backend.Ranks
}

// Open returns the CPU.
func Open(c backend.Config) backend.Device {
	total, _ := systemMemory()
	return &device{Config: c, total: total}
}

func (d *device) Info() backend.Info {
	name, path := cpu.Describe()
	total, free := systemMemory()
	return backend.Info{
		Name: name, Target: path, MMA: "fma", Int8: cpu.Int8(), Emulated: []ir.DType{ir.BF16, ir.F16}, Total: total, Free: free,
	}
}

func (d *device) Footprint(blocks []int, _ backend.Overhead) (bytes int) {
	for _, n := range blocks {
		bytes += n
	}
	return bytes
}

func (d *device) Forecast(blocks []int, _ backend.Overhead) int {
	held, _ := d.Budget.Held()
	return held - d.arena.Size + d.Footprint(blocks, backend.Overhead{})
}

func (d *device) Alloc(n int) (backend.Block, error) {
	// Go ends the process when the system refuses it memory.
	if held, _ := d.Budget.Held(); d.total > 0 && n > d.total-held {
		return backend.Block{}, fmt.Errorf("%w: %s more are needed, and %s of the machine's %s are taken",
			backend.ErrOutOfMemory, bytesize.Format(n), bytesize.Format(held), bytesize.Format(d.total))
	}
	var b backend.Block
	err := d.Budget.Take(n, func() error {
		b = backend.Block{Host: cpu.Alloc(n), Size: n}
		return nil
	})
	if d.Checked {
		for i := range b.Host {
			b.Host[i] = backend.Poison
		}
	}
	return b, err
}

func (d *device) Free(b backend.Block) error {
	d.Budget.Give(b.Size)
	d.freed += b.Size
	return nil
}

// minReturned is the least freed memory for which Trim forces a collection and returns it to
// the system. Go would keep it until its heap has doubled, or for minutes if the process is
// idle.
const minReturned = 256 << 20

func (d *device) Trim(keep backend.Keep) (err error) {
	if !keep.Workspace {
		err, d.arena = d.Free(d.arena), backend.Block{}
	}
	if d.freed >= minReturned {
		d.freed = 0
		debug.FreeOSMemory()
	}
	return err
}

func (d *device) Write(ctx context.Context, dst backend.Block, src io.ReaderAt) (backend.Await, error) {
	return backend.Done(nil), backend.FillLarge(ctx, dst.Host, src)
}

func (d *device) Read(dst []byte, src backend.Block, offset int) error {
	copy(dst, src.Host[offset:])
	return nil
}

func (d *device) Close() error { return d.Trim(backend.Keep{}) }

func (d *device) AllocHost(int) (backend.Block, bool) { return backend.Block{}, false }

func (d *device) Connect(ranks backend.Ranks) { d.ranks = ranks }

// AvailableMemory returns the bytes that the process can still get from the system,
// counting the page cache as available. It is 0 if unknown.
func AvailableMemory() int {
	_, free := systemMemory()
	return free
}
