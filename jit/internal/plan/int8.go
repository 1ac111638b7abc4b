package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// A quantised layer scales its integer sums by row and by column, and then adds LoRA's matmul.
// So a matmul node may have factors after its operands, and is then a matmul of floats like any
// other: its I8 pairs are summed and scaled, and its other pairs are added to the result. A factor is
// broadcast by the matmul itself, since an Expand might be stored, and then vary along both axes.

// maxFactors bounds the registers that factors take.
const maxFactors = 4

// operands returns a matmul's inputs without its factors.
func (n *node) operands() []*node { return n.in[:len(n.in)-n.factors] }

// IntegerMatMuls returns how many of k.MatMuls have operands of I8.
func (k *Kernel) IntegerMatMuls() (n int) {
	for n < len(k.MatMuls) && k.MatMuls[n].A.DType == ir.I8 {
		n++
	}
	return n
}

// padK pads K of an integer matmul to whole vectors.
func (s simplifier) padK(n *node) *node {
	padded, last := *n, len(n.shape)-1
	padded.in = []*node{s.padTo(n.in[0], last, vectorBytes, 0), s.padTo(n.in[1], last-1, vectorBytes, 0)}
	return s.make(padded)
}

// takeFactor turns n into a matmul with factors, if it multiplies integer sums by a value for
// each row or for each column, or if it rounds such a product.
func (p *planner) takeFactor(n *node) {
	x := n.in[0]
	unscaled := x.op == ir.OpCast && x.in[0].op == ir.OpMatMul && x.in[0].dtype == ir.I32 && x.in[0].uses == 1
	scaled := x.factors > 0 && x.in[len(x.operands())-1].dtype == ir.I8
	if p.ContinuesInt8 == nil || x.dtype != ir.F32 || x.uses != 1 || n.dtype.Class() != ir.F32 {
		return
	}
	switch {
	case n.op == ir.OpCast && scaled:
		n.op, n.in, n.factors = ir.OpMatMul, x.in, x.factors
	case n.op == ir.OpMul && (scaled || unscaled) && x.factors < maxFactors:
		if unscaled {
			x = x.in[0]
		}
		if factor := asFactor(n.in[1]); factor != nil {
			n.op, n.in, n.factors = ir.OpMatMul, append(slices.Clone(x.in), factor), x.factors+1
		}
	}
}

// asFactor returns what a batch of matrices repeats along its rows or its columns, or nil.
func asFactor(x *node) *node {
	if x.op == ir.OpExpand {
		x = x.in[0]
	}
	if x.op != ir.OpConst && !slices.Contains(x.shape[len(x.shape)-2:], 1) {
		return nil
	}
	return x
}

func (l *lowering) factors(matmul *node) (factors []*Expr) {
	for _, x := range matmul.in[len(matmul.operands()):] {
		coords := l.split(l.matrixPosition(matmul, Row, Col), matmul.shape...)
		factors = append(factors, l.value(x, l.join(coords, x.shape...)))
	}
	return factors
}

// makeKMajor copies input i of a matmul, which is I8, unless it is an aligned K-major matrix. It
// copies what lies under the views if it can, so a matrix that is picked or repeated is copied once.
func (p *planner) makeKMajor(matmul *node, i int) {
	x, s := matmul.in[i], newSimplifier(p)
	suits := func(candidate *node) bool {
		matmul.in[i] = candidate
		o := newLowering(nil).operand(matmul, i)
		return o.Matrix != nil && o.Matrix.KStride == 1 && len(o.Matrix.Start.Terms) <= MaxBatchAxes && o.InVectors(K)
	}
	switch {
	case suits(p.viewOfCopy(x, matrixSize(x))), suits(s.viewOfTranspose(x)):
	case i%2 == 0:
		matmul.in[i] = p.copyOf(x)
	default:
		matmul.in[i] = s.transpose(p.copyOf(s.transpose(x)))
	}
}

// MaxBatchAxes is the number of axes that a GPU's tensor map has beside rows and columns.
const MaxBatchAxes = 3

// viewOfTranspose returns x as views of a transposed copy of its matrices.
func (s simplifier) viewOfTranspose(x *node) *node {
	last := len(x.shape) - 1
	if !x.stored && (x.op == ir.OpPermute || x.picks(matrixSize(x)) || x.isView() && sameMatrices(x, x.in[0])) {
		view := *x
		view.in = append([]*node{s.viewOfTranspose(x.in[0])}, x.in[1:]...)
		return s.push(view)
	}
	if x.shape[last]%vectorBytes != 0 || x.shape[last-1]%vectorBytes != 0 {
		return x
	}
	transposed := s.push(permuted(x, swapLastTwo(last+1)))
	transposed.stored, transposed.unfusable, transposed.pushed = true, true, true
	return s.push(permuted(transposed, transposed.perm()))
}

func sameMatrices(x, y *node) bool {
	return min(len(x.shape), len(y.shape)) >= 2 && slices.Equal(x.shape[len(x.shape)-2:], y.shape[len(y.shape)-2:])
}

// transposedStore lowers the pushed transpose n, and returns its slot.
func (l *lowering) transposedStore(k *Kernel, n *node) []int {
	x, last := n.in[0], len(n.shape)-1
	k.Batch, k.Rows, k.Cols = ir.Size(x.shape[:last-1]), x.shape[last-1], x.shape[last]
	value := l.value(x, l.matrixPosition(x, Row, Col))
	if value.Op == ir.OpCast && value.In[0].DType == ir.I32 {
		value = value.In[0] // the store itself keeps the low byte
	}
	k.Stores = []Store{{Slot: l.slot(n), Value: value, At: l.matrixPosition(n, Col, Row)}}
	return []int{k.Stores[0].Slot}
}
