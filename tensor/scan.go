package tensor

import (
	"cmp"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// ScanOptions holds the choices of [SelectiveScan]. With the zero value the steps are one
// sequence, which starts from a state of zeros.
type ScanOptions struct {
	// Restart, if not nil, is a Bool for each step: whether the state is reset to zero before
	// it. That describes packed sequences.
	Restart *Tensor
	// State, if not nil, is the state before the first step: F32 [channels, states].
	State *Tensor

	_ [0]func() // not comparable, so that it can gain any field
}

// SelectiveScan runs the recurrence of a state-space model such as Mamba,
//
//	h[e,s] = exp(delta[t,e]·a[e,s])·h[e,s] + delta[t,e]·x[t,e]·b[t,s]
//	y[t,e] = the sum over s of h[e,s]·c[t,s]
//
// and returns y and the last h. Like y, x and delta are [steps, channels]; b and c are
// [steps, states], in the same dtype; a is F32 [channels, states], as h is. A step whose
// delta is 0 leaves h as it is. A state that is reset must still be finite.
//
// Only every sixteenth state is stored, even for the gradient. There is no second
// derivative. A single step takes plain ops, which fuse with their neighbours.
func SelectiveScan(x, delta, a, b, c *Tensor, o ScanOptions) (y, state *Tensor) {
	const op = "SelectiveScan"
	floats.require(op, x, delta, b, c)
	switch {
	case x.Rank() != 2 || !slices.Equal(x.shape(), delta.shape()):
		panic(misuse(op, "x and delta must both be [steps, channels]", x, delta))
	case a.Rank() != 2 || a.DType() != F32 || a.Dim(0) != x.Dim(1):
		panic(misuse(op, "a must be f32 [channels, states]", x, a))
	case !slices.Equal(b.shape(), []int{x.Dim(0), a.Dim(1)}) || !slices.Equal(b.shape(), c.shape()):
		panic(misuse(op, "b and c must both be [steps, states]", x, a, b, c))
	case o.Restart != nil && (o.Restart.DType() != Bool || !slices.Equal(o.Restart.shape(), x.shape()[:1])):
		panic(misuse(op, "Restart must be bool [steps]", x, o.Restart))
	case o.State != nil && (o.State.DType() != F32 || !slices.Equal(o.State.shape(), a.shape())):
		panic(misuse(op, "State must be like a", a, o.State))
	}
	steps, channels := x.Dim(0), x.Dim(1)
	cut := Zeros(F32, steps)
	if o.Restart != nil {
		cut = Where(o.Restart, Full(F32, math.Inf(-1)), cut)
	}
	state = cmp.Or(o.State, Zeros(F32, a.shape()...))
	b, c = b.Cast(F32), c.Cast(F32)
	switch {
	case steps == 0 || a.Size() == 0:
		return Zeros(x.DType(), steps, channels), state
	case steps == 1:
		delta = delta.Cast(F32).T()
		state = delta.Mul(a).Add(cut).Exp().Mul(state).Add(delta.Mul(x.Cast(F32).T()).Mul(b))
		return state.Mul(c).Sum(1).Unsqueeze(0).Cast(x.DType()), state
	}
	// Steps and channels of zeros change nothing, and spare the kernels all edges.
	moreSteps, moreChannels := -steps&(ir.ScanChunk-1), -channels&(ir.ScanGroup-1)
	whole := func(t *Tensor) *Tensor { return t.Pad(0, 0, moreSteps).Pad(1, 0, moreChannels) }
	byChannel := func(t *Tensor) *Tensor { return t.T().Pad(1, 0, moreChannels) }
	byStep := func(t *Tensor) *Tensor { return t.T().Pad(1, 0, moreSteps) }
	y, state = scan(whole(x), whole(delta), byChannel(a), byStep(b), byStep(c), cut.Pad(0, 0, moreSteps), byChannel(state))
	return y.Slice(0, 0, steps).Slice(1, 0, channels), state.Slice(1, 0, channels).T()
}

// scan applies OpScan to its operands, and gives both results a gradient.
func scan(in ...*Tensor) (y, end *Tensor) {
	x, states := in[ir.ScanX], in[ir.ScanA].Dim(0)
	part := func(of *Tensor, number int) *Tensor {
		dtype, shape := ir.ScanResult(number, x.node().DType(), x.shape(), states)
		return of.part(number, DType(dtype), shape)
	}
	out := apply(ir.OpScan, x.DType(), x.shape(), nil, in...)
	kept, last := part(out, ir.ScanChunks), part(out, ir.ScanEnd)
	backward := func(dy, dLast *Tensor, add addGradient) {
		dx := apply(ir.OpScanGrad, x.DType(), x.shape(), nil, append(in[:ir.ScanSeed:ir.ScanSeed], dLast, dy, kept)...)
		dbc := part(dx, ir.ScanGroups).Sum(0)
		for i, grad := range []*Tensor{
			ir.ScanX: dx.alias(), ir.ScanDelta: part(dx, ir.ScanDDelta), ir.ScanA: part(dx, ir.ScanChunks).Sum(0),
			ir.ScanB: dbc.Slice(0, 0, 1).Squeeze(0), ir.ScanC: dbc.Slice(0, 1, 2).Squeeze(0), ir.ScanSeed: part(dx, ir.ScanEnd),
		} {
			if grad != nil {
				add(in[i], grad)
			}
		}
	}
	// Gradients add up, so each result passes its own back as if the other had none.
	y = out.withRule(func(g *Tensor, add addGradient) {
		backward(g, Zeros(F32, last.shape()...), add)
	})
	end = last.withRule(func(g *Tensor, add addGradient) {
		backward(Zeros(x.DType(), x.shape()...), g, add)
	})
	return y, end
}
