package optim

import (
	"slices"

	"github.com/heddle-ml/heddle/tensor"
)

// weightSet holds an optimiser's weights, and their fp32 copies.
type weightSet struct {
	vars    []*tensor.Var
	masters []*tensor.Var // nil for an F32 weight; a Var takes no memory until it is used
	// remainders has those of the BF16 weights. If split is set, they stand in for their masters.
	remainders map[int]*remainder
	split      bool
	names      varNames
}

func newWeightSet(weights []*tensor.Var) weightSet {
	s := weightSet{vars: slices.Clone(weights), masters: make([]*tensor.Var, len(weights)), remainders: map[int]*remainder{}, names: varNames{}}
	for _, w := range weights {
		s.names[w.Name()] = 1
	}
	for i, w := range weights {
		if w.Value().DType().Bytes() == 2 {
			s.masters[i] = s.names.zeros(w.Name()+".master", tensor.F32, w.Value().Shape()...)
		}
		if shape := w.Value().Shape(); w.Value().DType() == tensor.BF16 {
			s.remainders[i] = &remainder{s.names.zeros(w.Name()+".high", tensor.I8, shape...), s.names.zeros(w.Name()+".low", tensor.U8, shape...)}
		}
	}
	return s
}

// masterOf returns the master of a weight or its remainder, or neither.
func (s weightSet) masterOf(i int) (*tensor.Var, *remainder) {
	if s.split && s.remainders[i] != nil {
		return nil, s.remainders[i]
	}
	return s.masters[i], nil
}

// newState returns F32 zeros for each weight.
func (s weightSet) newState(suffix string) (state []*tensor.Var) {
	for _, w := range s.vars {
		state = append(state, s.names.zeros(w.Name()+suffix, tensor.F32, w.Value().Shape()...))
	}
	return state
}

// withMasters returns state, followed by the master weights if they are in use. It leaves out nil Vars.
func (s weightSet) withMasters(state []*tensor.Var, inUse bool) []*tensor.Var {
	all := slices.Clone(state)
	for i := 0; inUse && i < len(s.vars); i++ {
		master, r := s.masterOf(i)
		all = append(all, master)
		if r != nil {
			all = append(all, r.high, r.low)
		}
	}
	return slices.DeleteFunc(all, func(v *tensor.Var) bool { return v == nil })
}

// A step gathers the updates of one call of an optimiser.
type step struct {
	op      string
	weights weightSet
	masters bool
	sparse  []*tensor.Var
	apply   *tensor.Tensor // or nil
	updates []*tensor.Tensor
	// roundingKey, unless nil, is the key with which 16-bit weights without a master are rounded.
	roundingKey *tensor.Tensor
}

// each calls update for each weight that has something to update.
func (s *step) each(grads []*tensor.Tensor, update func(i int, p part)) {
	checkGradients(s.op, s.weights.vars, grads)
	for _, table := range s.sparse {
		if !slices.Contains(s.weights.vars, table) {
			panic(misuse(s.op, "%s is in Sparse, but is not among the weights", table.Name()))
		}
	}
	for i, w := range s.weights.vars {
		p := part{step: s, weight: w, grad: grads[i].Cast(tensor.F32)}
		if s.masters {
			p.master, p.remainder = s.weights.masterOf(i)
		}
		if slices.Contains(s.sparse, w) {
			// A Group does not compute the dense gradient, but keeps the updates that come with it.
			s.updates = append(s.updates, grads[i])
			p.rows, p.grad = touchedRows(s.op, w, grads[i])
		}
		if p.grad != nil {
			update(i, p)
		}
	}
}

// A part is what a step updates of one weight and its state: all, or some rows.
type part struct {
	*step
	weight, master *tensor.Var
	remainder      *remainder
	rows           *tensor.Tensor // I32 [n], or nil for all
	grad           *tensor.Tensor // F32, of those rows
}

// get returns the part of v.
func (p part) get(v *tensor.Var) *tensor.Tensor {
	if p.rows == nil {
		return v.Value()
	}
	return v.Value().Take(0, p.rows)
}

// set makes x the part of v.
func (p part) set(v *tensor.Var, x *tensor.Tensor) {
	if p.apply != nil {
		x = tensor.Where(p.apply, x, p.get(v))
	}
	if p.rows != nil {
		shape := slices.Repeat([]int{1}, x.Rank())
		shape[0] = x.Dim(0)
		x = v.Value().Scatter(0, p.rows.Reshape(shape...), x)
	}
	p.updates = append(p.updates, v.Set(x))
}

// getWeight returns the weight in F32. An element of the master counts only while it
// rounds to the weight, so the master can start as zeros and is never stale.
func (p part) getWeight() *tensor.Tensor {
	w := p.get(p.weight)
	if p.remainder != nil {
		return p.remainder.join(p, w)
	}
	if p.master == nil {
		return w.Cast(tensor.F32)
	}
	master := p.get(p.master)
	return tensor.Where(master.Cast(w.DType()).Equal(w), master, w.Cast(tensor.F32))
}

func (p part) setWeight(x *tensor.Tensor) {
	dtype := p.weight.Value().DType()
	switch {
	case p.master != nil:
		p.set(p.master, x)
	case p.remainder != nil:
		x = p.remainder.split(p, x)
	case p.roundingKey != nil && dtype != tensor.F32 && p.rows != nil: // the copies of a row must round alike
		x = roundStochastically(x, dtype, p.roundingKey.Mix(p.rows))
	case p.roundingKey != nil && dtype != tensor.F32:
		x = roundStochastically(x, dtype, p.roundingKey)
	}
	p.set(p.weight, x.Cast(dtype))
}
