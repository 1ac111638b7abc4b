package gen

import (
	"fmt"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// A matmul of a few rows by a quantised matrix is bound by dequantising. That is cheapest
// straight into the A operand of an MMA, which takes the rounded pairs as they are and does
// the arithmetic. An atom then covers 16 columns of the result by 8 rows. Four lanes divide
// the K of each column. The order of a sum's terms is free, so each lane takes consecutive
// elements, as its words of codes hold them.

const (
	atomCols, atomRows = 16, 8
	quad               = 4
	maxAtoms           = 4
)

// unpacksIntoAtoms reports whether [matVecOnAtoms] can compute a matmul.
func unpacksIntoAtoms(pk *plan.Kernel, t ptx.Target) bool {
	first := pk.MatMuls[0]
	return readsAlongK(pk) && pk.Rows <= maxAtoms*atomRows && packed(first.B) && takesPairs(first.B, t)
}

// An atomKernel gives each block 16 columns, and divides K among its warps.
type atomKernel struct {
	team
	atom       ptx.Product
	rows, cols ptx.Reg
	col        [2]ptx.Reg  // the two columns of a thread
	sums       [][]ptx.Reg // for each atom
}

func matVecOnAtoms(pk *plan.Kernel, t ptx.Target) (*tile.Launch, error) {
	first, blocks := pk.MatMuls[0], ceilDiv(pk.AllCols(), atomCols)
	m := &atomKernel{team: team{kernel: newEarlyKernel("matvec", pk, t), teams: warpSize}}
	m.atom = warpAtom(first.B, t)
	m.Atom = m.atom.Unit.String()
	for range powerOfTwo(ceilDiv(pk.Rows, atomRows)) {
		m.sums = append(m.sums, m.zeros(ptx.F32, 4))
	}
	m.size = m.warps(blocks)
	m.assignThreads(true)
	m.Why = fmt.Sprintf("few rows: %d warps divide K for %d columns, and dequantise them into the operands of %s", m.size, atomCols, m.atom.Unit)

	m.rows, m.cols = m.extent(pk.Rows), m.extent(pk.Cols)
	top := m.chooseColumns(atomCols).Add(m.Lane().Shr(2).To(m.index))
	m.col = [2]ptx.Reg{top, top.Add(atomCols / 2)}
	m.add(first, m.enterAfter)
	for _, p := range pk.MatMuls[1:] {
		m.add(p, immediately)
	}
	m.finish()
	return m.Finish(blocks)
}

// warps returns the number of warps in a block, chosen so that all run equally many
// iterations. It is as large as lets all blocks be resident at once, since only other warps
// can hide a warp's loads.
func (m *atomKernel) warps(blocks int) int {
	first, limit := m.plan.MatMuls[0], max(16/len(m.sums), 4)
	if m.plan.Sharers > 1 { // whose blocks must fit beside these
		limit = min(limit, 8)
	}
	iterations := ceilDiv(first.K, quad*m.lanes(first))
	return ceilDiv(iterations, ceilDiv(iterations, max(min(unpackingWarpsOnSM*m.Target().SMs/blocks, limit), 1)))
}

// resident returns the blocks that must fit on a multiprocessor, which limits a thread's
// registers. Only Hopper's code fits in 72, and without a limit ptxas spills too. A loop that
// runs past the end of K needs more, for its guards.
func (m *atomKernel) resident(guarded bool) int {
	warps := 20
	switch {
	case guarded:
		warps = 16
	case m.Target().ISA == 90:
		warps = unpackingWarpsOnSM
	}
	return min(warps/m.size, maxResident)
}

// lanes returns how many consecutive elements of K a thread takes. With one atom, that is a
// whole 32-byte sector of codes.
func (m *atomKernel) lanes(p plan.MatMulSpec) int {
	if len(m.sums) > 1 {
		return kLanes(p)
	}
	return min(2*kLanes(p), p.K&-p.K)
}

// add sums one matmul. start emits the loads of its tables and of its first weights.
func (m *atomKernel) add(p plan.MatMulSpec, start func(load func())) {
	lanes := m.lanes(p)
	firstK, step, lastK := m.member.MulAdd(quad, m.Lane().And(quad-1)).To(m.index).Mul(lanes), m.size*quad*lanes, m.extent(p.K-lanes)
	outer := m.point(plan.K, lanes)
	weightsAt := func(k ptx.Reg) (points []*point) {
		for _, col := range m.col {
			points = append(points, outer.fork().at(plan.K, k).at(plan.Col, col.Min(m.cols.Sub(1))))
		}
		return points
	}
	var table *tabulator
	var codes *carriedLoads
	start(func() {
		codes = m.carryLoads(p.B.Value, weightsAt(firstK.Min(lastK)))
		outer.loadWarpTables(plan.Reachable(p.B.Value))
		table = m.tabulate(p.B, lanes)
		outer.hoistFrom(p.B.Value, 1<<plan.K|1<<plan.Col)
	})
	first := func(at *point) []ptx.Reg { return at.pairs(p.B) }
	if table != nil {
		// One of a thread's two columns uses the table. The other is computed directly, which
		// spreads the work over different execution units.
		first = table.pairs
		m.Why += fmt.Sprintf("; half are looked up, in a table of the values of each %d codes", table.run)
		if len(m.sums) == 1 && !table.loads {
			m.Resident = m.resident(p.K%step != 0)
		}
	}
	rowsAt := m.rowReader(p.A, lanes)
	m.loopK(p.K, firstK, step, func(start, kIndex, inside ptx.Reg) {
		// The vector may cover only half of an atom's K.
		whole := func(words []ptx.Reg) []ptx.Reg { return append(words, m.Const(ptx.U32, 0)) }
		padded := func(words []ptx.Reg) []ptx.Reg { // past the end of K the weights repeat, and the rows are zeros
			for i := 0; inside.Valid() && i < len(words); i++ {
				words[i] = inside.Select(words[i], 0)
			}
			return whole(words)
		}
		rows := make([][]ptx.Reg, len(m.sums))
		m.When(inside, func() {
			for n := range rows {
				rows[n] = padded(rowsAt(outer.fork().at(plan.K, kIndex), n))
			}
		})
		if p.K%step != 0 {
			kIndex = kIndex.Min(lastK)
		}
		// The branch also keeps ptxas from dequantising everything while the rows load, which would spill.
		m.If(start.Ne(0), func() { codes.load(weightsAt(kIndex))() })
		weights := codes.bind(weightsAt(kIndex))
		top, bottom := whole(first(weights[0])), whole(weights[1].pairs(p.B))
		kWords := 1 // words of a row in one atom
		if m.atom.Unit == ptx.M16N8K16 {
			kWords = 2
		}
		for i := 0; i < len(top)-1; i += kWords {
			var a []ptx.Reg
			for j := range kWords {
				a = append(a, top[i+j], bottom[i+j])
			}
			for n, sums := range m.sums {
				m.MMA(m.atom, sums, a, rows[n][i:i+kWords])
			}
		}
	})
}

// rowReader returns the function that gives the thread's words of atom n's rows, for
// the run of lanes at a point.
//
// A single row is spread over all eight of an atom, each of which has an eighth of
// the run and zeros elsewhere. A warp then reads it in one access instead of eight.
func (m *atomKernel) rowReader(o plan.Operand, lanes int) func(at *point, n int) []ptx.Reg {
	own := m.Lane().Shr(2)
	if m.plan.Rows > 1 || lanes < 2*atomRows {
		return func(at *point, n int) (words []ptx.Reg) {
			row := own.Add(n * atomRows).To(m.index)
			m.When(row.Lt(m.rows), func() { words = at.fork().at(plan.Row, row).pairs(o) })
			for i := 0; m.plan.Rows == 1 && i < len(words); i++ { // finish adds the other rows in
				words[i] = own.Eq(0).Select(words[i], 0)
			}
			return words
		}
	}
	// Multiplying by 0 or 1 uses the idle FMA unit. The 1 comes from a special register, so
	// that ptxas cannot turn the multiplication into a select.
	var isOwn [atomRows]ptx.Reg
	for row := range isOwn {
		isOwn[row] = own.Eq(row).Select(m.Blocks(1), 0)
	}
	return func(at *point, _ int) (words []ptx.Reg) {
		part := m.point(plan.K, lanes/atomRows)
		eighth := part.at(plan.K, own.To(m.index).MulAdd(part.lanes, at.vars[plan.K])).pairs(o)
		for _, factor := range isOwn {
			for _, w := range eighth {
				words = append(words, w.Mul(factor))
			}
		}
		return words
	}
}

// finish adds up the warps' sums, and has the first warp do the stores.
func (m *atomKernel) finish() {
	for i := 0; m.plan.Rows == 1 && i < len(m.sums[0]); i += 2 { // see rowReader
		sum := m.sums[0][i].Add(m.sums[0][i+1])
		for lanes := 1; lanes < quad; lanes *= 2 {
			sum = sum.Add(m.Do(ptx.ShuffleXor, sum, lanes))
		}
		m.sums[0][i] = sum
	}
	var points strip
	for n, sums := range m.sums {
		for i, sum := range m.combine(floatSum, sums, m.member.Eq(0)) {
			row := m.Lane().And(quad-1).MulAdd(2, n*atomRows+i%2).To(m.index)
			p := m.point(plan.Col, 1).at(plan.Row, row).at(plan.Col, m.col[i/2])
			p.bindSums([]ptx.Reg{sum})
			points = append(points, guarded{p, row.Lt(m.rows).And(m.col[i/2].Lt(m.cols))})
		}
	}
	m.AwaitLate()
	m.If(m.member.Eq(0), points.store)
}
