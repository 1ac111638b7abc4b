package lora

import (
	"context"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// A Stack lets each token of a forward pass have its own adapter. It has numbered slots, from
// 1 on, and holds copies of their pairs side by side, as one pair of a larger rank. A token
// keeps only its own slot's columns of x·Aᵀ, so a module takes the same two matmuls as with
// one adapter, whatever the mix. Another adapter can be loaded into a slot without changing any graph.
//
// What an adapter replaces, such as a copy of the head, is too large to copy. Graphs read it
// from the adapter, which is thus pinned to its slot.
type Stack struct {
	base   *Base
	slots  int
	pairs  map[int]*StackedPair // by the module's index
	pinned []*Adapter           // for each slot from 0 on, or nil
}

// A StackedPair is the pairs of one module, with their scales in A and their ranks padded with zeros.
type StackedPair struct {
	a, b  *tensor.Var // [slots, rank, in] and [out, slots, rank], after any axis of experts
	gains *tensor.Var // F32 [slots+1, out] if an adapter is a DoRA, or nil
}

// replaces reports whether a has anything in place of m's own weight or bias.
func (a *Adapter) replaces(m *weights.Module) bool {
	return a.Weight(m) != m.Weight || a.TokenRows(m) != nil || m.Biased && a.Resolve(m.BiasName(), m.Bias) != m.Bias
}

// Stackable reports whether a, which may be nil, can be in a [Stack]. It can unless it replaces
// more than the embedding and the head.
func (b *Base) Stackable(a *Adapter) bool {
	return !slices.ContainsFunc(b.All, func(m *weights.Module) bool { return a.replaces(m) && !slices.Contains(b.Tables(), m) })
}

// stackedPair returns m's pair if a stack copies it, and its rank.
func (a *Adapter) stackedPair(m *weights.Module) (p *Pair, rank int) {
	p = a.Pair(m)
	switch {
	case p == nil || a.replaces(m):
		return nil, 0
	case m.Kind == weights.Experts:
		return p, p.A.Value().Dim(0) / m.Shape[0]
	}
	return p, p.A.Value().Dim(0)
}

// NewStack returns a stack with so many empty slots, of which slot i+1 accepts adapters[i].
func (b *Base) NewStack(slots int, adapters []*Adapter) *Stack {
	const alignment = 8 // makes a slot's part of a row of B whole 16-byte vectors
	s := &Stack{base: b, slots: slots, pairs: map[int]*StackedPair{}, pinned: make([]*Adapter, slots+1)}
	for i, a := range adapters {
		if slices.ContainsFunc(b.Tables(), a.replaces) {
			s.pinned[i+1] = a
		}
	}
	for _, m := range b.All {
		rank, dora := 0, false
		for _, a := range adapters {
			if p, r := a.stackedPair(m); p != nil {
				rank, dora = max(rank, (r+alignment-1)/alignment*alignment), dora || p.Magnitude != nil
			}
		}
		if rank == 0 {
			continue
		}
		experts, out, in := m.Shape[:len(m.Shape)-2], m.Shape[len(m.Shape)-2], m.Shape[len(m.Shape)-1]
		if m.Kind == weights.Embedding {
			in, out = out, in
		}
		zeros := func(shape ...int) *tensor.Var {
			return tensor.NewVar(m.Path+".stack", tensor.Zeros(b.DType, slices.Concat(experts, shape)...))
		}
		s.pairs[m.Index] = &StackedPair{a: zeros(slots, rank, in), b: zeros(out, slots, rank)}
		if dora {
			s.pairs[m.Index].gains = tensor.NewVar(m.Path+".gains", tensor.Full(tensor.F32, 1, slots+1, out))
		}
	}
	return s
}

// Slots returns the number of s's slots.
func (s *Stack) Slots() int { return s.slots }

// Accepts reports whether a can be loaded into a slot.
func (s *Stack) Accepts(slot int, a *Adapter) bool {
	if s.pinned[slot] != nil || slices.ContainsFunc(s.base.Tables(), a.replaces) {
		return s.pinned[slot] == a
	}
	return !slices.ContainsFunc(s.base.All, func(m *weights.Module) bool {
		p, rank := a.stackedPair(m)
		stacked := s.pairs[m.Index]
		return p != nil && (stacked == nil || rank > stacked.b.Value().Dim(-1) || p.Magnitude != nil && stacked.gains == nil)
	})
}

// Load returns the updates that copy a into a slot that accepts it. It needs a's read lock.
func (s *Stack) Load(slot int, a *Adapter) (updates []*tensor.Tensor) {
	index := tensor.Scalar(int32(slot)) // data and not a constant, so that all slots share a program
	write := func(v *tensor.Var, axis int, at, value *tensor.Tensor) {
		at = at.Reshape(slices.Repeat([]int{1}, v.Value().Rank())...)
		updates = append(updates, v.Set(v.Value().Scatter(axis, at, value)))
	}
	for _, m := range s.base.All {
		stacked := s.pairs[m.Index]
		if stacked == nil {
			continue
		}
		left, right, gain := tensor.Zeros(s.base.DType), tensor.Zeros(s.base.DType), tensor.Full(tensor.F32, 1)
		if p, _ := a.stackedPair(m); p != nil {
			left, right = p.padded(m, stacked.b.Value().Dim(-1), s.base.DType)
			if p.Magnitude != nil {
				gain = p.Gain(m, m.Weight.Floats().Cast(s.base.DType))
			}
		}
		write(stacked.a, -3, index.AddConst(-1), left)
		write(stacked.b, -2, index.AddConst(-1), right)
		if stacked.gains != nil {
			write(stacked.gains, 0, index, gain)
		}
	}
	return updates
}

// padded returns p as one slot of a [StackedPair]. Other slots' tokens multiply B by zeros, so
// it must be finite. If it is not, A becomes NaN in its place, which only p's own tokens see.
func (p *Pair) padded(m *weights.Module, rank int, dtype tensor.DType) (a, b *tensor.Tensor) {
	a, b = p.A.Value(), p.B.Value()
	if m.Kind == weights.Experts {
		a, b = p.PerExpert(m.Shape[0])
	}
	a, b = a.MulConst(p.Scale).Cast(dtype), b.Cast(dtype)
	finite := b.Abs().Less(tensor.Full(dtype, math.Inf(1)))
	a, b = tensor.Where(finite.Min(), a, tensor.Full(dtype, math.NaN())), tensor.Where(finite, b, tensor.Zeros(dtype))
	return padTo(a, -2, rank).Unsqueeze(-3), padTo(b, -1, rank).Unsqueeze(-2)
}

// Pair returns the pairs of m, or nil if no slot has one. s may be nil.
func (s *Stack) Pair(m *weights.Module) *StackedPair {
	if s == nil {
		return nil
	}
	return s.pairs[m.Index]
}

// Matrices returns A and B, laid out as those of one [Pair] or as [Pair.PerExpert] gives them.
func (p *StackedPair) Matrices() (a, b *tensor.Tensor) {
	a, b = p.a.Value(), p.b.Value()
	experts := a.Shape()[:a.Rank()-3]
	return a.Reshape(slices.Concat(experts, []int{-1, a.Dim(-1)})...), b.Reshape(slices.Concat(experts, []int{b.Dim(-3), -1})...)
}

// Select zeroes the columns of x·Aᵀ that are not those of each token's slot. slots broadcasts to the other axes.
func (p *StackedPair) Select(lowRank, slots *tensor.Tensor) *tensor.Tensor {
	slotOfColumn := tensor.Arange(lowRank.Dim(-1)).Div(tensor.Full(tensor.I32, float64(p.b.Value().Dim(-1)))).AddConst(1)
	return tensor.Where(slots.Unsqueeze(-1).Equal(slotOfColumn), lowRank, tensor.Zeros(lowRank.DType()))
}

// Gains returns the DoRA gains of each token's slot, F32 [tokens, out], or nil if no slot has any.
func (p *StackedPair) Gains(slots *tensor.Tensor) *tensor.Tensor {
	if p.gains == nil {
		return nil
	}
	return p.gains.Value().Take(0, slots)
}

// Replacing returns, for each slot from 0 on, the adapter that replaces m, or nil.
func (s *Stack) Replacing(m *weights.Module) []*Adapter {
	adapters := slices.Clone(s.pinned)
	for slot, a := range adapters {
		if !a.replaces(m) {
			adapters[slot] = nil
		}
	}
	return adapters
}

// ReadLocked is [Adapter.ReadLocked] for all adapters that s's graphs read.
func (s *Stack) ReadLocked(ctx context.Context, f func() error) error {
	for _, a := range s.pinned {
		inner := f
		f = func() error { return a.ReadLocked(ctx, inner) }
	}
	return f()
}

// Usable reports whether no adapter that s's graphs read has been freed.
func (s *Stack) Usable() bool { return !slices.ContainsFunc(s.pinned, (*Adapter).Freed) }

// Clear empties all slots, and gives their memory back until a graph needs it again.
func (s *Stack) Clear() {
	for _, p := range s.pairs {
		for v, value := range map[*tensor.Var]float64{p.a: 0, p.b: 0, p.gains: 1} {
			if v != nil {
				v.Reset(tensor.Full(v.Value().DType(), value, v.Value().Shape()...))
			}
		}
	}
}
