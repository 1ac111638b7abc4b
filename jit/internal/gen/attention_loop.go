package gen

import (
	"sync"

	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// Each side has two matrices.
const (
	attnKeys   = iota // k, and q, which has the same columns
	attnValues        // v, and dOut
)

// An attnOther returns where the rows of the other side start in an iteration.
type attnOther func(iter ptx.Reg) (matrices [2]tile.Matrix, row ptx.Reg)

// An attnLoop is the loop of one block over the other side.
type attnLoop struct {
	item     attnItem
	own      []tile.Matrix // scores[n] is own[n] by the transpose of other[n]
	from, to ptx.Reg
	other    attnOther
	stats    func(iter ptx.Reg) tile.Window // may be nil
	sums     []attnSum
}

// An attnSum accumulates the matmul of a function of the scores by a matrix of the other side.
type attnSum struct {
	acc     *tile.Frag
	other   int
	operand func(t *attnIter) *tile.Frag // waits for the scores that it reads
}

// An attnIter holds the values of one iteration of the loop.
type attnIter struct {
	index  ptx.Reg
	scores []*tile.Frag
	stats  attnColumns // in the kernels that own keys

	scored func() // an operand may call it as soon as all the scores are complete
	idle   func() // runs while the last matmul does
}

func newAttnIter(index ptx.Reg) *attnIter {
	return &attnIter{index: index, scored: func() {}, idle: func() {}}
}

// zeros returns the accumulator of an attnSum over the n-th matrix, or nil in a producer.
func (a *attnKernel) zeros(n int) (acc *tile.Frag) {
	a.Compute(func() { acc = a.mma.Zeros(a.rows, a.columns(n)) })
	return acc
}

// whole returns a window over all columns of some rows of a side's n-th matrix.
func (a *attnKernel) whole(side []tile.Matrix, n int, row ptx.Reg, rows int) tile.Window {
	return side[n].Window(row, a.Const(ptx.S32, 0), rows, a.width(n))
}

// ownWindows returns the rows that the block owns.
func (a *attnKernel) ownWindows(s attnLoop) (windows []tile.Window) {
	for n := range s.own {
		windows = append(windows, a.whole(s.own, n, s.item.row, a.rows))
	}
	return windows
}

// otherWindows returns the rows of the other side in an iteration.
func (a *attnKernel) otherWindows(s attnLoop, iter ptx.Reg) []tile.Window {
	other, row := s.other(iter)
	return []tile.Window{a.whole(other[:], attnKeys, row, a.step), a.whole(other[:], attnValues, row, a.step)}
}

func (a *attnKernel) emitLoop(s attnLoop) {
	switch {
	case a.held:
		a.ownRing.Hold(a.ownWindows(s), func(own []tile.Shared) { a.stageRing.Loop(s.from, s.to, a.slices(s, own)...) })
	case a.streamed():
		a.stageRing.Loop(s.from, s.to, a.slices(s, nil)...)
	case a.Roles == tile.Specialised:
		a.If(s.from.Lt(s.to), func() { a.producerLoop(s) })
	default:
		a.ownRing.Hold(a.ownWindows(s), func(own []tile.Shared) {
			a.stageRing.Loop(s.from, s.to, tile.Step{
				Load: func(iter, _ ptx.Reg) []tile.Window { return s.withStats(iter, a.otherWindows(s, iter)...) },
				Use: func(iter, _ ptx.Reg, other []tile.Shared) {
					t := newAttnIter(iter)
					if s.stats != nil {
						t.stats = a.readColumns(s.item.row, other[len(other)-1])
					}
					a.iterate(s, t, own, other)
				},
			})
		})
	}
}

// iterate emits one iteration on whole tiles. A team whose keys no query sees skips the arithmetic.
func (a *attnKernel) iterate(s attnLoop, t *attnIter, own, other []tile.Shared) {
	scored := t.scored
	compute := func() {
		t.scored = sync.OnceFunc(scored)
		a.mma.AwaitTurn()
		for n := range own {
			if n == attnValues && t.stats.dProbs != nil {
				a.mma.Add(t.stats.dProbs, own[n], other[n])
				t.scores = append(t.scores, t.stats.dProbs)
			} else {
				t.scores = append(t.scores, a.mma.Mul(own[n], other[n]))
			}
		}
		a.mma.PassTurn()
		for n, sum := range s.sums {
			a.probs[n].Set(sum.operand(t))
			a.mma.Add(sum.acc, a.probs[n], other[sum.other].T())
		}
		t.scored()
		t.idle()
		a.mma.Wait(0)
	}
	if s.stats == nil {
		compute()
		return
	}
	a.IfElse(t.stats.seen, compute, func() {
		a.mma.AwaitTurn()
		a.mma.PassTurn()
		scored()
		t.idle()
	})
}

func (s attnLoop) withStats(iter ptx.Reg, windows ...tile.Window) []tile.Window {
	if s.stats != nil {
		return append(windows, s.stats(iter))
	}
	return windows
}

// slices returns the steps of one streamed iteration. Each tile of scores is summed over
// slices of the head, and each accumulator is updated one slice at a time. held has the
// block's own tiles, if it holds them.
func (a *attnKernel) slices(s attnLoop, held []tile.Shared) (steps []tile.Step) {
	t := newAttnIter(ptx.Reg{})
	for n, own := range s.own {
		steps = append(steps, tile.Step{
			Times: ceilDiv(a.width(n), a.slice),
			Start: func() { t.scores = append(t.scores, a.mma.Zeros(a.rows, a.step)) },
			Load: func(iter, slice ptx.Reg) []tile.Window {
				other, row := s.other(iter)
				col := slice.Mul(a.slice)
				windows := []tile.Window{other[n].Window(row, col, a.step, a.slice).AsOperand()}
				if held == nil {
					windows = append(windows, own.Window(s.item.row, col, a.rows, a.slice))
				}
				return windows
			},
			Use: func(_, slice ptx.Reg, tiles []tile.Shared) {
				if held != nil {
					tiles = append(tiles, held[n].Cols(slice.Mul(a.slice), a.slice))
				}
				a.mma.Add(t.scores[n], tiles[1], tiles[0])
				a.mma.Wait(0)
			},
		})
	}
	for n, sum := range s.sums {
		for col := 0; col < a.columns(sum.other); col += a.sumSlice() {
			cols := min(a.sumSlice(), a.columns(sum.other)-col)
			steps = append(steps, tile.Step{
				Load: func(iter, _ ptx.Reg) []tile.Window {
					other, row := s.other(iter)
					slice := other[sum.other].Window(row, s.item.col.Add(col), a.step, cols)
					if col > 0 {
						return []tile.Window{slice}
					}
					return s.withStats(iter, slice)
				},
				Use: func(iter, _ ptx.Reg, tiles []tile.Shared) {
					if col == 0 {
						t.index = iter
						if s.stats != nil {
							t.stats = a.readColumns(s.item.row, tiles[1])
						}
						a.probs[n].Set(sum.operand(t))
					}
					a.mma.Add(sum.acc.Cols(col, cols), a.probs[n], tiles[0].T())
					a.mma.Wait(0)
				},
			})
		}
	}
	return steps
}
