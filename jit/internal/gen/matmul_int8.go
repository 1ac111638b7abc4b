package gen

import (
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// The planner makes every int8 operand an aligned K-major matrix, which tile takes as words.

func operandType(o plan.Operand) ptx.Type {
	if o.DType == ir.I8 {
		return tile.Int8x4
	}
	return memoryTypes[o.DType]
}

// inElements converts a number of o's values to elements of its operandType.
func inElements(o plan.Operand, n int) int { return n * o.DType.Bytes() / operandType(o).Size() }

// scalesAfterSplit reports whether the splits of K add up their sums as integers, which keeps them exact.
func (m *matmulKernel) scalesAfterSplit() bool {
	return m.scaled && m.splits > 1 && m.plan.IntegerMatMuls() == len(m.plan.MatMuls)
}

// factors loads the plan's Factors for a thread's part of a tile. Past an edge it repeats the
// last ones, so that no load needs a predicate.
func (m *matmulKernel) factors(at workItem, f *tile.Frag) (factors []tile.Factor) {
	for _, e := range m.plan.Factors {
		var values []ptx.Reg
		if !e.Uses.Has(m.across) {
			for _, offset := range f.RowAt {
				row := f.Row.Add(offset).Add(at.row).Min(m.rows.Sub(1))
				values = append(values, m.pointAt(at, m.down, 1).at(m.down, row).value(e, 0))
			}
			factors = append(factors, func(i, _ int) ptx.Reg { return values[i] })
			continue
		}
		lanes := min(f.Run(), m.n&-m.n)
		for j := 0; j < len(f.ColAt); j += lanes {
			col := f.Col.Add(f.ColAt[j]).Add(at.col).Min(m.cols.Sub(lanes))
			values = append(values, m.pointAt(at, m.across, lanes).at(m.across, col).all(e)...)
		}
		factors = append(factors, func(_, j int) ptx.Reg { return values[j] })
	}
	return factors
}
