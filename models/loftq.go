package models

import (
	"math"

	"github.com/heddle-ml/heddle/tensor"
)

// withLoftQ gives a LoRA pair the first values that make up, as far as its rank
// allows, for what quantising took from a module's weight. This is LoftQ with one
// iteration, which leaves the quantised base as it is. Unlike PEFT's it divides
// the pair's scale out, so it holds for any alpha.
func (m *Model) withLoftQ(mod *module, down, up part, scale float64, seed uint64) (a, b part) {
	w, rank := mod.weight, down.shape[0]
	lost := w.unquantized().Sub(w.elements().Cast(m.options.DType).Cast(tensor.F32))
	left := leadingColumns(lost, tensor.Normal(randomKey(seed, mod.path), mod.shape[1], rank))
	right := left.T().MatMul(lost)
	// Give the two the same norm, as the square roots of the singular values would.
	size := frobenius(right).MulConst(1 / math.Sqrt(float64(rank))).Sqrt()
	down.initial = func(uint64) *tensor.Tensor { return right.Div(size).MulConst(1 / math.Sqrt(scale)) }
	up.initial = func(uint64) *tensor.Tensor { return left.Mul(size).MulConst(1 / math.Sqrt(scale)) }
	return down, up
}

// leadingColumns returns orthonormal columns, as many as start has, that nearly
// span x's leading left singular vectors. It finds them by subspace iteration,
// which needs only products, and so runs on any device.
func leadingColumns(x, start *tensor.Tensor) *tensor.Tensor {
	const rounds = 8
	left := orthonormal(x.MatMul(start))
	for range rounds {
		left = orthonormal(x.MatMul(orthonormal(x.T().MatMul(left))))
	}
	return left
}

// orthonormal returns x with its singular values moved to 1, by the iteration of
// Newton and Schulz. A step multiplies the small ones by 1.5 and lets none pass 1,
// so a direction that is too faint for these steps is only left short.
func orthonormal(x *tensor.Tensor) *tensor.Tensor {
	const steps = 16
	x = x.Div(frobenius(x))
	for range steps {
		x = x.MulConst(1.5).Sub(x.MatMul(x.T().MatMul(x)).MulConst(0.5))
	}
	return x
}

// frobenius returns the norm of x, and never 0.
func frobenius(x *tensor.Tensor) *tensor.Tensor { return x.Mul(x).Sum().AddConst(1e-30).Sqrt() }
