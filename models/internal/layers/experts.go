package layers

import "github.com/heddle-ml/heddle/tensor"

// Experts describes a mixture of experts. A router gives each token a probability for
// each of Count gated MLPs, and the results of the PerToken likeliest are added up with
// those weights.
type Experts struct {
	Hidden, Intermediate int // of each expert
	Count, PerToken      int
	Normalize            bool // the weights of a token's experts are scaled to sum to 1
	Activation           Activation
	// SharedIntermediate is the size of one more MLP, which every token goes through
	// and a sigmoid gate weighs, or 0 if there is none.
	SharedIntermediate int
}

// New declares such a layer at s.
func (e Experts) New(s Scope) Layer {
	routed := e.newRouted(s)
	if e.SharedIntermediate == 0 {
		return routed
	}
	shared := MLP{Hidden: e.Hidden, Intermediate: e.SharedIntermediate, Activation: e.Activation}.New(s.In("shared_expert"))
	gate := NewLinear(s.In("shared_expert_gate"), e.Hidden, 1, false)
	gate.Gate = true
	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		return routed(p, x).Add(gate.Forward(p, x).Sigmoid().Mul(shared(p, x)))
	}
}

func (e Experts) newRouted(s Scope) Layer {
	router := NewLinear(s.In("gate"), e.Hidden, e.Count, false)
	router.Gate, router.Bypassed = true, true
	mix := e.newMix(s.In("experts"))
	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		weights, chosen := e.choose(p, router.Forward(p, x))
		return mix(p, x, weights, chosen)
	}
}

// choose returns the F32 weights and the indices of each token's experts, given a router's logits.
func (e Experts) choose(p *Pass, logits *tensor.Tensor) (weights, chosen *tensor.Tensor) {
	probabilities := logits.Cast(tensor.F32).Softmax(1)
	weights, chosen = probabilities.TopK(1, e.PerToken)
	p.routers.record(probabilities, chosen)
	if e.Normalize {
		weights = weights.Div(weights.Sum(1).Unsqueeze(1))
	}
	return weights, chosen
}

// A mixer adds up the results of each token's chosen experts, with the given F32 weights.
// Those two are [tokens, experts per token].
type mixer func(p *Pass, x, weights, chosen *tensor.Tensor) *tensor.Tensor

// newMix declares the experts at s.
func (e Experts) newMix(s Scope) mixer {
	gateUpProj := newExpertLinear(s.In("gate_up_proj"), e.Count, e.Hidden, 2*e.Intermediate, "gate_proj", "up_proj")
	downProj := newExpertLinear(s.In("down_proj"), e.Count, e.Intermediate, e.Hidden, "down_proj")
	return newMixer(gateUpProj, downProj, e.PerToken, func(gateUp *tensor.Tensor) *tensor.Tensor {
		halves := gateUp.Split(2, e.Intermediate)
		return e.Activation(halves[0]).Mul(halves[1])
	})
}

// newMixer returns the mixer of experts that compute down(activation(up(x))).
func newMixer(up, down expertLinear, perToken int, activation Activation) mixer {
	count := up.Shape[0]
	up.PerToken, down.PerToken = perToken, perToken
	return func(p *Pass, x, weights, chosen *tensor.Tensor) *tensor.Tensor {
		r := newRouting(chosen, count, blockRows(chosen.Size(), count))
		p = p.ForTokens(func(t *tensor.Tensor) *tensor.Tensor { return t.Take(0, r.tokenOfRow()) })
		hidden := r.multiply(p, up, r.dispatch(x))
		if up.Biased {
			hidden = hidden.Add(p.bias(up.Module).Take(0, r.expertOfBlock).Unsqueeze(1))
		}
		// down is linear, so the weights can come before it. The backward pass then does
		// not need its result, which is the layer's largest tensor.
		hidden = activation(hidden).Mul(r.perRow(weights.Cast(p.DType)))
		y := r.combine(r.multiply(p, down, hidden))
		if down.Biased {
			perExpert := chosen.OneHot(tensor.F32, count).Mul(weights.Unsqueeze(2)).Sum(1)
			y = y.Add(perExpert.Cast(p.DType).MatMul(p.bias(down.Module)))
		}
		return y
	}
}
