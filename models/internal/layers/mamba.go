package layers

import (
	"math"

	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// Mamba describes Mamba's mixer: a short convolution and a selective scan, with a gate.
type Mamba struct {
	Hidden, Intermediate          int
	StateSize, ConvKernel, DTRank int
	Activation                    Activation
	Bias, ConvBias                bool
}

// New declares such a layer at s. Its state is that of the convolution and of the scan.
func (m Mamba) New(s Scope) Layer {
	inner, rank, n := m.Intermediate, m.DTRank, m.StateSize
	inProj := NewLinear(s.In("in_proj"), m.Hidden, 2*inner, m.Bias)
	conv := newCausalConv(s.In("conv1d"), inner, m.ConvKernel, m.ConvBias)
	xProj := NewLinear(s.In("x_proj"), inner, rank+2*n, false)
	dtProj := NewLinear(s.In("dt_proj"), rank, inner, true)
	aLog := s.In("A_log").module(weights.Parameter, false, inner, n)
	d := s.In("D").module(weights.Parameter, false, inner)
	outProj := NewLinear(s.In("out_proj"), inner, m.Hidden, m.Bias)
	state := s.state(State{Shape: []int{inner, n}, FP32: true})

	dtProj.Bypassed, outProj.Bypassed = true, true
	dtProj.Init, dtProj.BiasInit, aLog.Init, d.Init, outProj.Init = weights.FanInUniform, initDTBias, initALog, ones, weights.FanInUniform

	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		xz := inProj.Forward(p, x).Split(1, inner, inner)
		u := m.Activation(conv(p, xz[0]))
		dtBC := xProj.Forward(p, u)
		b, c := dtBC.Slice(1, rank, rank+n), dtBC.Slice(1, rank+n, rank+2*n)
		dt := p.zeroPadding(dtProj.Forward(p, dtBC.Slice(1, 0, rank)).Softplus())
		y := selectiveScan(p, state, u, dt, p.weight(aLog, tensor.F32).Exp().Neg(), b, c)
		y = y.Cast(tensor.F32).Add(u.Cast(tensor.F32).Mul(p.weight(d, tensor.F32)))
		return outProj.Forward(p, y.Mul(xz[1].Cast(tensor.F32).SiLU()).Cast(p.DType))
	}
}

// selectiveScan is [tensor.SelectiveScan] on each row of a pass, from and to a state of each sequence.
func selectiveScan(p *Pass, state *State, u, dt, a, b, c *tensor.Tensor) *tensor.Tensor {
	if p.decodes() { // one step of all rows at once
		f32 := func(t *tensor.Tensor, axis int) *tensor.Tensor { return t.Cast(tensor.F32).Unsqueeze(axis) }
		next := f32(dt, 2).Mul(a).Exp().Mul(p.load(state)).Add(f32(dt, 2).Mul(f32(u, 2)).Mul(f32(b, 1)))
		p.store(state, next)
		return next.Mul(f32(c, 1)).Sum(2).Cast(u.DType())
	}
	length, restart, past := u.Dim(0)/p.rows(), p.Positions.Equal(i32(0)), p.load(state)
	var ys, lasts []*tensor.Tensor
	for i := range p.rows() {
		row := func(t *tensor.Tensor) *tensor.Tensor { return t.Slice(0, i*length, (i+1)*length) }
		o := tensor.ScanOptions{Restart: row(restart), State: past.Slice(0, i, i+1).Squeeze(0)}
		y, last := tensor.SelectiveScan(row(u), row(dt), a, row(b), row(c), o)
		ys, lasts = append(ys, y), append(lasts, last.Unsqueeze(0))
	}
	p.store(state, tensor.Concat(0, lasts...))
	return tensor.Concat(0, ys...)
}

// initALog makes every row of A -1, -2, -3 and so on.
func initALog(_ *tensor.Tensor, shape ...int) *tensor.Tensor {
	return tensor.Arange(shape[len(shape)-1]).Cast(tensor.F32).AddConst(1).Log().Expand(shape...)
}

// initDTBias draws time steps from 0.001 to 0.1, and inverts softplus on them.
func initDTBias(key *tensor.Tensor, shape ...int) *tensor.Tensor {
	return weights.Uniform(math.Log(0.001), math.Log(0.1))(key, shape...).Exp().Exp().AddConst(-1).Log()
}
