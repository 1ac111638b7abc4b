package layers

import "github.com/heddle-ml/heddle/tensor"

// This file holds the linear layers of a pass whose tokens have different adapters.

// stacked is [Linear.Forward] under a stack. A module that an adapter replaces is computed
// once more for each such adapter, and is as wide as the widest of them.
func (l Linear) stacked(p *Pass, x *tensor.Tensor) *tensor.Tensor {
	replacing, shared := p.Stack.Replacing(l.Module), tensor.Full(tensor.Bool, 1)
	for slot, a := range replacing {
		if a != nil {
			shared = shared.And(p.Slots.NotEqual(i32(slot)))
		}
	}
	// only keeps the ids of other adapters, which may have more tokens, out of an embedding.
	only := func(tokens *tensor.Tensor) *tensor.Tensor {
		if x.DType() != tensor.I32 {
			return x
		}
		return tensor.Where(tokens, x, i32(0))
	}
	y := l.withStackedPairs(p, only(shared))
	for slot, a := range replacing {
		if a == nil {
			continue
		}
		alone, own := *p, p.Slots.Equal(i32(slot))
		alone.Stack, alone.Adapter = nil, a
		replaced := l.Forward(&alone, only(own))
		widen := func(t *tensor.Tensor) *tensor.Tensor { return t.Pad(1, 0, max(y.Dim(1), replaced.Dim(1))-t.Dim(1)) }
		y = tensor.Where(own.Unsqueeze(1), widen(replaced), widen(y))
	}
	return y
}

func (l Linear) withStackedPairs(p *Pass, x *tensor.Tensor) *tensor.Tensor {
	pair := p.Stack.Pair(l.Module)
	if pair == nil {
		return l.addBias(p, l.base(p, &input{x: x}))
	}
	a, b := pair.Matrices()
	lowRank := pair.Select(l.project(p, x, a), p.Slots) // first, as in [Linear.Forward]
	y := l.base(p, &input{x: x}).Add(lowRank.MatMul(b.T()))
	if gains := pair.Gains(p.Slots); gains != nil {
		y = y.Cast(tensor.F32).Mul(gains).Cast(p.DType)
	}
	return l.addBias(p, y)
}
