package jit

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/exp/mmap"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/internal/scratch"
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

// inFile returns a buffer that reads the Var's own data if that needs no computing, and otherwise
// a memory-mapped file, which it writes unless dir has it already.
func (d *Device) inFile(ctx context.Context, value *firstValue, dir, name string) (*buffer, error) {
	size := value.init.Bytes()
	if isUpload(value.init) {
		// The section hides any Close method, since the data belongs to the caller.
		return d.hostBuffer(backend.Block{File: io.NewSectionReader(value.init.Def().Data, 0, int64(size)), Size: size}), nil
	}
	if path := cachedFile(dir, name, size); path != "" {
		mapping, err := mmap.Open(path)
		if err != nil {
			return nil, err
		}
		return d.hostBuffer(backend.Block{File: mapping, Size: size}), nil
	}
	data, err := value.open(ctx)
	if err != nil {
		return nil, err
	}
	mapping, err := writeAndMap(dir, name, io.NewSectionReader(data, 0, int64(size)))
	if err != nil {
		return nil, fmt.Errorf("keeping it on disk, since it does not fit in memory: %w", err)
	}
	return d.hostBuffer(backend.Block{File: mapping, Size: size}), nil
}

// A newMapping is that of a file which this process has written.
type newMapping struct {
	*mmap.ReaderAt
	file scratch.File
}

// Close deletes the file if it is temporary. Windows allows that only once it is unmapped.
func (m newMapping) Close() error {
	defer m.file.Unlink()
	return m.ReaderAt.Close()
}

// writeAndMap writes data to a file that only the user can read. The file gets its name in dir once
// it is whole and on the disk. It stays temporary if dir is "" or cannot be written.
func writeAndMap(dir, name string, data *io.SectionReader) (newMapping, error) {
	file, err := scratch.Named(dir)
	if err != nil {
		return newMapping{}, err
	}
	defer file.Unlink()
	const chunk = 16 << 20 // each is a copy from the device
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, data, make([]byte, chunk))
	if err == nil && dir != "" {
		err = file.Sync()
	}
	if err := errors.Join(err, file.File.Close()); err != nil {
		return newMapping{}, err
	}
	// Another rank may have written the file meanwhile. Sharing that spares the disk and the system's cache a copy.
	path := filepath.Join(dir, name)
	if dir == "" || cachedFile(dir, name, int(data.Size())) == "" && os.Rename(file.Name(), path) != nil {
		path = file.Name()
	}
	mapping, err := mmap.Open(path)
	return newMapping{mapping, file}, err
}

// fileName returns the name under which v's value is cached. It covers the graph that computes
// the value and the device that does, since the order of a sum can change a quantised weight.
func (d *Device) fileName(v *ir.Var, init *ir.Node) (string, error) {
	g, _, err := ir.Capture([]*ir.Node{init})
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", v.Name(), d.model, g.Key()))
	return hex.EncodeToString(sum[:16]), nil
}

// cachedFile returns the path of the file in dir if it has that size, and otherwise "".
func cachedFile(dir, name string, size int) string {
	path := filepath.Join(dir, name)
	if info, err := os.Stat(path); dir == "" || err != nil || info.Size() != int64(size) {
		return ""
	}
	return path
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
