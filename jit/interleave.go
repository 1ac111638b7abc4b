package jit

import (
	"errors"
	"math/big"
	"runtime"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// Interleave returns one program that computes what programs compute in turn, bit for bit. It
// takes the inputs of each, and returns the outputs of each. A program may be given several times.
//
// It is meant for a model whose weights are streamed or sharded. All the programs pass through
// a block before any goes on to the next, so the block is sent once for all of them. Their
// activations are then live at the same time. A result that is a Var has the Var's version from
// before or after the whole run.
func (d *Device) Interleave(programs ...*Program) (*Program, error) {
	p, err := d.interleave(programs)
	return p, wrap(err)
}

func (d *Device) interleave(parts []*Program) (_ *Program, err error) {
	defer backend.Recover(&err, "interleaving programs")
	p := &Program{device: d, code: &executable{}}
	plans, numbers, shared := make([]*plan.Plan, len(parts)), make([][]int, len(parts)), map[*ir.Var]int{}
	for i, part := range parts {
		if part == nil || part.device != d {
			return nil, errors.New("a program is nil, or belongs to another device")
		}
		plans[i], numbers[i] = part.code.plan, p.append(part, shared)
	}
	slices.Sort(p.code.updated)
	p.code.updated, p.code.plan = slices.Compact(p.code.updated), plan.Interleave(plans, numbers)
	p.code.Program, err = d.backend.Compile(p.code.plan)
	if err != nil {
		return nil, err
	}
	p.memory = p.measure()
	runtime.AddCleanup(p, d.closeLater, p.code)
	return p, nil
}

// append adds the inputs, parameters and outputs of part to p's. shared has the parameter of each
// Var so far. It returns p's number for each parameter of part.
func (p *Program) append(part *Program, shared map[*ir.Var]int) (numbers []int) {
	code, inputs, outputs := p.code, len(p.inputs), len(p.code.outputs)
	renumber := func(s source) source {
		switch s.kind {
		case fromInput:
			s.number += inputs
		case fromOutput:
			s.number += outputs
		default:
		}
		s.outputs = nil
		return s
	}
	for i, s := range part.params {
		number, known := shared[s.variable]
		if !known {
			number, p.params, code.reads = len(p.params), append(p.params, renumber(s)), append(code.reads, false)
		}
		if s.kind == fromVar {
			shared[s.variable] = number
		}
		if param := &p.params[number]; s.outputs != nil {
			descendants := new(big.Int).Lsh(s.outputs, uint(outputs))
			if param.outputs != nil {
				descendants.Or(descendants, param.outputs)
			}
			param.outputs = descendants
		}
		numbers, code.reads[number] = append(numbers, number), code.reads[number] || part.code.reads[i]
	}
	for _, s := range part.results {
		p.results = append(p.results, renumber(s))
	}
	for _, param := range part.code.updated {
		code.updated = append(code.updated, numbers[param])
	}
	p.inputs, p.indexed, code.outputs = append(p.inputs, part.inputs...), append(p.indexed, part.indexed...), append(code.outputs, part.code.outputs...)
	return numbers
}
