package conformance

import (
	"fmt"

	"github.com/heddle-ml/heddle/tensor"
	"github.com/heddle-ml/heddle/test/conformance/twin"
)

// The steps here build the patterns that the planner rewrites, which single ops would
// almost never form by chance. Their intermediate values join the graph, so later steps
// and the outputs may share them.

// spacedSlices draws count slices of x along an axis. They start at equal
// distances, or at two alternating ones, except that the last is sometimes out of step.
func (g *graph) spacedSlices(x *twin.Value, axis, count int) (parts []*twin.Value) {
	n := x.Shape()[axis]
	step, extra := g.upTo((n-1)/count), g.upTo(min((n-1)/count/2, 1))
	start := func(i int) int { return i*step + i/2*extra }
	width := min(1+g.upTo(n-1-start(count-1)), max(2*n/count, 1))
	for i := range count {
		first := start(i)
		if i == count-1 && g.oneIn(6) {
			first = n - width
		}
		parts = append(parts, g.add(x.Slice(axis, first, first+width), "Slice", x, axis, first, first+width))
	}
	return parts
}

// im2col concatenates regularly spaced slices, which the planner reads as one window.
func (g *graph) im2col(x *twin.Value) {
	if hasRoom(x, 1, 2) {
		parts, axis := g.spacedSlices(x, g.axis(x), 3+g.upTo(3)), g.axis(x)
		g.add(twin.Concat(axis, parts...), "Concat of those slices", axis)
	}
}

// paddedSum adds up slices that are padded back to the size of x, as their gradients are.
func (g *graph) paddedSum(x *twin.Value) {
	if !hasRoom(x, 1, 1) || x.DType() == tensor.Bool {
		return
	}
	var sum *twin.Value
	for range 2 + g.upTo(3) {
		term := x
		for range 1 + g.upTo(1) {
			axis := g.axis(x)
			n := x.Shape()[axis]
			width := 1 + g.upTo(n/3)
			from, to := g.upTo(n-width), g.upTo(n-width)
			term = g.add(term.Slice(axis, from, from+width).Pad(axis, to, n-width-to), "Slice and Pad", term, axis, from, width, to)
		}
		if sum != nil {
			term = g.add(sum.Add(term), "Add", sum, term)
		}
		sum = term
	}
}

// taps adds up the matmuls of regularly spaced slices, which the planner makes one matmul.
func (g *graph) taps(x *twin.Value) {
	if !hasRoom(x, 2, 1) || !x.DType().IsFloat() || x.Shape()[len(x.Shape())-1] > 130 {
		return
	}
	parts := g.spacedSlices(x, g.axis(x), 3+g.upTo(3))
	k, n := parts[0].Shape()[len(x.Shape())-1], pick(g, ints{1, 3, 8, 17, 24})
	if size(parts[0].Shape())/k*n > maxElements {
		n = 1
	}
	weights := g.shaped(x.DType(), len(parts)*k, n)
	var sum *twin.Value
	for i, part := range parts {
		term := g.add(part.MatMul(weights.Slice(0, i*k, (i+1)*k)), "MatMul with a slice", part, weights, i)
		if sum != nil {
			term = g.add(sum.Add(term), "Add", sum, term)
		}
		sum = term
	}
}

// fusedAttention takes q, k and v from the columns of one array, which attention may read in place.
func (g *graph) fusedAttention(x *twin.Value) {
	if !x.DType().IsFloat() || !g.oneIn(3) { // it is slow to simulate
		return
	}
	batch, length, heads, dim := 1+g.upTo(1), 65+g.upTo(3), 1+g.upTo(1), pick(g, ints{4, 8, 16})
	spare := pick(g, ints{0, 0, 0, 8, 3})
	qkv := g.shaped(x.DType(), batch, length, (heads+2)*dim+spare)
	starts := pick(g, [][]int{{0, heads, heads + 1}, {0, heads, heads + 1}, {2, 0, 1}, {0, heads, heads}})
	var operands []*twin.Value
	for i, count := range []int{heads, 1, 1} {
		columns := qkv.Slice(2, starts[i]*dim, (starts[i]+count)*dim)
		operands = append(operands, g.add(columns.Reshape(batch, length, count, dim), "heads of", qkv, starts[i]))
	}
	if qkv.Exact() {
		g.add(twin.Attention(operands[0], operands[1], operands[2], twin.Mask{}, 0, 0), "Attention of those")
	}
}

// alignedConv has enough channels for a matmul to read its patches in vectors, without a copy.
func (g *graph) alignedConv(x *twin.Value) {
	if !x.DType().IsFloat() || !g.oneIn(2) { // it is slow to simulate
		return
	}
	channels, width := pick(g, ints{8, 16}), 2+g.upTo(1)
	image := g.shaped(x.DType(), 1+g.upTo(1), 5+g.upTo(3), 6+g.upTo(3), channels)
	w := g.shaped(x.DType(), pick(g, ints{17, 24, 136}), channels, width, width)
	o := convOptions{Stride: ints{1 + g.upTo(1), 1}, Dilation: ints{1, 1 + g.upTo(1)}, Padding: ints{g.upTo(1), g.upTo(1)}, Groups: 1}
	g.add(image.Conv(w, o), "Conv", image, w, fmt.Sprintf("%+v", o))
}

// hadamard transforms x, cut or padded to whole blocks along its last axis.
func (g *graph) hadamard(x *twin.Value) {
	const block = 32
	if !hasRoom(x, 1, 1) || !x.DType().IsFloat() {
		return
	}
	last := len(x.Shape()) - 1
	switch n := x.Shape()[last]; {
	case n%block == 0:
	case n > block:
		x = g.add(x.Slice(last, 0, n-n%block), "Slice to whole blocks", x)
	case hasRoom(x, 1, block/n):
		x = g.add(x.Pad(last, 0, block-n), "Pad to a block", x)
	default:
		return
	}
	g.add(x.Hadamard(), "Hadamard", x)
}

// int8MatMul is a quantised layer: integer sums, some factors, and perhaps a matmul of floats on top.
func (g *graph) int8MatMul(x *twin.Value) {
	if !hasRoom(x, 2, 1) {
		return
	}
	g.matmul(g.add(x.Cast(tensor.I8), "Cast", x))
	sums := g.values[len(g.values)-1]
	y := g.add(sums.Cast(tensor.F32), "Cast", sums)
	for range g.upTo(3) {
		shape := y.Shape()
		shape[len(shape)-1-g.upTo(1)] = 1
		factor := g.shaped(tensor.F32, shape...)
		factor = g.add(factor.Expand(y.Shape()...), "Expand", factor)
		y = g.add(y.Mul(factor), "Mul", y, factor)
	}
	if last := len(y.Shape()) - 1; g.oneIn(2) {
		a, b := g.shaped(tensor.F32, append(y.Shape()[:last], 8)...), g.shaped(tensor.F32, 8, y.Shape()[last])
		g.add(y.Add(a.MatMul(b)), "Add of a MatMul", y, a, b)
	}
}

// guardedMatMul discards whole matrices of a batch of results, which a kernel may skip.
func (g *graph) guardedMatMul(x *twin.Value) {
	if !hasRoom(x, 3, 1) || x.DType() == tensor.Bool {
		return
	}
	g.matmul(x)
	y := g.values[len(g.values)-1]
	needed, otherwise := g.shaped(tensor.Bool, append(y.Shape()[:len(y.Shape())-2], 1, 1)...), g.partner(y.DType(), y)
	g.add(twin.Where(needed, y, otherwise), "Where", needed, y, otherwise)
}
