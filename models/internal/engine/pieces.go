package engine

import (
	"math"

	"github.com/heddle-ml/heddle/tensor"
)

// A step has few rows and the vocabulary is long, so a reduction along a row of logits would keep
// few of a GPU's multiprocessors busy. These reduce pieces of rows first.

const pieceSize = 2048

// pieces returns [rows, pieces, size], padded with a value.
func pieces(x *tensor.Tensor, padding float64) *tensor.Tensor {
	rows, n := x.Dim(0), x.Dim(1)
	size := min(n, pieceSize)
	return tensor.Concat(1, x, tensor.Full(x.DType(), padding, rows, roundUp(n, size)-n)).Reshape(rows, -1, size)
}

func rowSum(x *tensor.Tensor) *tensor.Tensor { return pieces(x, 0).Sum(2).Sum(1) }

func rowMax(x *tensor.Tensor) *tensor.Tensor { return pieces(x, math.Inf(-1)).Max(2).Max(1) }

// rowArgMax returns the first position of each row's largest element.
func rowArgMax(x *tensor.Tensor) *tensor.Tensor {
	p := pieces(x, math.Inf(-1))
	best := p.Max(2).ArgMax(1)
	return best.MulConst(float64(p.Dim(2))).Add(p.ArgMax(2).Gather(1, best.Unsqueeze(1)).Reshape(-1))
}
