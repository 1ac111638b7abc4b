package weights

import "github.com/heddle-ml/heddle/tensor"

// smoothing returns the factors that divide m's inputs before they are rounded to 8 bits, or nil.
//
// At a row's first token a few activations of the gated MLPs are thousands of times the others, and a late block
// cancels what an early one adds. That leaves only their rounding errors. The weights show which inputs are that
// large, so no data is needed to find them. A factor above 8 would cost the other columns more precision than it saves.
// Factors are powers of two, which BF16 holds and inverts exactly.
func (m *Module) smoothing() *tensor.Tensor {
	const (
		largest  = 8
		exponent = 0x7f800000
	)
	var size *tensor.Tensor
	switch {
	case m.GateUp != nil:
		size = gatedSizes(m.GateUp)
	case m.Norm != nil:
		size = normedSizes(m.Norm)
	default:
		return nil
	}
	size = size.AddConst(0x1p-100)
	return size.Div(size.Mean()).Clamp(1, largest).Bitcast(tensor.I32).And(i32(exponent)).Bitcast(tensor.F32).Cast(tensor.BF16)
}

// gatedSizes returns, for each product of a gate and a value, the product of the lengths of their rows.
func gatedSizes(gateUp []*Module) *tensor.Tensor {
	var squares []*tensor.Tensor
	for _, m := range gateUp {
		rows := m.Weight.Floats().Cast(tensor.F32)
		squares = append(squares, rows.Mul(rows).Sum(1))
	}
	lengths := tensor.Concat(0, squares...).Sqrt().Reshape(2, -1).Split(0, 1, 1)
	return lengths[0].Mul(lengths[1]).Squeeze(0)
}

// normedSizes returns the magnitude of a norm's scale.
func normedSizes(norm *Module) *tensor.Tensor {
	scale := norm.Weight.Floats().Cast(tensor.F32)
	if norm.ZeroCentered {
		scale = scale.AddConst(1)
	}
	return scale.Abs()
}
