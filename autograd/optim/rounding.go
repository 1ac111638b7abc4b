package optim

import "github.com/heddle-ml/heddle/tensor"

// roundStochastically rounds the F32 x to one of the two nearest values of a 16-bit dtype, with
// the probabilities that make x the mean. It leaves a value of that dtype as it is. The key is as for [tensor.Tensor.Dropout].
func roundStochastically(x *tensor.Tensor, dtype tensor.DType, key *tensor.Tensor) *tensor.Tensor {
	const exponentBits = 0x7f800000
	// Below smallest the spacing stays the same. For BF16 that limit only keeps it a normal F32.
	epsilon, smallest := 0x1p-7, 0x1p-100
	if dtype == tensor.F16 {
		epsilon, smallest = 0x1p-10, 0x1p-14
	}
	power := x.Bitcast(tensor.I32).And(tensor.Full(tensor.I32, exponentBits)).Bitcast(tensor.F32)
	spacing := power.Maximum(tensor.Full(tensor.F32, smallest)).MulConst(epsilon)
	steps := x.Div(spacing)
	below := steps.Floor()
	up := tensor.Uniform(key, x.Shape()[key.Rank():]...).Less(steps.Sub(below))
	return below.Add(up.Cast(tensor.F32)).Mul(spacing).Cast(dtype)
}
