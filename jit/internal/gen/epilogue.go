package gen

import (
	"slices"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// epilogue returns the function that evaluates the kernel's stores on a tile of accumulators.
func (m *matmulKernel) epilogue() func(workItem, *tile.Frag) {
	tilesRead, lanes := len(m.tileLoads()), m.epilogueLanes()
	if m.wholeRows {
		return func(at workItem, f *tile.Frag) { m.reduceRows(at, f, lanes) }
	}

	if only := m.plan.Stores[0]; m.staged() {
		out := m.Matrix(tile.Place{Slot: only.Slot}, memoryTypes[m.plan.Slots[only.Slot].DType],
			tile.Axis{Size: m.m, Stride: m.n}, tile.Axis{Size: m.n, Stride: 1}, m.batchAxis()...)
		return func(at workItem, f *tile.Frag) {
			result := *f
			result.V = make([][]ptx.Reg, len(f.V))
			for i, row := range m.pointsOf(at, f, 2) {
				for _, p := range row {
					m.When(p.inside, func() { result.V[i] = append(result.V[i], p.all(only.Value)...) })
				}
			}
			out := out
			if at.batch.Valid() {
				out = out.Batch(at.batch)
			}
			result.Store(out, at.row, at.col)
		}
	}
	return func(at workItem, f *tile.Frag) {
		var points strip // down the columns, in the order in which Gather finishes them
		rows := m.pointsOf(at, f.Gather(lanes), lanes)
		for j := range rows[0] {
			for _, row := range rows {
				points = append(points, row[j])
			}
		}
		inFlight := 4 // loads of a thread; the accumulators leave registers for no more
		if m.Roles == tile.Specialised {
			inFlight = 8
		}
		for some := range slices.Chunk(points, max(inFlight/max(tilesRead, 1), 1)) {
			some.store()
		}
	}
}

func (m *matmulKernel) epilogueLanes() int {
	if m.across != plan.Col {
		return 1
	}
	return m.vector(m.n)
}

// staged reports whether there is a single 16-bit result that can be computed in the
// accumulators' layout and stored as a whole tile.
func (m *matmulKernel) staged() bool {
	stores := m.plan.Stores
	return len(stores) == 1 && len(m.tileLoads()) == 0 && m.epilogueLanes() == 8 && m.plan.Slots[stores[0].Slot].DType.Bytes() == 2
}

// tileLoads lists the epilogue's loads that read one element for each accumulator, as a
// residual does.
func (m *matmulKernel) tileLoads() []*plan.Expr {
	return slices.DeleteFunc(slices.Clone(m.epilogueOps), func(e *plan.Expr) bool {
		return e.Op != plan.OpLoad || !e.Uses.Has(plan.Row) || !e.Uses.Has(plan.Col)
	})
}

// prefetcher returns a function with which a warp prefetches the inputs of an item's epilogue
// into the L2 cache, or nil. All blocks reach their epilogues together, and would otherwise
// all wait for memory at once.
func (m *matmulKernel) prefetcher(at workItem) func() {
	const minK = 2048 // below this, delaying the operands' copies costs more than it gains
	loads := contiguousLoads(m.tileLoads(), m.across)
	if len(loads) == 0 || m.splits > 1 || m.viaRegisters || slices.Max(m.kSizes) < minK {
		return nil
	}
	return func() {
		const lineBytes = 128
		for _, e := range loads {
			width := lineBytes / e.DType.Bytes()
			lines := ceilDiv(m.N, width)
			m.For(m.Lane().As(ptx.U32), m.M*lines, warpSize, func(line ptx.Reg) {
				row, col := at.row.Add(quotient(line, lines)), at.col.Add(remainder(line, lines).Mul(width))
				p := m.pointAt(at, m.across, 1).at(m.down, row).at(m.across, col)
				m.When(row.Lt(m.rows).And(col.Lt(m.cols)), func() { m.Do(ptx.Prefetch, p.locate(e.Slot, e.Index, 0)) })
			})
		}
	}
}

// epilogueExprs lists the expressions of the epilogue.
func (k *kernel) epilogueExprs() []*plan.Expr {
	var roots []*plan.Expr
	for _, s := range k.plan.Stores {
		roots = append(roots, s.Value)
	}
	return plan.Reachable(roots...)
}

// bindSums sets the value of plan.OpAccumulator in every lane.
func (p *point) bindSums(values []ptx.Reg) {
	for _, e := range p.plan.Exprs {
		if e.Op == plan.OpAccumulator {
			p.bind(e, 0, values...)
		}
	}
}

// pointsOf returns, for each of a thread's rows, the points of its accumulators, in vectors of
// up to the given number of lanes.
func (m *matmulKernel) pointsOf(at workItem, f *tile.Frag, lanes int) (rows []strip) {
	lanes = min(lanes, f.Run())
	for i, sums := range f.V {
		pointOfSum := func(j int) guarded { return m.pointOf(at, f, i, j, lanes) }
		if m.sharesGuards() {
			origin := pointOfSum(0)
			pointOfSum = func(j int) guarded { return guarded{origin.shifted(f.ColAt[j]), origin.inside} }
		}
		var points strip
		for j := 0; j < len(sums); j += lanes {
			p := pointOfSum(j)
			p.bindSums(sums[j : j+lanes])
			points = append(points, p)
		}
		rows = append(rows, points)
	}
	return rows
}

func (m *matmulKernel) pointOf(at workItem, f *tile.Frag, i, j, lanes int) guarded {
	row, col := f.Row.Add(f.RowAt[i]).Add(at.row), f.Col.Add(f.ColAt[j]).Add(at.col)
	return guarded{m.pointAt(at, m.across, lanes).at(m.down, row).at(m.across, col), row.Lt(m.rows).And(col.Lt(m.cols))}
}

// sharesGuards reports whether the points of a row may share one bounds check and one base
// address. ptxas then starts their loads early, and only Specialised consumers have enough
// registers for that.
func (m *matmulKernel) sharesGuards() bool {
	return m.Roles == tile.Specialised && m.across == plan.Col && m.n%m.N == 0
}

// reduceRows is the epilogue of a kernel with reductions. A row of the tile lies
// in a few lanes of one warp.
func (m *matmulKernel) reduceRows(at workItem, f *tile.Frag, lanes int) {
	rows := m.pointsOf(at, f, min(lanes, 4))
	if m.sharesGuards() {
		m.loadColumns(rows)
	}
	for _, points := range rows {
		// The branch keeps ptxas from starting on all rows at once, and spilling.
		m.If(m.Do(ptx.VoteAny, points[0].inside), func() { m.reduceRow(f, points) })
	}
}

// loadColumns loads the first vector that the epilogue applies to every row, such as a norm's
// weight. It does so once for all rows, with all the loads in flight together.
func (m *matmulKernel) loadColumns(rows []strip) {
	loads := contiguousLoads(m.epilogueOps, plan.Col)
	if i := slices.IndexFunc(loads, func(e *plan.Expr) bool { return !e.Uses.Has(plan.Row) }); i >= 0 {
		for j, p := range rows[0] {
			values := p.all(loads[i])
			for _, points := range rows[1:] {
				points[j].bind(loads[i], 0, values...)
			}
		}
	}
}

func (m *matmulKernel) reduceRow(f *tile.Frag, points strip) {
	for _, e := range slices.Concat(m.plan.Reductions...) {
		total := m.Var(registerTypes[e.DType], m.identity(e))
		for _, p := range points {
			m.When(p.inside, func() { total.Set(m.fold(e, total, m.foldAll(e, p.all(e.In[0])))) })
		}
		total = f.FoldRow(total, func(a, b ptx.Reg) ptx.Reg { return m.fold(e, a, b) })
		for _, p := range points {
			p.bind(e, 0, total)
		}
	}
	first := points[0]
	var writeRow func()
	m.When(first.inside, func() { writeRow = first.evaluate(true) })
	points.store()
	m.When(first.inside.And(f.Col.Eq(0)), writeRow)
}

func (m *matmulKernel) batchAxis() []tile.Axis {
	if m.batch == 1 {
		return nil
	}
	return []tile.Axis{{Size: m.batch, Stride: m.m * m.n}}
}
