package layers

import "github.com/heddle-ml/heddle/tensor"

// NewClamped declares gpt-oss's mixture at s. The router and the experts have biases, and
// the outputs of gate_up_proj alternate between gate and up. In place of e's Activation an
// expert computes (up + 1)·gate·sigmoid(alpha·gate), with gate at most limit and up within ±limit.
func (e Experts) NewClamped(s Scope, alpha, limit float64) Layer {
	router := NewLinear(s.In("router"), e.Hidden, e.Count, true)
	router.Gate, router.Bypassed = true, true
	gateUpProj := newExpertLinear(s.In("experts").In("gate_up_proj"), e.Count, e.Hidden, 2*e.Intermediate)
	downProj := newExpertLinear(s.In("experts").In("down_proj"), e.Count, e.Intermediate, e.Hidden)
	for _, l := range []expertLinear{gateUpProj, downProj} {
		l.Biased, l.Transposed = true, true
	}
	mix := newMixer(gateUpProj, downProj, e.PerToken, func(gateUp *tensor.Tensor) *tensor.Tensor {
		pairs := gateUp.Reshape(gateUp.Dim(0), gateUp.Dim(1), e.Intermediate, 2).Split(3, 1)
		gate, up := pairs[0].Squeeze(3).Minimum(tensor.Full(gateUp.DType(), limit)), pairs[1].Squeeze(3).Clamp(-limit, limit)
		return up.AddConst(1).Mul(gate.Mul(gate.MulConst(alpha).Sigmoid()))
	})
	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		weights, chosen := e.choose(p, router.Forward(p, x))
		return mix(p, x, weights, chosen)
	}
}
