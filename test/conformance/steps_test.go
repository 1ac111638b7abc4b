package conformance

import (
	"slices"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/tensor"
	"github.com/heddle-ml/heddle/test/conformance/twin"
)

// steps lists the ways in which a random graph grows from x. One that does not
// suit x adds nothing. Those listed twice are drawn twice as often.
var steps = []func(g *graph, x *twin.Value){
	(*graph).unary, (*graph).unary, (*graph).binary, (*graph).binary, (*graph).arithmetic, (*graph).arithmetic,
	(*graph).where, (*graph).cast, (*graph).reshape, (*graph).permute, (*graph).permute, (*graph).slice, (*graph).expand,
	(*graph).concat, (*graph).pad, (*graph).gather, (*graph).scatter, (*graph).reduce, (*graph).reduce,
	(*graph).center, (*graph).broadcastBack, (*graph).broadcastBack, (*graph).normalize,
	(*graph).matmul, (*graph).matmul, (*graph).dropout, (*graph).recompute,
	(*graph).unfold, (*graph).rearrange, (*graph).split, (*graph).sort, (*graph).cumSum, (*graph).conv, (*graph).pool,
	(*graph).einsum, (*graph).helper, (*graph).loss, (*graph).biasedAttention,
	(*graph).im2col, (*graph).paddedSum, (*graph).taps, (*graph).fusedAttention, (*graph).alignedConv,
	(*graph).hadamard, (*graph).int8MatMul, (*graph).guardedMatMul,
}

// positive keeps logarithms, roots and quotients finite.
func (g *graph) positive(x *twin.Value) *twin.Value {
	return g.add(x.Map(twin.Abs).AddConst(0.5), "0.5 + Abs", x)
}

func (g *graph) unary(x *twin.Value) {
	op := pick(g, twin.Unaries)
	if !slices.Contains(op.Takes, x.DType()) {
		return
	}
	switch op.Name {
	case "Log", "Log1p", "Sqrt", "Rsqrt", "Pow(-2)", "Pow(1.5)":
		x = g.positive(x)
	case "Exp", "Pow(5)":
		x = g.add(x.Map(twin.Cos), "Cos", x)
	}
	g.add(x.Map(op), op.Name, x)
}

func (g *graph) binary(x *twin.Value) { g.zip(x, pick(g, twin.Binaries)) }

func (g *graph) arithmetic(x *twin.Value) { g.zip(x, pick(g, []twin.Binary{twin.Add, twin.Mul})) }

func (g *graph) zip(x *twin.Value, op twin.Binary) {
	if !slices.Contains(op.Takes, x.DType()) {
		return
	}
	u := g.partner(x.DType(), x)
	if g.oneIn(2) {
		x, u = u, x
	}
	if op.Name == "Div" && u.DType().IsFloat() {
		u = g.positive(u)
	}
	g.add(x.Zip(op, u), op.Name, x, u)
}

func (g *graph) where(x *twin.Value) {
	condition, u := g.partner(tensor.Bool, x), g.partner(x.DType(), x)
	g.add(twin.Where(condition, x, u), "Where", condition, x, u)
}

func (g *graph) cast(x *twin.Value) {
	d := pick(g, twin.Floats)
	if g.oneIn(3) {
		d = pick(g, twin.DTypes)
	}
	g.add(x.Cast(d), "Cast", x)
}

func (g *graph) reshape(x *twin.Value) {
	rest := size(x.Shape())
	var shape []int
	for range g.upTo(3) {
		if n := pick(g, []int{1, 2, 3, 4, 5, 8, 16}); rest%n == 0 {
			shape, rest = append(shape, n), rest/n
		}
	}
	g.add(x.Reshape(slices.Insert(shape, g.upTo(len(shape)), rest)...), "Reshape", x)
}

func (g *graph) permute(x *twin.Value) {
	if axes := g.data.rand.Perm(len(x.Shape())); !slices.IsSorted(axes) {
		g.add(x.Permute(axes...), "Permute", x, axes)
	}
}

func (g *graph) slice(x *twin.Value) {
	if len(x.Shape()) == 0 {
		return
	}
	axis := g.axis(x)
	n := x.Shape()[axis]
	start := g.upTo(n / 2)
	end := n - g.upTo((n-start)/2)
	g.add(x.Slice(axis, start, end), "Slice", x, axis, start, end)
}

func (g *graph) expand(x *twin.Value) {
	if len(x.Shape()) < 4 {
		axis := g.upTo(len(x.Shape()))
		g.add(x.Unsqueeze(axis).Expand(slices.Insert(x.Shape(), axis, g.extent(nonEmptySize(x.Shape())))...), "Expand", x, axis)
	}
}

// along draws an axis of x, and x's shape with another size along it.
func (g *graph) along(x *twin.Value) (axis int, shape []int) {
	axis, shape = g.axis(x), x.Shape()
	if g.oneIn(2) {
		shape[axis] = 1
		shape[axis] = g.extent(nonEmptySize(shape))
	}
	return axis, shape
}

func (g *graph) concat(x *twin.Value) {
	if len(x.Shape()) == 0 || nonEmptySize(x.Shape()) > maxElements {
		return
	}
	axis, shape := g.along(x)
	u := g.shaped(x.DType(), shape...)
	if g.oneIn(3) {
		g.add(twin.Concat(axis, u, x, u), "Concat", axis, u, x, u)
	} else {
		g.add(twin.Concat(axis, x, u), "Concat", axis, x, u)
	}
}

func (g *graph) pad(x *twin.Value) {
	if len(x.Shape()) > 0 && nonEmptySize(x.Shape()) <= maxElements/4 {
		axis, before, after := g.axis(x), g.upTo(2), g.upTo(3)
		g.add(x.Pad(axis, before, after), "Pad", x, axis, before, after)
	}
}

// indices draws an axis of x, the shape of a selection along it, and indices that
// broadcast to that shape. They are nil if x has no element to select.
func (g *graph) indices(x *twin.Value) (axis int, shape []int, indices *twin.Value) {
	if len(x.Shape()) == 0 || size(x.Shape()) == 0 {
		return 0, nil, nil
	}
	axis, shape = g.along(x)
	given := slices.Clone(shape)
	for i := range given {
		if i != axis && g.oneIn(2) {
			given[i] = 1
		}
	}
	return axis, shape, twin.Whole(g.data.rand, tensor.I32, 0, x.Shape()[axis], given...)
}

func (g *graph) gather(x *twin.Value) {
	if axis, _, indices := g.indices(x); indices != nil {
		g.add(x.Gather(axis, indices), "Gather", x, axis, indices.Shape())
	}
}

func (g *graph) scatter(x *twin.Value) {
	axis, shape, indices := g.indices(x)
	if indices == nil {
		return
	}
	values := g.shaped(x.DType(), shape...)
	if x.DType() != tensor.Bool && g.oneIn(2) {
		g.add(x.ScatterAdd(axis, indices, values), "ScatterAdd", x, axis, indices.Shape(), values)
	} else {
		g.add(x.Scatter(axis, indices, values), "Scatter", x, axis, indices.Shape(), values)
	}
}

func (g *graph) reduce(x *twin.Value) {
	if len(x.Shape()) == 0 || x.DType() == tensor.Bool {
		return
	}
	axes := g.data.rand.Perm(len(x.Shape()))[:1+min(g.axis(x), g.axis(x))]
	switch kind := g.upTo(3); {
	case size(x.Shape()) == 0 || kind == 0:
		g.add(x.Sum(axes...), "Sum", x, axes)
	case kind == 1:
		g.add(x.Max(axes...), "Max", x, axes)
	case kind == 2 && x.DType().IsFloat():
		g.add(x.Mean(axes...), "Mean", x, axes)
	default:
		g.add(x.Min(axes...), "Min", x, axes)
	}
}

// center subtracts a mean, as norms do.
func (g *graph) center(x *twin.Value) {
	if len(x.Shape()) > 0 && size(x.Shape()) > 0 && x.DType().IsFloat() {
		axis := max(g.axis(x), g.axis(x))
		g.add(x.Sub(x.Mean(axis).Unsqueeze(axis)), "less its Mean", x, axis)
	}
}

// broadcastBack reduces x to a scalar or to one value for each row, computes on
// that small value, and broadcasts the result back over x.
func (g *graph) broadcastBack(x *twin.Value) {
	if len(x.Shape()) == 0 || size(x.Shape()) == 0 || x.DType() == tensor.Bool {
		return
	}
	small := x.Max()
	if g.oneIn(2) {
		axis := max(g.axis(x), g.axis(x))
		small = x.Max(axis).Unsqueeze(axis)
	}
	g.add(small, "Max", x)
	for range 1 + g.upTo(3) {
		op, other := pick(g, twin.Binaries), twin.Full(small.DType(), float64(2+g.upTo(5)))
		if g.oneIn(2) {
			op = pick(g, []twin.Binary{twin.Sub, twin.Mul, twin.Div})
		}
		if slices.Contains(op.Takes, small.DType()) {
			small = g.add(small.Zip(op, other).Cast(x.DType()), op.Name+" and Cast", small, other.Want()[0].Value)
		}
	}
	// Later steps would often hide a wrong element, so this one is always a result.
	y := g.add(x.Sub(small), "Sub", x, small)
	g.claims = append(g.claims, is(g.name(y), y))
}

func (g *graph) normalize(x *twin.Value) {
	if len(x.Shape()) == 0 || size(x.Shape()) == 0 || !x.DType().IsFloat() {
		return
	}
	switch axis := g.axis(x); g.upTo(2) {
	case 0:
		g.add(x.Softmax(axis), "Softmax", x, axis)
	case 1:
		g.add(x.LogSumExp(axis), "LogSumExp", x, axis)
	default:
		g.add(x.RMSNorm(0.1), "RMSNorm", x)
	}
}

func (g *graph) matmul(x *twin.Value) {
	shape := x.Shape()
	if len(shape) < 2 || x.DType() == tensor.Bool || nonEmptySize(shape) > maxElements {
		return
	}
	last := len(shape) - 1
	n := min(g.extent(nonEmptySize(shape)/max(min(shape[last-1], shape[last]), 1)), 130)
	batch := shape[:(last-1)*g.upTo(1)]
	u := g.shaped(x.DType(), slices.Concat(batch, []int{shape[last], n})...)
	if g.oneIn(2) {
		stored := g.shaped(x.DType(), slices.Concat(batch, []int{n, shape[last]})...)
		u = g.add(stored.T(), "T", stored)
	}
	if g.oneIn(4) {
		g.add(u.T().MatMul(x.T()), "MatMul of the transposes", u, x)
	} else {
		g.add(x.MatMul(u), "MatMul", x, u)
	}
}

func (g *graph) dropout(x *twin.Value) {
	if x.DType().IsFloat() {
		key := g.data.gaussian(tensor.I32, x.Shape()[:g.upTo(len(x.Shape()))]...)
		g.add(x.Dropout(0.25, key), "Dropout", x, key.Shape())
	}
}

func (g *graph) recompute(x *twin.Value) {
	if !x.DType().IsFloat() {
		return
	}
	if g.oneIn(4) {
		g.add(x.StopGradient(), "StopGradient", x)
		return
	}
	u := g.partner(x.DType(), x)
	wrap, name := autograd.Recompute, "Recompute"
	if g.oneIn(2) {
		wrap, name = autograd.Offload, "Offload"
	}
	g.add(x.Through(wrap, func(x *twin.Value) *twin.Value { return x.Mul(u).Map(twin.Tanh) }), name+" of Tanh of Mul", x, u)
}
