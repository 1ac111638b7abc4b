package gen

import (
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// A matmulKernel emits a kernel that computes a sum of matmuls, one tile for each item of
// work, and passes each tile to the fused epilogue.
type matmulKernel struct {
	*kernel
	matmulShape
	tiling
	elem        ptx.Type
	epilogueOps []*plan.Expr // the epilogue's expressions

	// down and across are the plan's variables for a tile's rows and columns. They are swapped
	// for a matmul of few rows, since an atom's M is larger than its N.
	down, across plan.Var
	rows, cols   ptx.Reg
}

func matmul(pk *plan.Kernel, t ptx.Target) (*tile.Launch, error) {
	m := &matmulKernel{kernel: newKernel("matmul", pk, t), down: plan.Row, across: plan.Col}
	m.elem = operandType(pk.MatMuls[0].A)
	m.matmulShape = matmulShape{batch: pk.Batch, m: pk.Rows, n: pk.Cols, concurrent: max(pk.Sharers, 1)}
	const few = 32
	m.wholeRows, m.scaled = len(pk.Reductions) > 0, len(pk.Factors) > 0
	if m.m <= few && m.m < m.n && !m.wholeRows {
		m.m, m.n, m.down, m.across = m.n, m.m, m.across, m.down
	}
	for _, p := range pk.MatMuls {
		m.kSizes = append(m.kSizes, inElements(p.A, p.K))
		m.transposed = m.transposed || !p.A.Value.RunsAlong(plan.K) && !p.B.Value.RunsAlong(plan.K)
	}
	mainloop, whyUnit := chooseMainloop(pk, t)
	m.chooseCopies(mainloop)
	m.epilogueOps = m.epilogueExprs()
	const fewOps = 12
	m.heavyEpilogue = len(m.epilogueOps) > fewOps
	m.usesRandom = slices.ContainsFunc(m.epilogueOps, func(e *plan.Expr) bool { return e.Op == ir.OpRandom })
	m.tiling, m.Why = chooseTiling(m.matmulShape, mainloop, t)
	m.Why += whyUnit
	m.Resident = m.BlocksPerSM
	m.rows, m.cols = m.Int(m.m), m.Int(m.n)
	if uses := m.usesOfOperand(); uses > 1 {
		return m.holdOperand(uses)
	}

	loop := m.NewMatMul(m.Tiling)
	down, across := ceilDiv(m.m, m.M), ceilDiv(m.n, m.N)
	items := m.batch * down * across * m.splits
	if items >= 1<<31 {
		return nil, fmt.Errorf("gen: a matmul has %d tiles, which is more than a grid can have", items)
	}
	locate, reducer := m.locator(down, across), splitReducer{}
	if m.splits > 1 {
		reducer = newSplitReducer(m.Kernel, 0, items/m.splits, m.splits, m.M*m.N)
	}
	find := func(item ptx.Reg) workItem { return locate(reducer.locate(item)) }
	terms, finish := m.terms(), m.epilogue()
	work := func(item ptx.Reg) {
		at := find(item)
		loop.Tile(at.row, at.col, terms(at), func(sum *tile.Frag) {
			reducer.reduce(at.tile, at.split, slices.Concat(sum.V...), func() {
				if m.scalesAfterSplit() {
					sum = sum.ToFloats(m.factors(at, sum))
				}
				finish(at, sum)
			})
		})
	}
	if m.Roles == tile.Uniform {
		m.Run(func() { work(m.Item()) })
		return m.Finish(items)
	}
	// Blocks are persistent, so that the producer fetches the next tile during an epilogue.
	count, blocks := m.Int(items), min(items, t.SMs*m.BlocksPerSM)
	if items > blocks && m.canDeferEpilogue() {
		m.Why += "; each epilogue overlaps the next tile"
		m.Run(func() { m.loopDeferred(loop, count, find, terms, finish) })
	} else {
		m.Run(func() { m.For(m.Block(0), count, m.Blocks(0), work) })
	}
	return m.Finish(blocks)
}

// A workItem is one range of K of one tile.
type workItem struct {
	tile, split     ptx.Reg
	batch, row, col ptx.Reg
}

// locator returns the function that finds an item's tile. Tiles are numbered down the columns
// of bands of rows (a grouped rasterisation). The blocks that run together then cover a near
// square, and share their operands in the L2 cache.
func (m *matmulKernel) locator(tilesDown, tilesAcross int) func(which, split ptx.Reg) workItem {
	const bandRows = 2048
	unsigned := func(n int) ptx.Reg { return m.Int(n).As(ptx.U32) }
	down, across, band := unsigned(tilesDown), unsigned(tilesAcross), bandRows/m.M
	return func(n, split ptx.Reg) (at workItem) {
		at.tile, at.split = n, split
		if m.batch > 1 {
			at.batch, n = n.Div(down.Mul(across)).As(ptx.S32), n.Rem(down.Mul(across))
		}
		first, n := n.Div(across.Mul(band)).Mul(band), n.Rem(across.Mul(band))
		height := down.Sub(first).Min(band)
		at.row, at.col = first.Add(n.Rem(height)).Mul(m.M).As(ptx.S32), n.Div(height).Mul(m.N).As(ptx.S32)
		return at
	}
}

// pointAt returns a point in an item's batch.
func (m *matmulKernel) pointAt(at workItem, along plan.Var, lanes int) *point {
	p := m.point(along, lanes)
	if at.batch.Valid() {
		p.at(plan.Batch, at.batch)
	}
	return p
}

// terms declares the operands, and returns the function that gives an item's range of each
// matmul.
func (m *matmulKernel) terms() func(workItem) []tile.Term {
	var makers []func(workItem) tile.Term
	for i, p := range m.plan.MatMuls {
		if m.down == plan.Col {
			p.A, p.B = p.B, p.A
		}
		a, b := m.operand(p.A), m.operand(p.B)
		stage := m.K * m.SharedElem(m.elem).Size() / m.SharedElem(operandType(p.A)).Size()
		kSize := min(max(powerOfTwo(m.kSizes[i]), 16), stage) // a short K, such as LoRA's, fills only part of a stage
		steps := m.Int(ceilDiv(m.kSizes[i], kSize))
		makers = append(makers, func(at workItem) tile.Term {
			t := tile.Term{A: a(at), B: b(at), K: kSize, From: m.Const(ptx.S32, 0), To: steps}
			if m.splits > 1 {
				each := m.Int(ceilDiv(ceilDiv(m.kSizes[i], kSize), m.splits))
				t.From = at.split.Mul(each).Min(steps)
				t.To = t.From.Add(each).Min(steps).Max(t.From.Add(1)) // a stage of zeros, if none is left
			}
			return t
		})
	}
	guard := m.plan.Guard()
	if guard != nil {
		m.Why += "; it skips the matrices that are not needed"
	}
	return func(at workItem) (terms []tile.Term) {
		for _, makeTerm := range makers {
			terms = append(terms, makeTerm(at))
		}
		if guard != nil { // a deferred epilogue needs a few stages
			needed := m.pointAt(at, plan.K, 1).value(guard, 0)
			for i, t := range terms {
				terms[i].To = needed.Select(t.To, t.To.Min(t.From.Add(m.N/tile.StagedCols+1)))
			}
		}
		terms[slices.Index(m.kSizes, slices.Max(m.kSizes))].NearEnd = m.prefetcher(at)
		if m.scaled && !m.scalesAfterSplit() {
			terms[m.plan.ScaledMatMuls()-1].Factors = func(sum *tile.Frag) []tile.Factor { return m.factors(at, sum) }
		}
		return terms
	}
}
