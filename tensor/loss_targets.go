package tensor

import (
	"fmt"
	"slices"
)

// The losses here compare a tensor with a target of its shape. Like CrossEntropy they are F32, and are not reduced.

// withTarget returns t and target as F32. They do not broadcast, since [n, 1] against
// [n] would give n² losses and no error.
func (t *Tensor) withTarget(op string, target *Tensor) (x, y *Tensor) {
	floats.require(op, t)
	if !slices.Equal(t.shape(), target.shape()) {
		panic(misuse(op, "the target must have the same shape", t, target))
	}
	return t.Cast(F32), target.Cast(F32)
}

// MSELoss returns (t - target)² for each element, as F32; call Mean for their mean.
// It panics unless t is of floats and target, which may have any dtype, has t's shape.
func (t *Tensor) MSELoss(target *Tensor) *Tensor {
	x, y := t.withTarget("MSELoss", target)
	return x.Sub(y).Pow(2)
}

// L1Loss is like [Tensor.MSELoss], for |t - target|.
func (t *Tensor) L1Loss(target *Tensor) *Tensor {
	x, y := t.withTarget("L1Loss", target)
	return x.Sub(y).Abs()
}

// HuberLoss is like [Tensor.MSELoss], for d²/2 where d = |t - target| is at most delta,
// and delta·(d - delta/2) beyond. It also panics unless delta is positive.
func (t *Tensor) HuberLoss(target *Tensor, delta float64) *Tensor {
	x, y := t.withTarget("HuberLoss", target)
	if !(delta > 0) {
		panic(misuse("HuberLoss", fmt.Sprintf("delta %v must be positive", delta), t))
	}
	miss := x.Sub(y)
	slope := miss.Clamp(-delta, delta)
	return slope.Mul(miss.Sub(slope.MulConst(0.5))).withGradient(miss, func(g, _ *Tensor) *Tensor {
		return g.Mul(slope)
	})
}

// BinaryCrossEntropy is like [Tensor.MSELoss], for the cross-entropy of the logits t
// against target probabilities or Bools. It is PyTorch's
// binary_cross_entropy_with_logits, so apply no Sigmoid first.
func (t *Tensor) BinaryCrossEntropy(target *Tensor) *Tensor {
	x, y := t.withTarget("BinaryCrossEntropy", target)
	// The large terms cancel before the small one is added.
	loss := x.ReLU().Sub(x.Mul(y)).Add(x.Abs().Neg().Exp().Log1p())
	return loss.withGradients(x, y, func(g *Tensor) (dx, dy *Tensor) {
		return g.Mul(x.Sigmoid().Sub(y)), g.Mul(x).Neg()
	})
}

// KLDivergence returns KL(p ‖ q) as F32 [...], where q is the softmax of the logits t,
// [..., classes], and p is that of the logits target. Log-probabilities are logits
// too. A class that p rules out adds nothing. It panics as [Tensor.MSELoss] does.
func (t *Tensor) KLDivergence(target *Tensor) *Tensor {
	x, y := t.withTarget("KLDivergence", target)
	classes := t.axis("KLDivergence", -1)
	logP, zero := y.LogSoftmax(classes), Zeros(F32)
	p := logP.Exp()
	return p.Mul(Where(p.Equal(zero), zero, logP.Sub(x.LogSoftmax(classes)))).Sum(classes)
}
