package conformance

import (
	"fmt"
	"testing"

	"github.com/heddle-ml/heddle/tensor"
	"github.com/heddle-ml/heddle/test/conformance/twin"
)

// packedCodes returns random codes [rows, cols], and the words that hold them.
func (r *rig) packedCodes(bits, rows, cols int) (codes, words *twin.Value) {
	codes, perWord := twin.Whole(r.rand, tensor.I32, 0, 1<<bits, rows, cols), 32/bits
	known := codes.Want()
	return codes, twin.Tabulate(tensor.I32, func(i int) float64 {
		var word uint32
		for j, code := range known[i*perWord:][:perWord] {
			word |= uint32(code.Value) << (j * bits)
		}
		return float64(int32(word))
	}, rows, cols/perWord)
}

func TestPack(t *testing.T) {
	t.Parallel()
	for _, bits := range []int{2, 4, 8} {
		each(t, fmt.Sprint(bits, " bits"), func(r *rig) {
			codes, words := r.packedCodes(bits, 7, 48)
			r.check(is("Pack", words.As(codes.AddConst(-256).Tensor.Pack(bits))), is("Unpack", codes.As(words.Tensor.Unpack(bits))))
		})
	}
}

func TestQuantize(t *testing.T) {
	t.Parallel()
	for i, bits := range []int{2, 4, 8} {
		d := twin.Floats[i]
		each(t, fmt.Sprint(bits, " bits of ", d), func(r *rig) {
			const rows, groups, group = 5, 3, 32
			top := float64(int(1)<<bits - 1)
			x := twin.Concat(0, r.gaussian(d, rows-1, groups, group), twin.Full(d, 0.7, 1, groups, group))
			q := x.Reshape(rows, groups*group).Tensor.Quantize(bits, group)
			wide := x.Cast(tensor.F32)
			scale := wide.Max(2).Sub(wide.Min(2)).MulConst(1 / top).Cast(d)
			steps := wide.Sub(wide.Min(2).Unsqueeze(2)).Zip(twin.Div, scale.Cast(tensor.F32).Unsqueeze(2)).Map(twin.Nearest)
			codes := steps.Zip(twin.Minimum, twin.Full(tensor.F32, top)).Cast(tensor.I32).Reshape(rows, groups*group)
			r.check(is("Zero", x.Min(2).As(q.Zero)), is("Scale", scale.As(q.Scale)), is("Codes", codes.As(q.Codes.Unpack(bits))))
		})
	}
}

// TestProjectionsOfOneRow has matrices of several widths that share a launch, and a K that
// the threads divide unevenly.
func TestProjectionsOfOneRow(t *testing.T) {
	t.Parallel()
	for i, k := range []int{64, 576, 2112} {
		for _, packed := range []bool{false, true} {
			each(t, fmt.Sprint(k, packed), func(r *rig) {
				d := twin.Floats[(i+1)%3]
				x := r.gaussian(d, 1, k)
				var claims []claim
				for _, n := range []int{64, 16, 48} {
					weight := r.gaussian(d, n, k)
					if packed {
						codes, words := r.packedCodes(4, n, k)
						table, scale := r.gaussian(tensor.F32, 16), r.gaussian(tensor.F32, n, k/64)
						q := tensor.Quantized{Bits: 4, Codes: words.Tensor, Scale: scale.Tensor, Table: table.Tensor}
						weight = table.Take(0, codes.Reshape(n, k/64, 64)).Mul(scale.Unsqueeze(2)).Cast(d).Reshape(n, k).As(q.Dequantize(d))
					}
					claims = append(claims, is(fmt.Sprint(n, " columns"), x.MatMul(weight.T()).Add(r.gaussian(d, n))))
				}
				r.check(claims...)
			})
		}
	}
}

// TestDequantizedMatMul has weights that are unpacked in registers for few rows,
// and into scratch memory for many.
func TestDequantizedMatMul(t *testing.T) {
	t.Parallel()
	const n, k = 72, 256
	for i, c := range []struct {
		bits, group int
		table       bool
	}{{4, 64, true}, {4, 128, false}, {8, k, false}, {2, 16, false}} {
		for j, m := range []int{1, 9, 40} {
			d := twin.Floats[(i+j)%3]
			each(t, fmt.Sprintf("%+v/%d rows of %v", c, m, d), func(r *rig) {
				codes, words := r.packedCodes(c.bits, n, k)
				table, scale, zero := r.gaussian(tensor.F32, 1<<c.bits), r.gaussian(d, n, k/c.group), r.gaussian(d, n, k/c.group)
				perGroup := func(x *twin.Value) *twin.Value { return x.Cast(tensor.F32).Unsqueeze(2) }
				codes = codes.Reshape(n, k/c.group, c.group)
				q := tensor.Quantized{Bits: c.bits, Codes: words.Tensor, Scale: scale.Tensor, Zero: zero.Tensor}
				weight := codes.Cast(tensor.F32).Mul(perGroup(scale)).Add(perGroup(zero))
				if c.table {
					q.Table, q.Zero, weight = table.Tensor, nil, table.Take(0, codes).Mul(perGroup(scale))
				}
				weight, x := weight.Cast(d).Reshape(n, k).As(q.Dequantize(d)), r.gaussian(d, m, k)
				r.check(r.withGradients("matmul", x.MatMul(weight.T()), x)...)
			})
		}
	}
}

// TestFewRowsByPackedWeight has a LoRA pair and a bias beside the weight, and sizes of K
// that end within an iteration of the loop and within an MMA atom.
func TestFewRowsByPackedWeight(t *testing.T) {
	t.Parallel()
	for _, d := range []tensor.DType{tensor.BF16, tensor.F16} {
		for _, c := range []struct{ m, n, k, rank int }{{1, 21, 1088, 16}, {3, 40, 24, 1}, {20, 19, 320, 6}, {37, 130, 608, 16}, {70, 64, 40, 8}} {
			each(t, fmt.Sprintf("%+v of %v", c, d), func(r *rig) {
				codes, words := r.packedCodes(4, c.n, c.k)
				table, scale := r.gaussian(tensor.F32, 16), r.gaussian(tensor.F32, c.n, 1)
				q := tensor.Quantized{Bits: 4, Codes: words.Tensor, Scale: scale.Tensor, Table: table.Tensor}
				weight := table.Take(0, codes).Mul(scale).Cast(d).As(q.Dequantize(d))
				x, thin, up, bias := r.gaussian(d, c.m, c.k), r.gaussian(d, c.m, c.rank), r.gaussian(d, c.n, c.rank), r.gaussian(d, c.n)
				r.check(r.withGradients("layer", x.MatMul(weight.T()).Add(thin.MatMul(up.T())).Add(bias), thin)...)
			})
		}
	}
}

// TestBlocksOfRowsByPackedExperts has each block of rows pick one of some packed matrices.
func TestBlocksOfRowsByPackedExperts(t *testing.T) {
	t.Parallel()
	const experts, n, k, group = 3, 72, 128, 32
	for i, rows := range []int{1, 16} {
		d, bits := []tensor.DType{tensor.BF16, tensor.F16}[i], 4<<i
		each(t, fmt.Sprintf("%d rows of %v", rows, d), func(r *rig) {
			codes, words := r.packedCodes(bits, experts*n, k)
			scale := r.gaussian(tensor.F32, experts*n, k/group, 1)
			weights := codes.As(words.Tensor.Unpack(bits)).Reshape(experts*n, k/group, group).Cast(tensor.F32).Mul(scale).Cast(d).Reshape(experts, n, k)
			r.check(is("picked", r.gaussian(d, 2, rows, k).MatMul(weights.Take(0, twin.Whole(r.rand, tensor.I32, 0, experts, 2)).T())))
		})
	}
}

// TestTabulatedWeights has few rows by 4-bit codes, which a thread looks up in a
// table of their values wherever 32 or more of them share one.
func TestTabulatedWeights(t *testing.T) {
	t.Parallel()
	const n, k = 19, 384
	for i, group := range []int{16, 32, 96, 128} {
		d := []tensor.DType{tensor.BF16, tensor.F16}[i%2]
		for _, m := range []int{1, 12} {
			each(t, fmt.Sprintf("groups of %d/%d rows of %v", group, m, d), func(r *rig) {
				codes, words := r.packedCodes(4, n, k)
				codes = codes.As(words.Tensor.Unpack(4))
				x, scale, tables := r.gaussian(d, m, k), r.gaussian(tensor.F32, n, k/group, 1), r.gaussian(tensor.F32, n, k/group, 16)
				grouped := codes.Reshape(n, k/group, group)
				by := func(weight *twin.Value) *twin.Value { return x.MatMul(weight.Cast(d).Reshape(n, k).T()) }
				r.check(
					is("even steps", by(grouped.Cast(tensor.F32).AddConst(-8).Mul(scale))),
					is("a table for each group", by(tables.Gather(2, grouped))),
					is("a scale for each input", by(codes.Cast(tensor.F32).Mul(r.gaussian(tensor.F32, k)))))
			})
		}
	}
}

// TestPackedRowsSharedByHeads has an operand that a block unpacks once for several
// matmuls, whose results are stored or reduced.
func TestPackedRowsSharedByHeads(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ heads, length, k, width int }{{4, 150, 128, 128}, {3, 70, 24, 40}} {
		each(t, fmt.Sprintf("%+v", c), func(r *rig) {
			codes, words := r.packedCodes(4, 2*c.length, c.k)
			scale := r.gaussian(tensor.F16, 2*c.length, 1)
			q := tensor.Quantized{Bits: 4, Codes: words.Tensor, Scale: scale.Tensor}
			x := codes.Cast(tensor.F32).Mul(scale.Cast(tensor.F32)).Cast(tensor.F16).As(q.Dequantize(tensor.F16)).Reshape(2, 1, c.length, c.k)
			keys := func() *twin.Value { return x.MatMul(r.gaussian(tensor.F16, 2, c.heads, c.k, c.width)) }
			r.check(is("keys", keys()), is("scores", keys().Mul(r.gaussian(tensor.F16, 2, c.heads, 1, c.width)).Sum(3)))
		})
	}
}
