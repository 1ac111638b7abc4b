package plan

import "github.com/heddle-ml/heddle/internal/ir"

// alignMatMuls pads the operands and the results of large matmuls, so that their rows are aligned to
// vectorBytes. The copies cost far less than loading tiles element by element. Only the contiguous
// axis is padded, so an operand may be shorter than its matmul, and counts as zero past its end.
func (p *planner) alignMatMuls() {
	const fewRows, littleWork = 32, 1 << 24 // few rows use matvec kernels, and little work is not worth more launches
	if !p.AlignMatMuls {
		return
	}
	s := newSimplifier(p)
	p.rewrite(func(n *node) {
		last := len(n.shape) - 1
		if n.op != ir.OpMatMul || n.shape[last-1] <= fewRows || n.shape[last] <= maxOperandReuse ||
			float64(n.size())*float64(n.in[0].shape[last]) < littleWork {
			return
		}
		for i, x := range n.operands() {
			if x.dtype != ir.I8 {
				n.in[i] = s.alignedOperand(x)
			}
		}
		cols := n.shape[last]
		if lanes := vectorBytes / n.dtype.Bytes(); cols%lanes != 0 && n.factors == 0 {
			wide := *n
			wide.shape = withSize(n.shape, last, (cols+lanes-1)/lanes*lanes)
			n.op, n.in, n.attr = ir.OpSlice, []*node{p.push(wide)}, ir.Slice{Axis: last}
		}
	})
}

// alignedOperand returns x, or a padded copy if it cannot be read in vectors.
func (s simplifier) alignedOperand(x *node) *node {
	l, last := newLowering(nil), len(x.shape)-1
	_, at := l.skipViews(x, l.matrixPosition(x, Row, Col))
	lanes := vectorBytes / x.dtype.Bytes()
	if inVectors(at, Col, x.shape[last], lanes) || inVectors(at, Row, x.shape[last-1], lanes) {
		return x
	}
	// The copy keeps the order of memory, so that x and its transpose share it.
	transposed := at.Along(Row).Stride == 1 && at.Along(Col).Stride != 1
	if transposed {
		x = s.transpose(x)
	}
	padded := s.padTo(x, last, lanes, 0)
	if padded == x { // the row length is aligned, but the start is not
		padded = s.apply(ir.OpCast, x.dtype, x)
	}
	padded.stored = true
	if transposed {
		return s.transpose(padded)
	}
	return padded
}
