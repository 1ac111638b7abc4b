package lora

import (
	"math"

	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// loftQ initialises a LoRA pair as the best approximation of its rank to the
// quantisation error of a module's weight. This is LoftQ with one
// iteration, which leaves the quantised base as it is. Unlike PEFT's it divides
// the pair's scale out, so it holds for any alpha.
func (b *Base) loftQ(m *weights.Module, pa, pb param, scale float64, seed uint64) (newA, newB param) {
	w, rank := m.Weight, pa.shape[0]
	residual := w.Unquantized().Sub(w.Floats().Cast(b.DType).Cast(tensor.F32))
	left := leadingColumns(residual, tensor.Normal(weights.RandomKey(seed, m.Path), m.Shape[1], rank))
	right := left.T().MatMul(residual)
	// Give the two the same norm, as the square roots of the singular values would.
	size := frobenius(right).MulConst(1 / math.Sqrt(float64(rank))).Sqrt()
	return fixed(pa.name, pa.shape, func() *tensor.Tensor { return right.Div(size).MulConst(1 / math.Sqrt(scale)) }),
		fixed(pb.name, pb.shape, func() *tensor.Tensor { return left.Mul(size).MulConst(1 / math.Sqrt(scale)) })
}

// leadingColumns returns orthonormal columns, as many as start has, that nearly
// span x's leading left singular vectors. It finds them by subspace iteration,
// which needs only matmuls, and so runs on any device.
func leadingColumns(x, start *tensor.Tensor) *tensor.Tensor {
	const rounds = 8
	left := orthonormal(x.MatMul(start))
	for range rounds {
		left = orthonormal(x.MatMul(orthonormal(x.T().MatMul(left))))
	}
	return left
}

// orthonormal returns x with its singular values moved to 1, by the iteration of
// Newton and Schulz. A step multiplies the small ones by 1.5 and lets none exceed 1,
// so a singular value that is too small for these steps just stays below 1.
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
