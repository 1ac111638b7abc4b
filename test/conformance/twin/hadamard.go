package twin

import (
	mathbits "math/bits"

	"github.com/heddle-ml/heddle/tensor"
)

// Hadamard is the twin of [tensor.Tensor.Hadamard]. It multiplies by the matrix, whose entry
// (i, j) is -1 where i and j share an odd number of bits.
func (x *Value) Hadamard() *Value {
	const n = 32
	signs := Tabulate(tensor.F32, func(i int) float64 { return float64(1 - mathbits.OnesCount(uint(i/n&(i%n)))%2*2) }, n, n)
	return x.Cast(tensor.F32).Reshape(size(x.shape)/n, n).MatMul(signs).Reshape(x.shape...).Cast(x.dtype).As(x.Tensor.Hadamard())
}
