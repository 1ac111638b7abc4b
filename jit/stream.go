package jit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/backend"
)

// This file gives memory to the Vars that are not whole on the device: those in pinned host
// memory, those in files, and shards.

// A firstValue is the initial value of a streamed Var. If it must be computed, the device does so at
// the first read, and holds it until close.
type firstValue struct {
	device   *Device
	init     *ir.Node
	computed *buffer
}

// open returns a reader of the value. It does not wait for the device.
func (f *firstValue) open(ctx context.Context) (_ io.ReaderAt, err error) {
	if isUpload(f.init) {
		return f.init.Def().Data, nil
	}
	if f.computed == nil {
		c := call{device: f.device, initial: true, claimed: true}
		f.computed, err = c.evaluate(ctx, f.init)
	}
	return f.computed, err
}

// close gives the device's memory back at once, since the driver counts what is only cached too.
func (f *firstValue) close() error {
	if f.computed == nil {
		return nil
	}
	f.computed.Free()
	f.device.runCleanups()
	return f.device.backend.Trim(backend.Keep{Workspace: true, HostArena: true})
}

// offloaded returns the buffer of an offloaded Var, or nil if no memory can be pinned. Its
// initialiser writes straight to the host, so the Var may be larger than the device.
func (d *Device) offloaded(ctx context.Context, init *ir.Node) (*buffer, error) {
	if isUpload(init) {
		return d.pinned(ctx, init.Def().Data, init.Bytes())
	}
	b := d.newPinned(init.Bytes())
	if b == nil {
		return nil, nil
	}
	c := call{device: d, initial: true, output: b}
	_, err := c.evaluate(ctx, init)
	if err != nil {
		b.Free()
		return nil, err
	}
	return b, nil
}

// streamed returns the buffer of a streamed or sharded Var.
func (d *Device) streamed(ctx context.Context, v *ir.Var, init *ir.Node, stream *ir.Stream) (b *buffer, err error) {
	value := &firstValue{device: d, init: init}
	defer func() { err = errors.Join(err, value.close()) }()
	if stream.Ranks > 0 {
		return d.shard(ctx, value, stream)
	}
	name, err := d.fileName(v, init)
	if err != nil {
		return nil, err
	}
	if stream.Pin && d.options.HostMemory {
		var data io.ReaderAt
		if cached := cachedFile(stream.Dir, name, init.Bytes()); cached != "" {
			file, err := os.Open(cached)
			if err != nil {
				return nil, err
			}
			defer file.Close()
			data = file
		} else {
			data, err = value.open(ctx) // the device computes it while the host pins
			if err != nil {
				return nil, err
			}
		}
		if b, err := d.pinned(ctx, data, init.Bytes()); b != nil || err != nil {
			return b, err
		}
	}
	return d.inFile(ctx, value, stream.Dir, name)
}

// newPinned returns a buffer of n bytes in pinned host memory, or nil if there is none.
func (d *Device) newPinned(n int) *buffer {
	if d.options.HostMemory {
		if block, ok := d.backend.AllocHost(n); ok {
			return d.hostBuffer(block)
		}
	}
	return nil
}

// pinned is newPinned with the first n bytes of data.
func (d *Device) pinned(ctx context.Context, data io.ReaderAt, n int) (*buffer, error) {
	b := d.newPinned(n)
	if b == nil {
		return nil, nil
	}
	if _, err := d.backend.Write(ctx, b.memory.block, data); err != nil { // which is done at once, since it is the host's work
		b.Free()
		return nil, err
	}
	return b, nil
}

// shard returns a buffer on the device with this rank's part of the value.
func (d *Device) shard(ctx context.Context, value *firstValue, s *ir.Stream) (*buffer, error) {
	data, err := value.open(ctx)
	if err != nil {
		return nil, err
	}
	size := ir.ShardBytes(value.init.Bytes(), s.Ranks)
	start := min(s.Rank*size, value.init.Bytes())
	part := padded{data, int64(start), int64(min(size, value.init.Bytes()-start))}
	c := call{device: d, initial: true, claimed: true}
	return c.upload(ctx, part, size, true)
}

// padded reads size bytes of data from start on, and then zeros.
type padded struct {
	data        io.ReaderAt
	start, size int64
}

func (p padded) ReadAt(b []byte, offset int64) (int, error) {
	n := min(max(p.size-offset, 0), int64(len(b)))
	clear(b[n:])
	if n == 0 {
		return len(b), nil
	}
	if err := backend.Fill(b[:n], p.data, int(p.start+offset)); err != nil {
		return 0, err
	}
	return len(b), nil
}

// checkStreams refuses a Var that a plan expects in another place than it has.
func (c *call) checkStreams(e *executable, params []*ir.Node) error {
	for i, b := range c.buffers {
		planned, actual := e.plan.Buffers[i], (*ir.Stream)(nil)
		if b != nil {
			actual = b.memory.stream
		}
		if actual == nil && planned.Ranks > 0 || actual != nil && (planned.Group == 0 || planned.Ranks != actual.Ranks) {
			return fmt.Errorf("variable %q was streamed or sharded in another way when the program was compiled; compile it again", params[i].Def().Var.Name())
		}
	}
	return nil
}
