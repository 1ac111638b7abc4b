package jit

import (
	"bytes"
	"context"
	"errors"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

// initialise gives v a buffer with the value of init, and leaves that node as it
// is, since other Vars may start from it too.
func (d *Device) initialise(ctx context.Context, v *ir.Var, init *ir.Node) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var b *buffer
	var err error
	stream := v.Stream()
	switch {
	case init.Bytes() == 0:
		stream = nil
	case stream != nil:
		b, err = d.streamed(ctx, v, init, stream)
	case v.OnHost():
		b, err = d.offloaded(ctx, init)
	}
	if b == nil && err == nil {
		c := call{device: d, initial: true, claimed: d.claimed(v)}
		b, err = c.evaluate(ctx, init)
	}
	if err != nil {
		return err
	}
	b.memory.ofVar, b.memory.stream = true, stream
	v.SetOnHost(b.memory.onHost && b.memory.block.File == nil)
	if !v.Bind(b) { // another device initialised it first, or it was freed
		b.Free()
	}
	return nil
}

// evaluate returns a new buffer with the value of init.
func (c *call) evaluate(ctx context.Context, init *ir.Node) (*buffer, error) {
	if isUpload(init) {
		return c.upload(ctx, init.Def().Data, init.Bytes(), true)
	}
	e, nodes, err := c.device.initialiser(init)
	if err != nil {
		return nil, err
	}
	c.indexed = nodes.Indexed
	outputs, err := c.run(ctx, e, nodes.Params)
	if err != nil {
		return nil, err
	}
	return outputs[0], nil
}

// initialiser returns what computes a copy of init, and the nodes that it reads.
func (d *Device) initialiser(init *ir.Node) (*executable, *ir.Bindings, error) {
	// Behind a marker, even a leaf or a Var is an output, and so gets copied.
	marked := ir.Mark(init, ir.Def{Op: ir.OpStopGradient})
	g, nodes, err := ir.Capture([]*ir.Node{marked})
	if err != nil {
		return nil, nil, err
	}
	if len(g.Updates) > 0 {
		return nil, nil, errors.New("its initial value depends on an update that has not been run")
	}
	e, err := d.compileCached(g)
	return e, nodes, err
}

func init() { ir.Evaluate = evaluateOnCPU }

// evaluateOnCPU returns the value of a Var's initialiser. It works on copies of
// the operands, which thus stay on the device that has them, or on none.
func evaluateOnCPU(init *ir.Node) (value []byte, err error) {
	d, err := open("cpu", Options{})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	ctx := context.Background()
	var outputs []*buffer
	err = d.withLock(ctx, func() error {
		e, nodes, err := d.initialiser(init)
		if err != nil {
			return err
		}
		for i, n := range nodes.Params {
			raw, err := (*tensor.Tensor)(n).Bytes()
			if err != nil {
				return err
			}
			nodes.Params[i] = ir.New(n.DType(), n.Shape(), ir.Def{Op: ir.OpLeaf, Data: bytes.NewReader(raw)})
		}
		c := call{device: d, initial: true, indexed: nodes.Indexed}
		outputs, err = c.run(ctx, e, nodes.Params)
		return err
	})
	if err != nil {
		return nil, err
	}
	return (*tensor.Tensor)(ir.New(init.DType(), init.Shape(), ir.Def{Op: ir.OpLeaf, Data: outputs[0]})).Bytes()
}

// isUpload reports whether n holds a value that only needs uploading.
func isUpload(n *ir.Node) bool {
	data := n.Def().Data
	_, resident := data.(*buffer)
	return data != nil && !resident
}
