package gen

import (
	"math"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// attnRanges reads the range of keys that each query attends to.
type attnRanges struct {
	*attnKernel
	lo, hi, queryCount, keyCount ptx.Reg
}

func (a *attnKernel) ranges() attnRanges {
	return attnRanges{a, a.Buffer(plan.SlotLo), a.Buffer(plan.SlotHi), a.Int(a.queries), a.Int(a.keys)}
}

// of returns the keys that a query sees, not yet clamped. A query past the end sees none.
func (s attnRanges) of(batch, query ptx.Reg) (lo, hi ptx.Reg) {
	at := batch
	if !s.folded {
		at = s.Do(ptx.MulAddWide, batch, s.queryCount, query.To(ptx.S64))
	}
	s.When(query.Lt(s.queryCount), func() {
		lo, hi = s.Load(ptx.S32, s.lo.Index(at, 4).At(0).ReadOnly()), s.Load(ptx.S32, s.hi.Index(at, 4).At(0).ReadOnly())
	})
	return lo, hi
}

func (s attnRanges) clamp(key ptx.Reg) ptx.Reg { return key.Max(0).Min(s.keyCount) }

// iterations returns the range of iterations over the keys that an item's queries attend to.
func (s attnRanges) iterations(it attnItem) (from, to ptx.Reg) {
	span := s.newSpan()
	for first := 0; first < s.rows; first += 32 {
		lo, hi := s.of(it.batch, it.row.Add(s.Lane()).Add(first))
		lo, hi = s.clamp(lo), s.clamp(hi)
		span.include(lo.Lt(hi), lo, hi)
	}
	return s.inSteps(span.acrossWarp())
}

// An attnSpan is the smallest range that covers all the ranges that a warp's lanes have
// included.
type attnSpan struct {
	*attnKernel
	lo, hi ptx.Reg
}

func (a *attnKernel) newSpan() attnSpan {
	return attnSpan{a, a.Var(ptx.S32, math.MaxInt32), a.Var(ptx.S32, 0)}
}

func (s attnSpan) include(p, lo, hi ptx.Reg) {
	s.When(p, func() {
		s.lo.Assign(ptx.Min, s.lo, lo)
		s.hi.Assign(ptx.Max, s.hi, hi)
	})
}

// acrossWarp returns the span of the whole warp. If that is empty, lo exceeds hi.
func (s attnSpan) acrossWarp() (lo, hi ptx.Reg) {
	return s.AcrossWarp(ptx.Min, s.lo), s.AcrossWarp(ptx.Max, s.hi)
}

// inSteps returns the iterations that cover a range of rows, with from equal to to if it is empty.
func (a *attnKernel) inSteps(lo, hi ptx.Reg) (from, to ptx.Reg) {
	from, _ = divMod(lo, a.step)
	to, _ = divMod(hi.Add(a.step-1), a.step)
	return from.Min(to), to
}

// An attnRowMask masks the keys for the queries whose rows a thread holds.
type attnRowMask struct {
	attnRanges
	lo, hi []ptx.Reg // not yet clamped, since using them before the first matmul would stall on their loads
}

func (m attnRowMask) clamped() (lo, hi []ptx.Reg) {
	for i := range m.lo {
		lo, hi = append(lo, m.clamp(m.lo[i])), append(hi, m.clamp(m.hi[i]))
	}
	return lo, hi
}

// rowMask returns the mask for the thread's rows of f.
func (s attnRanges) rowMask(it attnItem, f *tile.Frag) attnRowMask {
	m := attnRowMask{attnRanges: s}
	for _, at := range f.RowAt {
		lo, hi := s.of(it.batch, it.row.Add(f.Row).Add(at))
		m.lo, m.hi = append(m.lo, lo), append(m.hi, hi)
	}
	return m
}

// apply sets masked scores to -∞. A warp skips that if none of its scores is masked.
func (m attnRowMask) apply(scores *tile.Frag, iter ptx.Reg) {
	first, lo, hi := iter.Mul(m.step), m.lo[0], m.hi[0]
	for i := 1; i < len(m.lo); i++ {
		lo, hi = lo.Max(m.lo[i]), hi.Min(m.hi[i])
	}
	m.If(m.Do(ptx.VoteAny, lo.Gt(first).Or(hi.Min(m.keyCount).Lt(first.Add(m.step)))), func() {
		key := first.Add(scores.Col)
		los, his := m.clamped()
		for i, row := range scores.V {
			lo, hi := los[i].Sub(key), his[i].Sub(key)
			for j, x := range row {
				maskScore(x, lo, hi, scores.ColAt[j])
			}
		}
	})
}

// maskColumns is attnRowMask.apply for transposed scores, whose rows are the
// keys from first on.
func (a *attnKernel) maskColumns(scores *tile.Frag, first ptx.Reg, stats attnColumns) {
	a.If(stats.partial, func() {
		key := first.Add(scores.Row)
		los, his := scores.LoadRow(stats.tile, attnStatLo), scores.LoadRow(stats.tile, attnStatHi)
		for j := range scores.ColAt {
			lo, hi := los[j].As(ptx.S32).Sub(key), his[j].As(ptx.S32).Sub(key)
			for i, row := range scores.V {
				maskScore(row[j], lo, hi, scores.RowAt[i])
			}
		}
	})
}

func maskScore(score, lo, hi ptx.Reg, key int) {
	score.Set(lo.Le(key).And(hi.Gt(key)).Select(score, math.Inf(-1)))
}
