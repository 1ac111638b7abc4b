package gen

import (
	"fmt"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// With sorted indices, a scatter is a segmented reduction: the values of one target form a run. A
// thread takes a chunk of the indices, and writes each run that ends in it. Every target thus has one
// writer, and no atomic is needed.
//
// A run may begin many chunks earlier, so earlier launches build a tree of partial sums. An item of
// level 0 is one value, one of level 1 is a chunk, and one of each further level covers scatterChunk
// items of the level below. An item's tail is the sum of its last run. The part of a run before a chunk
// is the sum of at most scatterChunk tails of each level, so the work is linear even if all indices are equal.
const (
	scatterChunk  = 32
	scatterUnroll = 4 // values that a thread loads at once
)

type sortedScatter struct {
	*kernel
	*plan.ScatterSpec
	lanes  int
	chunk  int // indices that a thread takes
	levels []scatterLevel

	outer    *point // the point at the thread's row and columns
	row, col ptx.Reg
}

type scatterLevel struct {
	span   int // indices in an item
	offset int // of the tails, [Rows, K/span, Cols], in the workspace
}

func scatterSorted(pk *plan.Kernel, t ptx.Target) (launches []*tile.Launch, err error) {
	spec, chunk := pk.Scatter, scatterChunk
	if pk.Cols <= scatterUnroll {
		chunk = scatterUnroll // neighbouring threads take neighbouring chunks, and only short ones coalesce
	}
	levels, scratch := []scatterLevel{{span: 1}}, 0
	for span := chunk; spec.Add && span < spec.K; span *= scatterChunk {
		levels = append(levels, scatterLevel{span, scratch})
		scratch += ceilDiv(pk.Rows*(spec.K/span)*pk.Cols*wordBytes, maxAccess) * maxAccess
	}
	start := func(name string) *sortedScatter {
		s := &sortedScatter{kernel: newKernel(name, pk, t), ScatterSpec: spec, chunk: chunk, levels: levels}
		s.Threads, s.lanes = blockThreads, s.scatterLanes()
		s.Scratch(scratch)
		return s
	}
	for level := 1; level < len(levels); level++ {
		launch, err := start("scatter_tails").tails(level)
		if err != nil {
			return nil, err
		}
		launches = append(launches, launch)
	}
	launch, err := start("scatter").writeRuns()
	return append(launches, launch), err
}

// eachItem emits body for one thread of each row, item and vector of columns.
func (s *sortedScatter) eachItem(items int, body func(item ptx.Reg)) (*tile.Launch, error) {
	pk := s.plan
	across, thread, count := pk.Cols/s.lanes, s.threadOfGrid(), s.extent(items)
	line := quotient(thread, across)
	s.row, s.col = line.Div(count), remainder(thread, across).Mul(s.lanes)
	s.If(s.row.Lt(s.extent(pk.Rows)), func() {
		s.outer = s.point(plan.Col, s.lanes).at(plan.Row, s.row).at(plan.Col, s.col)
		s.outer.hoist(1<<plan.K, 0)
		body(line.Rem(count))
	})
	return s.Finish(ceilDiv(pk.Rows*items*across, blockThreads))
}

// target returns the target of index k, or -1 past the last.
func (s *sortedScatter) target(k ptx.Reg) (target ptx.Reg) {
	exists := k.Lt(s.extent(s.K))
	s.When(exists, func() { target = s.outer.fork().at(plan.K, k).value(s.Target, 0) })
	return exists.Select(target, -1)
}

// lastTarget returns the target of an item's last index.
func (s *sortedScatter) lastTarget(level int, item ptx.Reg) ptx.Reg {
	span := s.levels[level].span
	return s.target(item.MulAdd(span, span-1))
}

func (s *sortedScatter) tailAddress(level int, item ptx.Reg) ptx.Addr {
	l := s.levels[level]
	at := s.row.MulAdd(s.extent(s.K/l.span), item).MulAdd(s.plan.Cols, s.col)
	return s.Arg(scratchAt(l.offset)).Index(at, wordBytes).At(0)
}

// tail returns an item's tail, which at level 0 is its value.
func (s *sortedScatter) tail(level int, item ptx.Reg) []ptx.Reg {
	if level == 0 {
		return s.outer.fork().at(plan.K, item).all(s.Value)
	}
	return s.read(s.Value.DType.Class(), s.lanes, s.tailAddress(level, item))
}

func (s *sortedScatter) zeroSums() []ptx.Reg {
	return s.zeros(registerTypes[s.Value.DType.Class()], s.lanes)
}

func addTo(sums, values []ptx.Reg) {
	for lane, sum := range sums {
		sum.Assign(ptx.Add, sum, values[lane])
	}
}

// addTails adds the tails of the items from first up to end whose last target is target. Those items
// are at the end of the range, so it goes backwards and stops at any other target.
func (s *sortedScatter) addTails(sums []ptx.Reg, level int, first, end, target ptx.Reg) {
	left := s.Var(s.index, end.Sub(first))
	s.Repeat(func() ptx.Reg {
		var inRun [scatterUnroll]ptx.Reg
		var tails [scatterUnroll][]ptx.Reg
		for i := range inRun {
			item, exists := first.Add(left).Sub(i+1), left.Gt(i)
			s.When(exists, func() { inRun[i] = exists.And(s.lastTarget(level, item).Eq(target)) })
			s.When(inRun[i], func() { tails[i] = s.tail(level, item) })
		}
		for i := range inRun {
			s.When(inRun[i], func() { addTo(sums, tails[i]) })
		}
		left.Assign(ptx.Sub, left, scatterUnroll)
		return inRun[scatterUnroll-1]
	})
}

func (s *sortedScatter) tails(level int) (*tile.Launch, error) {
	s.Why = fmt.Sprintf("sums the last run of every %d sorted indices", s.levels[level].span)
	return s.eachItem(s.K/s.levels[level].span, func(item ptx.Reg) {
		below := s.levels[level].span / s.levels[level-1].span
		sums, first := s.zeroSums(), item.Mul(below)
		s.addTails(sums, level-1, first, first.Add(below), s.lastTarget(level, item))
		s.write(s.Value.DType.Class(), s.tailAddress(level, item), sums)
	})
}

func (s *sortedScatter) writeRuns() (*tile.Launch, error) {
	s.Why = fmt.Sprintf("a thread writes the runs that end among its %d sorted indices", s.chunk)
	return s.eachItem(ceilDiv(s.K, s.chunk), func(chunk ptx.Reg) {
		first := chunk.Mul(s.chunk)
		end := first.Add(s.chunk).Min(s.extent(s.K))
		firstTarget, nextTarget := s.target(first), s.target(end) // a later chunk writes the run of nextTarget
		s.If(firstTarget.Ne(nextTarget), func() {
			var sums []ptx.Reg
			if s.Add {
				sums = s.zeroSums()
			}
			for level, item := 1, chunk; level < len(s.levels); level++ {
				s.addTails(sums, level, item.And(-scatterChunk), item, firstTarget)
				item = quotient(item, scatterChunk)
			}
			s.For(first, end, scatterUnroll, func(k ptx.Reg) { s.writeSome(sums, k, nextTarget) })
		})
	})
}

// writeSome handles scatterUnroll indices, starting at k. All loads are issued first, so that their
// latencies overlap.
func (s *sortedScatter) writeSome(sums []ptx.Reg, k, nextTarget ptx.Reg) {
	dtype := s.plan.Slots[s.Slot].DType
	var writes []func()
	next := s.target(k)
	for i := range scatterUnroll {
		target := next
		next = s.target(k.Add(i + 1))
		counts, ends := target.Ne(nextTarget), target.Ne(next)
		if !s.Add {
			counts = ends
		}
		at := s.scatterAddress(s.row, target, s.col)
		var values, old []ptx.Reg
		s.When(counts, func() { values = s.tail(0, k.Add(i)) })
		if !s.Add {
			writes = append(writes, func() { s.When(ends, func() { s.write(dtype, at, values) }) })
			continue
		}
		s.When(ends, func() { old = s.read(dtype, s.lanes, at) })
		writes = append(writes, func() {
			s.When(counts, func() { addTo(sums, values) })
			s.When(ends, func() {
				for lane, sum := range sums {
					old[lane] = old[lane].Add(sum)
					sum.Set(0)
				}
				s.write(dtype, at, old)
			})
		})
	}
	for _, write := range writes {
		write()
	}
}
