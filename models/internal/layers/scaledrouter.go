package layers

import (
	"math"

	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// NewWithScaledRouter declares Gemma 4's experts in the block s. Their input goes through
// norm first. The router has a norm of its own, and a learned factor for each expert.
func (e Experts) NewWithScaledRouter(s Scope, norm Layer, epsilon float64) Layer {
	router := s.In("router")
	scale, perExpert := router.In("scale").module(weights.Parameter, false, e.Hidden), router.In("per_expert_scale").module(weights.Parameter, false, e.Count)
	scale.Init, perExpert.Init = ones, ones
	proj := NewLinear(router.In("proj"), e.Hidden, e.Count, false)
	proj.Gate = true
	mix := e.newMix(s.In("experts"))

	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		scaled := x.RMSNorm(epsilon).Mul(p.weight(scale, p.DType)).MulConst(1 / math.Sqrt(float64(e.Hidden)))
		shares, chosen := e.choose(p, proj.Forward(p, scaled))
		return mix(p, norm(p, x), shares.Mul(p.weight(perExpert, tensor.F32).Take(0, chosen)), chosen)
	}
}
