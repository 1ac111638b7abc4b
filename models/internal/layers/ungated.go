package layers

import "github.com/heddle-ml/heddle/tensor"

// An UngatedMLP describes down(activation(up(x))).
type UngatedMLP struct {
	Hidden, Intermediate int
	Activation           Activation
	Bias                 bool
}

// New declares such a layer at s.
func (m UngatedMLP) New(s Scope) Layer {
	upProj := NewLinear(s.In("up_proj"), m.Hidden, m.Intermediate, m.Bias)
	downProj := NewLinear(s.In("down_proj"), m.Intermediate, m.Hidden, m.Bias)
	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		return downProj.Forward(p, m.Activation(upProj.Forward(p, x)))
	}
}

// UngatedExperts describes Nemotron-H's mixture of ungated MLPs.
type UngatedExperts struct {
	Router       SigmoidRouter
	Intermediate int        // of each expert
	Latent       int        // the width to which the experts' input is projected, or 0 for no projection
	Shared       UngatedMLP // which every token goes through; the experts have its activation
}

// New declares such a layer at s.
func (e UngatedExperts) New(s Scope) Layer {
	route, count, width := e.Router.declare(s.In("gate")), e.Router.Count, e.Shared.Hidden
	toLatent, fromLatent := Sequential(), Sequential()
	if e.Latent > 0 {
		toLatent = NewLinear(s.In("fc1_latent_proj"), width, e.Latent, e.Shared.Bias).Forward
		fromLatent = NewLinear(s.In("fc2_latent_proj"), e.Latent, width, e.Shared.Bias).Forward
		width = e.Latent
	}
	upProj := newExpertLinear(s.In("experts").In("up_proj"), count, width, e.Intermediate, "up_proj")
	downProj := newExpertLinear(s.In("experts").In("down_proj"), count, e.Intermediate, width, "down_proj")
	mix := newMixer(upProj, downProj, e.Router.PerToken, e.Shared.Activation)
	shared := e.Shared.New(s.In("shared_experts"))

	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		weights, chosen := route(p, x)
		return fromLatent(p, mix(p, toLatent(p, x), weights, chosen)).Add(shared(p, x))
	}
}
