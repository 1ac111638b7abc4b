package twin

import (
	"math"

	"github.com/heddle-ml/heddle/tensor"
)

// A Mask says which keys the queries of [Attention] see.
type Mask struct {
	Causal     bool
	Start, End *Value // nil, or as in tensor.AttentionOptions
}

// Options returns the options that describe the mask.
func (mask Mask) Options() tensor.AttentionOptions {
	o := tensor.AttentionOptions{Causal: mask.Causal}
	if mask.Start != nil {
		o.Start = mask.Start.Tensor
	}
	if mask.End != nil {
		o.End = mask.End.Tensor
	}
	return o
}

// Attention is the twin of [tensor.Attention], for operands of rank 4.
func Attention(q, k, v *Value, mask Mask, scale, softCap float64) *Value {
	return AttentionWithSinks(q, k, v, nil, mask, scale, softCap)
}

// AttentionWithSinks is [Attention] with sinks, which may be nil.
func AttentionWithSinks(q, k, v, sinks *Value, mask Mask, scale, softCap float64) *Value {
	o, operands := mask.Options(), []*Value{q, k, v}
	o.Scale, o.SoftCap = scale, softCap
	if sinks != nil {
		o.Sinks, operands = sinks.Tensor, append(operands, sinks)
	}
	if scale == 0 {
		scale = 1 / math.Sqrt(float64(q.shape[3]))
	}
	shape := with(q.shape, 3, v.shape[3])
	a := attention{q: q, k: k, v: v, sinks: sinks, mask: mask, scale: scale, softCap: softCap, shape: shape, out: make([]Span, size(shape))}
	for _, at := range positions([]int{q.shape[0], q.shape[2]}) {
		a.forward(at[0], at[1])
	}
	var grads [][]Span
	var of *Span // the gradient that grads follow from
	return pair(tensor.Attention(q.Tensor, k.Tensor, v.Tensor, o), q.dtype, shape, a.out).from(func(g []Span, input int) []Span {
		if len(g) == 0 || of != &g[0] {
			grads = a.backward(g)
			if len(g) > 0 {
				of = &g[0]
			}
		}
		return grads[input]
	}, operands...)
}

type attention struct {
	q, k, v, sinks *Value
	mask           Mask
	scale, softCap float64

	shape []int // of out
	out   []Span
	heads []head
}

// A head holds two [queries, keys] matrices of one head of one sequence.
type head struct {
	batch, number int
	weights       []Span
	slopes        []Span // of the scores with respect to q·k
	sinkWeights   []Span // for each query
}

// window returns the [positions, size] matrix of h in spans, which have the given shape.
func (a *attention) window(h head, shape []int, spans []Span) matrix {
	n, heads, dim := shape[1], shape[2], shape[3]
	return matrix{spans, (h.batch*n*heads + h.number*heads/a.q.shape[2]) * dim, n, dim, heads * dim, 1}
}

func (a *attention) sees(batch, query, key int) bool {
	at, m := []int{batch, query}, a.mask
	return (m.Start == nil || key >= m.Start.index(at)) && (m.End == nil || key < m.End.index(at)) &&
		(!m.Causal || a.k.shape[1]-key >= a.q.shape[1]-query)
}

// score returns the score for q·k, and its slope.
func (a *attention) score(dot Span) (score, slope Span) {
	score = dot.scaled(a.scale).loosened(tensor.F32, 4)
	if a.softCap == 0 {
		return score, point(a.scale)
	}
	bent := tanhCurve.of(score.scaled(1/a.softCap), tensor.F32)
	if a.q.dtype != tensor.F32 {
		bent = bent.widened(0x1p-10, 0) // tanh.approx is good enough for 16 bits
	}
	return bent.scaled(a.softCap), one.minus(bent.times(bent)).widened(0, 2*u32).scaled(a.scale)
}

func (a *attention) forward(batch, number int) {
	d, queries, keys := a.q.dtype, a.q.shape[1], a.k.shape[1]
	h := head{batch: batch, number: number, slopes: make([]Span, queries*keys)}
	h.weights = matmul(a.window(h, a.q.shape, a.q.spans), a.window(h, a.k.shape, a.k.spans).t())
	for i := range queries {
		row, peak := h.weights[i*keys:][:keys], math.Inf(-1)
		var seen []int
		for j, dot := range row {
			row[j] = point(0)
			if a.sees(batch, i, j) {
				row[j], h.slopes[i*keys+j] = a.score(dot)
				seen, peak = append(seen, j), max(peak, row[j].Value)
			}
		}
		var sum total
		term := func(score Span) Span {
			// The backward pass subtracts a rounded log-sum-exp in place of the peak.
			e := expCurve.of(score.minus(point(peak)).widened(0, 4*u32*(math.Abs(peak)+8)), d)
			sum.add(e)
			return e
		}
		sink := point(0)
		if a.sinks != nil && !math.IsInf(a.sinks.spans[number].Value, -1) {
			peak = max(peak, a.sinks.spans[number].Value)
			sink = term(a.sinks.spans[number])
		}
		for _, j := range seen {
			row[j] = term(row[j])
		}
		whole := sum.result(tensor.F32)
		for _, j := range seen {
			row[j] = quotient(row[j], whole).loosened(d, 2) // as a term, and in the sum
		}
		if sink.Value != 0 {
			sink = quotient(sink, whole).loosened(d, 1)
		}
		h.sinkWeights = append(h.sinkWeights, sink)
	}
	out := a.window(h, a.shape, a.out)
	for i, s := range matmul(dense(h.weights, queries, keys), a.window(h, a.v.shape, a.v.spans)) {
		if a.sinks != nil { // the result is rounded before the sink scales it, too
			s = s.computed(d)
		}
		*out.at(i/out.cols, i%out.cols) = s.computed(d)
	}
	a.heads = append(a.heads, h)
}

func (a *attention) backward(g []Span) [][]Span {
	d, queries, keys := a.q.dtype, a.q.shape[1], a.k.shape[1]
	operands := []*Value{a.q, a.k, a.v}
	if a.sinks != nil {
		operands = append(operands, a.sinks)
	}
	totals := tabulate(len(operands), func(i int) []total { return make([]total, len(operands[i].spans)) })
	for _, h := range a.heads {
		dOut, out := a.window(h, a.shape, g), a.window(h, a.shape, a.out)
		dDots := matmul(dOut, a.window(h, a.v.shape, a.v.spans).t())
		for i := range queries {
			var mean total
			for c := range out.cols {
				mean.add(dOut.at(i, c).times(*out.at(i, c)).loosened(tensor.F32, 1))
			}
			shift := mean.result(tensor.F32)
			if a.sinks != nil {
				totals[3][h.number].add(shift.times(h.sinkWeights[i]).neg().loosened(tensor.F32, 1))
			}
			for j := range keys {
				if at := i*keys + j; a.sees(h.batch, i, j) {
					dDots[at] = dDots[at].minus(shift).times(h.weights[at]).times(h.slopes[at]).loosened(d, 1)
				} else {
					dDots[at] = point(0)
				}
			}
		}
		for input, share := range [][]Span{
			matmul(dense(dDots, queries, keys), a.window(h, a.k.shape, a.k.spans)),
			matmul(dense(dDots, queries, keys).t(), a.window(h, a.q.shape, a.q.spans)),
			matmul(dense(h.weights, queries, keys).t(), dOut),
		} {
			w := a.window(h, operands[input].shape, nil)
			for i, s := range share {
				totals[input][w.start+i/w.cols*w.down+i%w.cols].add(s)
			}
		}
	}
	return tabulate(len(operands), func(input int) []Span {
		d := operands[input].dtype
		return tabulate(len(totals[input]), func(i int) Span { return totals[input][i].result(d).computed(d) })
	})
}
