package gen

import (
	"slices"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// strided returns where o lies in memory, if it is a strided matrix.
func strided(o plan.Operand) (s tile.Strided, ok bool) {
	x := o.Matrix
	if x == nil || len(x.Start.Terms) > plan.MaxBatchAxes {
		return s, false
	}
	s = tile.Strided{
		Place: tile.Place{Slot: x.Slot, Offset: x.Start.Const * o.DType.Bytes()}, Elem: operandType(o),
		Rows: tile.Axis{Size: o.Extent, Stride: inElements(o, x.Stride)}, Cols: tile.Axis{Size: inElements(o, o.K), Stride: x.KStride},
	}
	for _, t := range x.Start.Terms {
		s.Batch = append(s.Batch, tile.Axis{Size: t.Max() + 1, Stride: inElements(o, t.Coef)})
	}
	return s, true
}

// direct reports whether o is a strided matrix that can reach shared memory without
// passing through registers.
func direct(o plan.Operand) bool {
	s, ok := strided(o)
	return ok && s.Direct()
}

// chooseCopies finds out how the operands that are not direct reach shared memory:
// all of them by cp.async from computed addresses, or else all through registers.
func (m *matmulKernel) chooseCopies(loop tile.Mainloop) {
	for _, p := range m.plan.MatMuls {
		for _, o := range []plan.Operand{p.A, p.B} {
			if !direct(o) {
				_, isStrided := strided(o)
				m.gathers = true
				m.viaRegisters = m.viaRegisters || isStrided || !loop.CanGather() || !o.Gathered()
				m.heavyOperand = m.heavyOperand || elementLoads(o) > 2
			}
		}
	}
	m.gathers = m.gathers && !m.viaRegisters
}

// operand declares o, and returns the function that finds it in an item's batch.
func (m *matmulKernel) operand(o plan.Operand) func(workItem) tile.Matrix {
	s, ok := strided(o)
	if !ok {
		return m.computed(o)
	}
	matrix := m.Matrix(s.Place, s.Elem, s.Rows, s.Cols, s.Batch...)
	return func(at workItem) tile.Matrix {
		var index []ptx.Reg
		for _, t := range o.Matrix.Start.Terms {
			index = append(index, m.pointAt(at, plan.K, 1).digit(t.Digit, 0).To(ptx.S32))
		}
		return matrix.Batch(index...)
	}
}

// computed is the method operand for an expression. Threads evaluate it, or only its
// address, in vectors along the axis in which its loads are contiguous.
func (m *matmulKernel) computed(o plan.Operand) func(workItem) tile.Matrix {
	e := o.Value
	slow, fast, sizes := o.Outer, plan.K, []int{o.Extent, o.K}
	transposed := runsAlong(plan.Reachable(e), o.Outer, plan.K)
	if m.gathers {
		transposed = !o.InVectors(plan.K)
	}
	if transposed {
		slow, fast = fast, slow
		slices.Reverse(sizes)
	}
	elem := memoryTypes[o.DType]
	lanes := min(maxAccess/m.SharedElem(elem).Size(), sizes[1]&-sizes[1])
	rows, cols := m.Int(sizes[0]), m.Int(sizes[1])
	var matrix tile.Matrix
	if m.gathers {
		matrix = m.Gathered(elem, rows, cols)
	} else {
		matrix = m.Computed(elem, rows, cols, lanes)
	}
	return func(at workItem) tile.Matrix {
		x := matrix.With(func(row, col ptx.Reg) []ptx.Reg { return m.pointAt(at, fast, lanes).at(slow, row).at(fast, col).all(e) })
		if m.gathers {
			x = matrix.From(m.gather(o, at))
		}
		if transposed {
			return x.T()
		}
		return x
	}
}

// gather splits the index of a Gathered operand into the terms that depend on K and the others.
func (m *matmulKernel) gather(o plan.Operand, at workItem) tile.Gather {
	line, offset := plan.Index{Const: o.Value.Index.Const}, plan.Index{}
	for _, t := range o.Value.Index.Terms {
		if t.Uses().Has(plan.K) {
			offset.Terms = append(offset.Terms, t)
		} else {
			line.Terms = append(line.Terms, t)
		}
	}
	position := func(x *plan.Index, v plan.Var, r ptx.Reg) ptx.Reg { return m.pointAt(at, v, 1).at(v, r).position(x, 0) }
	return tile.Gather{
		Line: func(i ptx.Reg) ptx.Reg {
			return m.slot(o.Value.Slot).Index(position(&line, o.Outer, i), o.DType.Bytes())
		},
		Offset: func(k ptx.Reg) ptx.Reg { return position(&offset, plan.K, k) },
	}
}
