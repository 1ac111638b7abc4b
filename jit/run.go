package jit

import (
	"context"
	"errors"

	"github.com/heddle-ml/heddle/internal/ir"
)

var errNotCompiled = errors.New("the graph is not compiled yet")

// runGraph computes roots under the device's lock. It releases the lock to compile a new
// graph, so that other goroutines can run meanwhile.
func (d *Device) runGraph(ctx context.Context, roots []*ir.Node) error {
	var uncompiled *ir.Graph
	cached := func(g *ir.Graph) (*executable, error) {
		if e := d.cache.get(g.Key()); e != nil {
			return e, nil
		}
		uncompiled = g
		return nil, errNotCompiled
	}
	if err := d.withLock(ctx, func() error { return d.compute(ctx, roots, cached) }); uncompiled == nil {
		return err
	}
	var e *executable
	if err := cancellable(ctx, func() (err error) { e, err = d.compile(uncompiled); return err }); err != nil {
		return err
	}
	return d.withLock(ctx, func() error {
		if err := d.cache.put(uncompiled.Key(), e); err != nil {
			return err
		}
		return d.compute(ctx, roots, d.compileCached)
	})
}

// compute runs the graph of roots, which compile turns into an executable, and stores the
// results in their nodes.
func (d *Device) compute(ctx context.Context, roots []*ir.Node, compile func(*ir.Graph) (*executable, error)) error {
	g, nodes, err := ir.Capture(roots)
	if err != nil {
		return err
	}
	if len(g.Outputs) == 0 && len(g.Updates) == 0 { // only leaves and Vars
		c := call{device: d}
		return c.bind(ctx, nodes.Params)
	}
	e, err := compile(g)
	if err != nil {
		return err
	}
	c := call{device: d, indexed: nodes.Indexed, advance: func() {
		for _, n := range nodes.Assigns {
			n.Def().Var.Advance(n)
		}
	}}
	ancestors := ir.Ancestors(nodes.Outputs) // before the run turns updates into versions
	outputs, err := c.run(ctx, e, nodes.Params)
	if err != nil {
		return err
	}
	setLineage(outputs, ancestors)
	d.history.add(nodes, outputs)
	for i, n := range nodes.Outputs {
		n.Settle(outputs[i])
	}
	return nil
}
