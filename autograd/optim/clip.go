package optim

import "github.com/heddle-ml/heddle/tensor"

// ClipNorm scales gradients so that their joint L2 norm is at most limit, as
// torch.nn.utils.clip_grad_norm_ does. It returns them in F32, with the norm
// that they had. A limit of 0 clips nothing.
func ClipNorm(grads []*tensor.Tensor, limit float64) (clipped []*tensor.Tensor, norm *tensor.Tensor) {
	squares := []*tensor.Tensor{tensor.Zeros(tensor.F32, 0)}
	for _, g := range grads {
		g = g.Cast(tensor.F32)
		clipped, squares = append(clipped, g), append(squares, g.Mul(g).Sum().Reshape(1))
	}
	norm = tensor.Concat(0, squares...).Sum().Sqrt()
	if limit > 0 {
		scale := tensor.Full(tensor.F32, limit).Div(norm.AddConst(1e-6)).Minimum(tensor.Full(tensor.F32, 1))
		for i, g := range clipped {
			clipped[i] = g.Mul(scale)
		}
	}
	return clipped, norm
}
