package layers

import (
	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// An input is the x that one or more linear layers multiply by their frozen weights.
//
// In int8 they share its quantised form. Their gradients share a scale for each token too, so
// that the gradient of x is a single sum of integers. For that, each layer's gradient rule only
// records its gradient, and the rule of the older tensor junction then takes them all.
type input struct {
	x       *tensor.Tensor
	experts *tensor.Tensor // the matrix of a stack that each block of x takes, or nil
	// lowRank has the results of those layers' first LoRA matmuls, if they were computed together.
	lowRank map[*weights.Module]*tensor.Tensor

	quantized weights.Int8
	junction  *tensor.Tensor
	recorded  []recordedGradient
}

type recordedGradient struct {
	weight *weights.Weight
	grad   *tensor.Tensor
}

// pick returns the matrices of a stack that the blocks take. Matmuls read them in place.
func (in *input) pick(stack *tensor.Tensor) *tensor.Tensor {
	if in.experts == nil {
		return stack
	}
	return stack.Take(0, in.experts)
}

// times returns x·Wᵀ for the weight of m.
func (in *input) times(p *Pass, m *weights.Module) *tensor.Tensor {
	const fewTokens = 128 // for so few, unpacking a weight in registers is faster than rounding it to int8 first
	w := p.Adapter.Weight(m)
	if multiplied, held := w.InInt8(); held || multiplied && (p.Cache == nil || p.Positions.Size() > fewTokens) {
		return in.timesInt8(w)
	}
	return in.x.MatMul(in.pick(p.weight(m, p.DType)).T())
}

func (in *input) timesInt8(w *weights.Weight) *tensor.Tensor {
	if in.junction == nil {
		rotated := w.RotateInput(in.x) // layers that share an input smooth it alike
		in.quantized = weights.RoundToInt8(rotated, weights.RowScale(rotated))
		in.junction = withAdjoint(tensor.Zeros(tensor.F32), in.x, func(*tensor.Tensor) *tensor.Tensor { return in.gradient() })
	}
	x, matrix := in.quantized, w.Rotated()
	y := x.Codes.MatMul(in.pick(matrix.Codes).T()).Cast(tensor.F32).Mul(x.Scale).Mul(in.pick(matrix.Scale).T())
	return autograd.WithGradient(y.Cast(in.x.DType()), []*tensor.Tensor{in.junction}, func(g *tensor.Tensor) []*tensor.Tensor {
		in.recorded = append(in.recorded, recordedGradient{w, g})
		return []*tensor.Tensor{tensor.Zeros(tensor.F32)}
	})
}

// gradient returns the sum of grad·W over the recorded gradients, and forgets them. The scales of
// a weight lie along K here, so they go into the gradient before that is quantised.
func (in *input) gradient() *tensor.Tensor {
	var grads, matrices []*tensor.Tensor
	scale, sum := tensor.Zeros(tensor.F32), tensor.Zeros(tensor.I32)
	for _, r := range in.recorded {
		matrix := r.weight.Rounded()
		grad := r.grad.Cast(tensor.F32).Mul(in.pick(matrix.Scale).T())
		grads, matrices, scale = append(grads, grad), append(matrices, in.pick(matrix.Codes)), scale.Maximum(weights.RowScale(grad))
	}
	for i, grad := range grads {
		sum = sum.Add(weights.RoundToInt8(grad, scale).Codes.MatMul(matrices[i]))
	}
	in.recorded = nil
	return sum.Cast(tensor.F32).Mul(scale).Cast(in.x.DType())
}
