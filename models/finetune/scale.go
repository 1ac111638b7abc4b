package finetune

import (
	"math"

	"github.com/heddle-ml/heddle/tensor"
)

// The first two are those of PyTorch's GradScaler.
const (
	firstScale  = 1 << 16
	growthSteps = 2000
	// A gradient that overflows even at leastScale is not a matter of range.
	leastScale = 1.0 / (1 << 8)
	// A run whose gradients are all 0 never overflows, and must not reach +Inf.
	greatestScale = 1 << 32
)

// A lossScale is the factor on the loss that keeps small fp16 gradients from
// becoming 0. It halves at an overflow and doubles after growthSteps without
// one. The zero value does not scale.
type lossScale struct {
	factor float64
	since  int // the step that first had factor
}

func firstLossScale(dtype tensor.DType) lossScale {
	if dtype != tensor.F16 {
		return lossScale{} // the others have fp32's range
	}
	return lossScale{firstScale, 1}
}

// at returns the factor of a step, if none before it overflows.
func (s lossScale) at(step int) float64 {
	if s.factor == 0 {
		return 1
	}
	return min(math.Ldexp(s.factor, (step-s.since)/growthSteps), greatestScale)
}

// halve answers an overflow, and reports whether the step is worth redoing.
func (s *lossScale) halve(step int) bool {
	if s.factor == 0 || s.at(step) <= leastScale {
		return false
	}
	*s = lossScale{s.at(step) / 2, step}
	return true
}
