package weights

import (
	"github.com/heddle-ml/heddle/internal/codebook"
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

// A quantizer packs an F32 matrix of the given shape. Each call of matrix builds a new
// graph of it, so the device never holds the floats of more than one weight.
type quantizer func(matrix func() *tensor.Tensor, shape []int) packing

// NoQuant is the value of Options.Quant that leaves floats as they are.
const NoQuant = "none"

// quantizers holds the values of Options.Quant.
var quantizers = map[string]quantizer{
	NoQuant: nil,
	"nf4":   quantizeNF4,
	"int8":  quantizeAffine(8, 128),
	"int4":  quantizeAffine(4, 64),
	"int2":  quantizeAffine(2, 32),
}

// quantizeNF4 does what bitsandbytes does with double quantisation.
func quantizeNF4(matrix func() *tensor.Tensor, shape []int) packing {
	format := blockFormat{Shape: shape, Block: 64, NestedBlock: 256}
	arrays := func() []*tensor.Tensor {
		nf4, dynamic := codebook.NF4(), codebook.Signed()
		codes, scales := encodeBlocks(nf4, matrix(), format.Block)
		offset := scales.Mean()
		scaleCodes, nested := encodeBlocks(dynamic, scales.Sub(offset), format.NestedBlock)
		return []*tensor.Tensor{
			codes.Pack(4).Reshape(-1),
			scaleCodes.Reshape(-1).Slice(0, 0, scales.Size()).Cast(tensor.U8),
			tensor.Concat(0, tensor.FromSlice(nf4.Values), tensor.FromSlice(dynamic.Values), offset.Reshape(1), nested),
		}
	}
	return packing{arrays, format.unpack}
}

// encodeBlocks cuts the F32 x into blocks, and returns their codes, [blocks, size], and
// scales, [blocks]. Zeros fill the last block.
func encodeBlocks(table *codebook.Table, x *tensor.Tensor, size int) (codes, scales *tensor.Tensor) {
	return table.Book().Encode(x.Reshape(-1).Pad(0, 0, (size-x.Size()%size)%size).Reshape(-1, size))
}

// quantizeAffine spaces the codes evenly from the least to the largest element
// of each group of inputs. A row that ends within a group repeats its last
// element to fill it, which leaves that range as it is.
func quantizeAffine(bits, group int) quantizer {
	return func(matrix func() *tensor.Tensor, shape []int) packing {
		out, in := shape[0], shape[1]
		arrays := func() []*tensor.Tensor {
			x := matrix()
			if short := ceilDiv(in, group)*group - in; short > 0 {
				x = tensor.Concat(1, x, x.Slice(1, in-1, in).Expand(out, short))
			}
			q := x.Quantize(bits, group)
			return []*tensor.Tensor{q.Codes, q.Scale, q.Zero}
		}
		return packing{arrays, func(a []*tensor.Tensor) *tensor.Tensor {
			return tensor.Quantized{Bits: bits, Codes: a[0], Scale: a[1], Zero: a[2]}.Dequantize(tensor.F32).Slice(1, 0, in)
		}}
	}
}

// quantizeStack packs an array of any rank as the matrix of all its rows.
func quantizeStack(quantize quantizer, array func() *tensor.Tensor, shape []int) packing {
	in := shape[len(shape)-1]
	p := quantize(func() *tensor.Tensor { return array().Reshape(-1, in) }, []int{ir.Size(shape) / in, in})
	return packing{p.arrays, func(arrays []*tensor.Tensor) *tensor.Tensor { return p.unpack(arrays).Reshape(shape...) }}
}
