package layers

import (
	"math"

	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// A SigmoidRouter weighs each expert by a sigmoid, in fp32. A stored bias shifts the scores
// by which experts are chosen, but not their weights. Consecutive experts form Groups, and
// a token chooses among the GroupsPerToken whose two best scores have the largest sum.
type SigmoidRouter struct {
	Hidden, Count, PerToken int
	Groups, GroupsPerToken  int
	Normalize               bool    // the weights of a token's experts are scaled to sum to 1
	Scale                   float64 // and then multiplied by this
}

// declare declares the router at s. The function's results are both [tokens, PerToken].
func (r SigmoidRouter) declare(s Scope) func(p *Pass, x *tensor.Tensor) (weights, chosen *tensor.Tensor) {
	matrix := s.In("weight").module(weights.Parameter, false, r.Count, r.Hidden) // a Parameter stays in fp32
	bias := s.In("e_score_correction_bias").module(weights.Parameter, false, r.Count)
	matrix.Gate, matrix.Init = true, weights.FanInUniform

	return func(p *Pass, x *tensor.Tensor) (weights, chosen *tensor.Tensor) {
		scores := x.Cast(tensor.F32).MatMul(p.weight(matrix, tensor.F32).T()).Sigmoid()
		_, chosen = r.maskGroups(scores.Add(p.weight(bias, tensor.F32))).TopK(1, r.PerToken)
		weights = scores.Gather(1, chosen)
		if r.Normalize {
			weights = weights.Div(weights.Sum(1).Unsqueeze(1).AddConst(1e-20))
		}
		return weights.MulConst(r.Scale), chosen
	}
}

// maskGroups sets the scores of the groups that a token does not choose to -∞.
func (r SigmoidRouter) maskGroups(scores *tensor.Tensor) *tensor.Tensor {
	if r.GroupsPerToken == r.Groups {
		return scores
	}
	grouped := scores.Reshape(scores.Dim(0), r.Groups, -1)
	best, _ := grouped.TopK(2, 2)
	_, groups := best.Sum(2).TopK(1, r.GroupsPerToken)
	kept := groups.Unsqueeze(2).Equal(tensor.Arange(r.Groups)).Max(1)
	return tensor.Where(kept.Unsqueeze(2), grouped, tensor.Full(tensor.F32, math.Inf(-1))).Reshape(scores.Shape()...)
}

// NewWithSigmoidRouter declares DeepSeek-V3's kind of mixture at s, in which r chooses among
// e's experts, and every token also goes through a shared MLP that has no gate.
func (e Experts) NewWithSigmoidRouter(s Scope, r SigmoidRouter) Layer {
	route, mix := r.declare(s.In("gate")), e.newMix(s.In("experts"))
	shared := MLP{Hidden: e.Hidden, Intermediate: e.SharedIntermediate, Activation: e.Activation}.New(s.In("shared_experts"))
	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		weights, chosen := route(p, x)
		return mix(p, x, weights, chosen).Add(shared(p, x))
	}
}
