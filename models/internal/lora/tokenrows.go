package lora

import (
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// TokenRows replace some rows of an embedding or a head, and are trained. A nil
// *TokenRows replaces none.
type TokenRows struct {
	IDs    []int
	Values *tensor.Var // [len(IDs), hidden]
	slots  *tensor.Var // I32 [vocabulary]: each token's row in Values, or -1
}

// keepsBaseRow reports of each of slots whether the token keeps the base's row.
func keepsBaseRow(slots *tensor.Tensor) *tensor.Tensor { return slots.Less(tensor.Zeros(tensor.I32)) }

// replace returns a row for each of slots: the trained one, or that of base where the slot is -1.
func (r *TokenRows) replace(base, slots *tensor.Tensor) *tensor.Tensor {
	trained := r.Values.Value().Take(0, slots.Maximum(tensor.Zeros(tensor.I32))).Cast(base.DType())
	return tensor.Where(keepsBaseRow(slots).Unsqueeze(1), base, trained)
}

// Merge returns table with r's rows in their places, which may lie beyond its end.
func (r *TokenRows) Merge(table weights.Stored) weights.Stored {
	if r == nil {
		return table
	}
	return weights.Stored{DType: table.DType, Shape: []int{r.slots.Value().Size(), table.Shape[1]}, Rows: func(start, end int) *tensor.Tensor {
		base := tensor.Zeros(tensor.F32)
		if start < table.Shape[0] {
			base = padTo(table.Rows(start, min(end, table.Shape[0])).Cast(tensor.F32), 0, end-start)
		}
		return r.replace(base, r.slots.Value().Slice(0, start, end))
	}}
}

// Embed looks ids up in table, which may end before the trained rows.
func (r *TokenRows) Embed(table, ids *tensor.Tensor, dtype tensor.DType) *tensor.Tensor {
	if r == nil {
		return table.Take(0, ids).Cast(dtype)
	}
	slots := r.slots.Value().Take(0, ids)
	return r.replace(table.Take(0, tensor.Where(keepsBaseRow(slots), ids, tensor.Zeros(tensor.I32))).Cast(dtype), slots)
}

// Logits returns the head's outputs for x, given those of the base's head.
func (r *TokenRows) Logits(x, base *tensor.Tensor) *tensor.Tensor {
	if r == nil {
		return base
	}
	slots := r.slots.Value()
	trained := x.MatMul(r.Values.Value().Cast(x.DType()).T()).Take(1, slots.Maximum(tensor.Zeros(tensor.I32)))
	return tensor.Where(keepsBaseRow(slots), padTo(base, 1, slots.Size()), trained)
}

// Operands returns two matrices for which left·rightᵀ is the logits of x. The logits of
// the trained rows become more columns of x, which one-hot columns of the head select.
// The head thus stays a constant, and the backward pass computes no gradient of its size.
func (r *TokenRows) Operands(x, head *tensor.Tensor) (left, right *tensor.Tensor) {
	if r == nil {
		return x, head
	}
	const alignment = 64 // keeps K a multiple of the matmul's tiles
	columns, slots := (len(r.IDs)+alignment-1)/alignment*alignment, r.slots.Value().Unsqueeze(1)
	trained := x.MatMul(padTo(r.Values.Value(), 0, columns).Cast(x.DType()).T())
	head = tensor.Where(keepsBaseRow(slots), padTo(head, 0, slots.Size()), tensor.Zeros(head.DType()))
	return tensor.Concat(1, x, trained), tensor.Concat(1, head, slots.Equal(tensor.Arange(columns)).Cast(head.DType()))
}

// padTo appends zeros to t along an axis, up to the given size.
func padTo(t *tensor.Tensor, axis, size int) *tensor.Tensor {
	return t.Pad(axis, 0, max(size-t.Dim(axis), 0))
}
