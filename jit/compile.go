package jit

import (
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// An executable is a graph compiled for a device. It refers to no data.
type executable struct {
	backend.Program
	plan    *plan.Plan
	outputs []signature
	updated []int // parameters
}

// compile needs no turn.
func (d *Device) compile(g *ir.Graph) (e *executable, err error) {
	defer backend.Recover(&err, "planning a graph")
	e = &executable{}
	for _, out := range g.Outputs {
		e.outputs = append(e.outputs, signature{g.Insts[out].DType, g.Insts[out].Shape})
	}
	for _, u := range g.Updates {
		e.updated = append(e.updated, u.Param)
	}
	e.plan = plan.New(g, d.options)
	e.Program, err = d.backend.Compile(e.plan)
	return e, err
}

// maxCached bounds the graphs that Device.Run remembers.
const maxCached = 256

// A cache holds the executables that were used last, by Graph.Key.
type cache struct {
	entries map[string]*cached
	clock   int
}

type cached struct {
	*executable
	used int
}

func (d *Device) compileCached(g *ir.Graph) (*executable, error) {
	c, key := &d.cache, g.Key()
	entry := c.entries[key]
	if entry == nil {
		e, err := d.compile(g)
		if err != nil {
			return nil, err
		}
		if c.entries == nil {
			c.entries = map[string]*cached{}
		}
		if len(c.entries) == maxCached {
			if err := c.evict().Close(); err != nil {
				return nil, err
			}
		}
		entry = &cached{executable: e}
		c.entries[key] = entry
	}
	c.clock++
	entry.used = c.clock
	return entry.executable, nil
}

func (c *cache) evict() *executable {
	var oldest *cached
	var key string
	for k, entry := range c.entries {
		if oldest == nil || entry.used < oldest.used {
			key, oldest = k, entry
		}
	}
	delete(c.entries, key)
	return oldest.executable
}
