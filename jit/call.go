package jit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/backend"
)

// A call gathers the arguments of one run.
type call struct {
	device *Device
	// initial is set for a Var's initialiser, whose host data is not kept on the
	// device and whose output is no tensor's.
	initial bool
	// claimed is set for the initialiser of a Var whose memory a reservation has counted already.
	claimed bool
	// output, if not nil, is the memory for an initialiser's one output.
	output *buffer
	// advance gives the updated Vars their next versions. It is called before their
	// memory can be read again, so that no old version shows a new value.
	advance func()
	// indexed lists the graph's gathers and scatters.
	indexed []ir.IndexUse

	args      []backend.Arg
	buffers   []*buffer // for each of args; nil for host memory
	temporary []*buffer // freed when the run is queued
	loaded    bool      // whether a Var was initialised
}

// run queues e and returns its outputs.
func (c *call) run(ctx context.Context, e *executable, params []*ir.Node) ([]*buffer, error) {
	d := c.device
	defer func() {
		for _, b := range c.temporary {
			b.Free()
		}
		d.runCleanups()
	}()
	// A kernel that the driver rejects should fail now, and not after the model's weights have
	// been uploaded.
	if err := d.retryOnOOM(func() error { return e.Load(ctx) }); err != nil {
		return nil, err
	}
	if err := c.bind(ctx, params); err != nil {
		return nil, err
	}
	if err := c.checkStreams(e, params); err != nil {
		return nil, err
	}
	kept := len(c.temporary)
	for _, out := range e.plan.Buffers[e.plan.Params:][:e.plan.Outputs] {
		if c.output != nil {
			c.add(c.output)
			break
		}
		b, err := c.alloc(ctx, out.Bytes(), true)
		if err != nil {
			return nil, err
		}
		c.add(b)
		c.temporary = append(c.temporary, b) // until the run has succeeded
	}
	if err := d.retryOnOOM(func() error { return c.enqueue(ctx, e) }); err != nil {
		return nil, err
	}
	c.temporary = c.temporary[:kept]
	return c.buffers[e.plan.Params:], nil
}

func (c *call) enqueue(ctx context.Context, e *executable) error {
	d := c.device
	writers, err := c.checkUsable(e.reads)
	if err != nil {
		return err
	}
	for _, p := range e.updated {
		c.buffers[p].mu.Lock()
		defer c.buffers[p].mu.Unlock()
	}
	await, err := e.Run(ctx, c.args)
	runtime.KeepAlive(c.buffers)
	d.scratch.cover(e)
	if err != nil {
		return err
	}
	r := d.queue.add(nameIndexError(await, c.indexed), writers...)
	for _, p := range e.updated {
		c.buffers[p].writer, c.buffers[p].output = r, -1
	}
	if len(e.updated) > 0 {
		c.advance()
	}
	for i, b := range c.buffers[e.plan.Params:] {
		b.writer, b.output = r, i
	}
	return nil
}

// checkUsable finds a buffer that another goroutine freed after it was bound. Its memory may
// have been reused for a later argument. For the arguments that reads marks, checkUsable
// also returns the runs that wrote them and may still fail.
func (c *call) checkUsable(reads []bool) (writers []*run, err error) {
	for i, b := range c.buffers {
		if b == nil {
			continue
		}
		b.mu.Lock()
		err = b.unusable
		if i < len(reads) && reads[i] {
			writers = b.addWriter(writers)
		}
		b.mu.Unlock()
		if err != nil {
			return nil, fmt.Errorf("an operand of the run: %w", err)
		}
	}
	return writers, nil
}

// alloc returns a new buffer. A buffer that outlives the run must not take memory that is reserved.
func (c *call) alloc(ctx context.Context, n int, persistent bool) (*buffer, error) {
	d := c.device
	if !c.initial {
		if err := d.collectIfDue(); err != nil {
			return nil, err
		}
	}
	b, err := d.newBuffer(n)
	if err != nil || !persistent || c.claimed || d.reserved(ctx) {
		return b, err
	}
	if err := d.checkReservations(); err != nil {
		b.Free()
		d.needsTrim = true
		return nil, err
	}
	return b, nil
}

func (c *call) add(b *buffer) {
	c.args, c.buffers = append(c.args, backend.Arg{Block: b.memory.block}), append(c.buffers, b)
}

// bind finds an argument for each leaf and Var in params.
func (c *call) bind(ctx context.Context, params []*ir.Node) error {
	for _, n := range params {
		if def := n.Def(); def.Op == ir.OpVar {
			if err := c.bindVar(ctx, def.Var); err != nil {
				return fmt.Errorf("variable %q: %w", def.Var.Name(), err)
			}
		} else if err := c.bindLeaf(ctx, n, def.Data); err != nil {
			return fmt.Errorf("tensor %v: %w", n, err)
		}
	}
	if c.loaded && !c.initial { // the initialisers' scratch memory is no longer needed
		return c.device.trimUnused()
	}
	return nil
}

var errPlaceholder = errors.New("it is a placeholder, which has a value only as an input of a Program")

func (c *call) bindLeaf(ctx context.Context, n *ir.Node, data io.ReaderAt) error {
	if data == nil {
		return errPlaceholder
	}
	b, resident := data.(*buffer)
	switch {
	case resident:
		if err := b.usableOn(c.device); err != nil {
			return err
		}
	case n.Bytes() <= backend.MaxHostArg:
		host := make([]byte, n.Bytes())
		c.args, c.buffers = append(c.args, backend.Arg{Host: host}), append(c.buffers, nil)
		if len(host) == 0 {
			return nil
		}
		return backend.Fill(host, data, 0)
	default:
		var err error
		b, err = c.upload(ctx, data, n.Bytes(), !c.initial)
		if err != nil {
			return err
		}
		if c.initial {
			c.temporary = append(c.temporary, b)
		} else {
			n.Settle(b)
		}
	}
	c.add(b)
	return nil
}

// upload returns a new buffer with the first n bytes of data.
func (c *call) upload(ctx context.Context, data io.ReaderAt, n int, persistent bool) (*buffer, error) {
	b, err := c.alloc(ctx, n, persistent)
	if err != nil || n == 0 {
		return b, err
	}
	await, err := c.device.backend.Write(ctx, b.memory.block, data)
	if err != nil {
		b.Free()
		return nil, err
	}
	b.writer = c.device.queue.add(await)
	return b, nil
}

func (c *call) bindVar(ctx context.Context, v *ir.Var) error {
	storage, init := v.Storage()
	if init != nil {
		c.loaded = true
		if err := c.device.initialise(ctx, v, init); err != nil {
			return err
		}
		storage, _ = v.Storage()
	}
	b, err := c.device.bufferOf(storage)
	if err == nil {
		c.add(b)
	}
	return err
}
