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

// compute runs the graph of roots and settles its nodes.
func (d *Device) compute(ctx context.Context, roots []*ir.Node) error {
	g, nodes, err := ir.Capture(roots)
	if err != nil {
		return err
	}
	if len(g.Outputs) == 0 && len(g.Updates) == 0 { // only leaves and Vars
		c := call{device: d}
		return c.bind(ctx, nodes.Params)
	}
	e, err := d.compileCached(g)
	if err != nil {
		return err
	}
	c := call{device: d}
	outputs, err := c.run(ctx, e, nodes.Params)
	if err != nil {
		return err
	}
	for i, n := range nodes.Outputs {
		n.Settle(outputs[i])
	}
	for _, n := range nodes.Assigns {
		n.Def().Var.Advance(n)
	}
	return nil
}

// A call gathers the arguments of one run.
type call struct {
	device *Device
	// initial is set for a Var's initialiser, whose host data is not kept on the
	// device and whose output is no tensor's.
	initial bool

	args    []backend.Arg
	buffers []*buffer // for each of args; nil for host memory
	scratch []*buffer // freed when the run is queued
	loaded  bool      // whether a Var was initialised
}

// run queues e and returns its outputs.
func (c *call) run(ctx context.Context, e *executable, params []*ir.Node) ([]*buffer, error) {
	d := c.device
	defer func() {
		for _, b := range c.scratch {
			b.Free()
		}
		d.doChores()
	}()
	// A kernel that the driver rejects should not cost the time to load a model.
	if err := e.Load(ctx); err != nil {
		return nil, err
	}
	if err := c.bind(ctx, params); err != nil {
		return nil, err
	}
	kept := len(c.scratch)
	for _, out := range e.plan.Buffers[e.plan.Params:][:e.plan.Outputs] {
		b, err := c.alloc(out.Bytes())
		if err != nil {
			return nil, err
		}
		c.add(b)
		c.scratch = append(c.scratch, b) // until the run has succeeded
	}
	if err := d.withMemory(func() error { return c.enqueue(ctx, e) }); err != nil {
		return nil, err
	}
	c.scratch = c.scratch[:kept]
	return c.buffers[e.plan.Params:], nil
}

func (c *call) enqueue(ctx context.Context, e *executable) error {
	d := c.device
	if err := c.checkUsable(); err != nil {
		return err
	}
	for _, p := range e.updated {
		c.buffers[p].mu.Lock()
		defer c.buffers[p].mu.Unlock()
	}
	await, err := e.Run(ctx, c.args)
	runtime.KeepAlive(c.buffers)
	if err != nil {
		return err
	}
	r := d.queue.add(await)
	for _, p := range e.updated {
		c.buffers[p].writer, c.buffers[p].output = r, -1
	}
	for i, b := range c.buffers[e.plan.Params:] {
		b.writer, b.output = r, i
	}
	return nil
}

// checkUsable finds a buffer that another goroutine freed after it was bound.
// Making room for a later argument may have given its memory away.
func (c *call) checkUsable() error {
	for _, b := range c.buffers {
		if b == nil {
			continue
		}
		if err := b.usableOn(c.device); err != nil {
			return fmt.Errorf("an operand of the run: %w", err)
		}
	}
	return nil
}

func (c *call) alloc(n int) (*buffer, error) {
	if c.initial {
		return c.device.newBuffer(n)
	}
	return c.device.newTensorBuffer(n)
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
	if c.loaded && !c.initial { // what the initialisers needed is of no more use
		return c.device.backend.Trim()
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
		if b, err = c.upload(ctx, data, n.Bytes()); err != nil {
			return err
		}
		if c.initial {
			c.scratch = append(c.scratch, b)
		} else {
			n.Settle(b)
		}
	}
	c.add(b)
	return nil
}

// upload returns a new buffer with the first n bytes of data.
func (c *call) upload(ctx context.Context, data io.ReaderAt, n int) (*buffer, error) {
	b, err := c.alloc(n)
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
		b, err := c.device.initialise(ctx, init)
		if err != nil {
			return err
		}
		if v.OnHost.Load() && b.memory.block.Size > 0 {
			if b.memory.block, err = c.device.backend.MoveToHost(b.memory.block); err != nil {
				b.Free()
				return err
			}
		}
		if !v.Bind(b) { // another device was faster, or it was freed
			b.Free()
		}
		storage, _ = v.Storage()
	}
	b, ok := storage.(*buffer)
	if !ok {
		return errFreed
	}
	if err := b.usableOn(c.device); err != nil {
		return err
	}
	c.add(b)
	return nil
}

// initialise returns a new buffer with the value of init, and leaves that node
// as it is, since other Vars may start from it too.
func (d *Device) initialise(ctx context.Context, init *ir.Node) (*buffer, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c := call{device: d, initial: true}
	if onHost(init) {
		return c.upload(ctx, init.Def().Data, init.Bytes())
	}
	e, params, err := d.initialiser(init)
	if err != nil {
		return nil, err
	}
	outputs, err := c.run(ctx, e, params)
	if err != nil {
		return nil, err
	}
	return outputs[0], nil
}

// initialiser returns what computes a copy of init, and its parameters.
func (d *Device) initialiser(init *ir.Node) (*executable, []*ir.Node, error) {
	// Behind a marker, even a leaf or a Var is an output, and so gets copied.
	marked := ir.New(init.DType(), init.Shape(), ir.Def{Op: ir.OpStopGradient, In: []*ir.Node{init}})
	g, nodes, err := ir.Capture([]*ir.Node{marked})
	if err != nil {
		return nil, nil, err
	}
	if len(g.Updates) > 0 {
		return nil, nil, errors.New("its initial value depends on an update that has not been run")
	}
	e, err := d.compileCached(g)
	return e, nodes.Params, err
}

// onHost reports whether n holds a value that only needs uploading.
func onHost(n *ir.Node) bool {
	data := n.Def().Data
	_, resident := data.(*buffer)
	return data != nil && !resident
}
