package gen

import (
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// scalesAfterSplit reports whether the splits of K add up their sums as integers, which keeps them exact.
func (m *matmulKernel) scalesAfterSplit() bool {
	return m.scaled && m.splits > 1 && m.plan.IntegerMatMuls() == len(m.plan.MatMuls)
}

// factors loads the plan's Factors for a thread's part of a tile. Past an edge it repeats the
// last ones, so that no load needs a predicate.
func (m *matmulKernel) factors(at workItem, f *tile.Frag) (factors []tile.Factor) {
	for _, e := range m.plan.Factors {
		var values []ptx.Reg
		if e.DType == ir.Bool {
			factors = append(factors, m.mask(e, at, f))
			continue
		}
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

// mask is factors for a mask. It loads only the words of the mask's bits, each once, and leaves the
// rest until a sum is masked.
func (m *matmulKernel) mask(e *plan.Expr, at workItem, f *tile.Frag) tile.Factor {
	lanes := min(f.Run(), m.n&-m.n)
	points := make([][]*point, len(f.RowAt))
	for i, offset := range f.RowAt {
		row := m.pointAt(at, m.across, lanes).at(m.down, f.Row.Add(offset).Add(at.row).Min(m.rows.Sub(1)))
		for j := 0; j < len(f.ColAt); j += lanes {
			col := f.Col.Add(f.ColAt[j]).Add(at.col)
			if m.n%m.N != 0 {
				col = col.Min(m.cols.Sub(lanes))
			}
			p := row.fork().at(m.across, col)
			for _, load := range directLoads(plan.Reachable(e)) {
				run := load.ConstantRun(m.across) | m.N/m.WarpsN
				if f.ColAt[j]%(run&-run) != 0 { // it is in the same run as the vector before
					p.bind(load, 0, points[i][j/lanes-1].all(load)...)
				}
				p.all(load)
			}
			points[i] = append(points[i], p)
		}
	}
	return func(i, j int) ptx.Reg { return points[i][j/lanes].value(e, j%lanes) }
}
