package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// The units for int8 take their operands K-major, and in whole vectors.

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
	transposed.stored, transposed.unfusable, transposed.byTranspose = true, true, true
	return s.push(permuted(transposed, transposed.perm()))
}

func sameMatrices(x, y *node) bool {
	return min(len(x.shape), len(y.shape)) >= 2 && slices.Equal(x.shape[len(x.shape)-2:], y.shape[len(y.shape)-2:])
}

// transposedStore lowers the node n of a Transpose kernel, and returns its slot.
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
