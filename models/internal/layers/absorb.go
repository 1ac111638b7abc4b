package layers

import "github.com/heddle-ml/heddle/tensor"

// A headMatrices is a linear layer without a bias, seen as a matrix for each head. Latent attention
// applies a part of each one, or its transpose, to that head alone. What the adapter adds is
// kept apart from the weight, since each token may have its own.
type headMatrices struct {
	w     *tensor.Tensor // [heads, out, in]
	a, b  *tensor.Tensor // [rank, in] and [heads, out, rank], or nil
	gains *tensor.Tensor // F32 [heads, tokens or 1, out], or nil
	// perAdapter turns products with a or b, [heads, tokens, rank], into those of each token's adapter.
	perAdapter func(*tensor.Tensor) *tensor.Tensor
}

func (l Linear) byHeads(p *Pass, heads int) headMatrices {
	w := p.weight(l.Module, p.DType)
	var m headMatrices
	switch pair, stacked := p.Adapter.Pair(l.Module), p.Stack.Pair(l.Module); {
	case pair != nil:
		m.a, m.b = pair.A.Value().Cast(p.DType), pair.B.Value().Cast(p.DType)
		m.perAdapter = func(t *tensor.Tensor) *tensor.Tensor { return t.MulConst(pair.Scale) }
		if pair.Magnitude != nil {
			m.gains = pair.Gain(l.Module, w).Unsqueeze(0)
		}
	case stacked != nil:
		m.a, m.b = stacked.Matrices()
		m.perAdapter = func(t *tensor.Tensor) *tensor.Tensor { return stacked.Select(t, p.Slots) }
		m.gains = stacked.Gains(p.Slots)
	}
	m.w = w.Reshape(heads, -1, w.Dim(1))
	if m.b != nil {
		m.b = m.b.Reshape(heads, -1, m.b.Dim(1))
	}
	if m.gains != nil {
		m.gains = m.gains.Reshape(m.gains.Dim(0), heads, -1).Transpose(0, 1)
	}
	return m
}

// outputs returns the matrices of a range of each head's outputs.
func (m headMatrices) outputs(from, to int) headMatrices {
	m.w = m.w.Slice(1, from, to)
	if m.b != nil {
		m.b = m.b.Slice(1, from, to)
	}
	if m.gains != nil {
		m.gains = m.gains.Slice(2, from, to)
	}
	return m
}

// apply maps [tokens, heads, in] to [tokens, heads, out].
func (m headMatrices) apply(x *tensor.Tensor) *tensor.Tensor {
	x = x.Transpose(0, 1)
	y := x.MatMul(m.w.T())
	if m.a != nil {
		y = y.Add(m.perAdapter(x.MatMul(m.a.T())).MatMul(m.b.T()))
	}
	return m.scale(y).Transpose(0, 1)
}

// applyTransposed maps [tokens, heads, out] to [tokens, heads, in].
func (m headMatrices) applyTransposed(y *tensor.Tensor) *tensor.Tensor {
	y = m.scale(y.Transpose(0, 1))
	x := y.MatMul(m.w)
	if m.a != nil {
		x = x.Add(m.perAdapter(y.MatMul(m.b)).MatMul(m.a))
	}
	return x.Transpose(0, 1)
}

func (m headMatrices) scale(y *tensor.Tensor) *tensor.Tensor {
	if m.gains == nil {
		return y
	}
	return y.Cast(tensor.F32).Mul(m.gains).Cast(y.DType())
}
