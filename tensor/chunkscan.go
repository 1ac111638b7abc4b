package tensor

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// A chunkScan holds the operands that the passes of ir.OpChunkScan share.
type chunkScan struct {
	q, k    *Tensor
	p, t    *Tensor                     // t is nil without the delta rule
	factors [ir.NumChunkFactors]*Tensor // each broadcasts to [chunks, heads, tokens]
	scale   float64
}

// grouped splits the heads of x, [chunks, heads, ...], by the key head that serves them.
func (s chunkScan) grouped(x *Tensor) *Tensor {
	keyHeads := s.k.Dim(2)
	return x.reshape(slices.Concat([]int{x.Dim(0), keyHeads, x.Dim(1) / keyHeads}, x.shape()[2:]))
}

// differentiable returns the outputs and the last state, each with a gradient.
func (s chunkScan) differentiable(v, seed *Tensor) (out, end *Tensor) {
	if s.k.Dim(3) > ir.MaxChunkKey {
		return s.unrolled(v, seed)
	}
	y, last, _ := s.run(ir.ChunkOutputs, v, seed)
	// Gradients add up, so each result passes its own back as if the other had none.
	out = y.withRule(func(g *Tensor, add addGradient) {
		s.backward(v, seed, g, Zeros(F32, seed.shape()...), add)
	})
	end = last.withRule(func(g *Tensor, add addGradient) {
		s.backward(v, seed, Zeros(v.DType(), v.shape()...), g, add)
	})
	return out, end
}

// backward gives each operand its gradient. It computes the states again, since they
// take several times the memory of the values. With those and their gradients, the
// chunks are independent.
func (s chunkScan) backward(v, seed, dOut, dEnd *Tensor, add addGradient) {
	e, _, states := s.run(ir.ChunkReplay, v, seed)
	dv, dSeed, dStates := s.run(ir.ChunkBackward, dOut, dEnd)
	add(v, dv)
	add(seed, dSeed)

	factors := s.stackedFactors()
	in := []*Tensor{s.q, s.k, factors, states, dStates, e, dOut}
	if s.t != nil {
		in = append(in, dv)
	}
	// One block of a GPU sums a few heads. More would leave too few blocks for Mamba-2's large groups.
	heads, keyHeads, perPart := v.Dim(2), s.k.Dim(2), 4
	for heads/keyHeads%perPart != 0 {
		perPart--
	}
	dq := apply(ir.OpChunkGrad, v.DType(), withDim(s.q.shape(), 2, heads/perPart), ir.ChunkGrad{Scale: s.scale}, in...)
	dk := dq.part(ir.ChunkDK, v.DType(), dq.shape())
	addParts := func(x, parts *Tensor) {
		if parts.Dim(2) > keyHeads {
			parts = parts.Reshape(x.Dim(0), x.Dim(1), keyHeads, -1, x.Dim(3)).Sum(3)
		}
		add(x, parts)
	}
	addParts(s.q, dq.alias())
	addParts(s.k, dk)

	dFactors := dq.part(ir.ChunkDFactors, F32, factors.shape())
	for row, x := range s.factors {
		grad := dFactors.Slice(2, row, row+1).Squeeze(2)
		switch row {
		case ir.ChunkCarry:
			grad = grad.Sum(2).Unsqueeze(2)
		case ir.ChunkCoarse:
			x = s.factors[ir.ChunkFine]
		}
		add(x, grad)
	}
}

func (s chunkScan) stackedFactors() *Tensor {
	var rows []*Tensor
	for _, f := range s.factors {
		rows = append(rows, f.expand(s.p.shape()[:3]))
	}
	return Stack(2, rows...)
}

// run returns the results of a pass.
func (s chunkScan) run(pass ir.ChunkPass, x, seed *Tensor) (y, end, states *Tensor) {
	in := []*Tensor{x, s.q, s.k, s.p, s.stackedFactors(), seed}
	if s.t != nil {
		in = append(in, s.t)
	}
	y = apply(ir.OpChunkScan, x.DType(), x.shape(), pass, in...)
	if pass != ir.ChunkOutputs {
		states = y.part(ir.ChunkStates, x.DType(), withDim(seed.shape(), 0, x.Dim(0)))
	}
	return y.alias(), y.part(ir.ChunkEnd, F32, seed.shape()), states
}

// unrolled is ir.ChunkOutputs in plain ops, a chunk at a time, for keys that are too large for the
// kernels. It computes in F32.
func (s chunkScan) unrolled(v, seed *Tensor) (out, end *Tensor) {
	sequences, state := seed.Dim(0), s.grouped(seed)
	chunks := v.Dim(0) / sequences
	outs := make([]*Tensor, chunks)
	split := func(t *Tensor) func(n int) *Tensor {
		t = t.Cast(F32).reshape(slices.Concat([]int{sequences, chunks}, t.shape()[1:]))
		return func(n int) *Tensor { return s.grouped(t.Slice(1, n, n+1).Squeeze(1)) }
	}
	factor := func(row int) func(n int) *Tensor { return split(s.factors[row].Unsqueeze(3)) }
	q, k, values, p := split(s.q.Transpose(1, 2)), split(s.k.Transpose(1, 2)), split(v.Transpose(1, 2)), split(s.p)
	query, erase, write, carry := factor(ir.ChunkQuery), factor(ir.ChunkErase), factor(ir.ChunkWrite), factor(ir.ChunkCarry)
	var t func(n int) *Tensor
	if s.t != nil {
		t = split(s.t)
	}
	for n := range chunks {
		e := values(n)
		if t != nil {
			e = t(n).MatMul(e.Add(erase(n).Mul(k(n).MatMul(state))))
		}
		outs[n] = query(n).Mul(q(n).MatMul(state)).Add(p(n).MatMul(e))
		state = carry(n).Mul(state).Add(k(n).T().MatMul(write(n).Mul(e)))
	}
	out = Stack(1, outs...).Reshape(v.Dim(0), v.Dim(2), v.Dim(1), v.Dim(3)).Transpose(1, 2)
	return out.Cast(v.DType()), state.reshape(seed.shape())
}

// inverse returns (I - t)⁻¹ for F32 matrices of ir.ChunkTokens rows that are strictly lower triangular.
func (t *Tensor) inverse(dtype DType) *Tensor {
	return apply(ir.OpInverse, dtype, t.shape(), nil, t).withGradient(t, func(g, y *Tensor) *Tensor {
		y = y.Cast(F32).T()
		return y.MatMul(g.Cast(F32)).MatMul(y)
	})
}
