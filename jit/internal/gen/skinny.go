package gen

import (
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// A skinny matmul, such as LoRA's, has at most 16 rows or columns. It uses each element of its
// large operand once, so it is bound by reading or computing that. Tiles in shared memory gain
// nothing, and leave the computing to a few threads. Here every thread instead computes 8×8
// elements straight into the operands of MMAs.
//
// An MMA does not care how rows are numbered, nor in which order it meets the values of K. So a
// thread takes consecutive ones along both axes, and can load vectors along either.

const (
	skinnySide  = 8                            // of a thread's square of the large operand
	skinnyTile  = skinnySide * warpSize / quad // a block's results along the long axis
	skinnyStep  = skinnySide * quad            // the K that a warp takes at once
	skinnyWarps = blockThreads / warpSize
)

// skinnyOperands returns the operands of a matmul that has one term, the narrower first.
func skinnyOperands(pk *plan.Kernel) (small, large plan.Operand) {
	p := pk.MatMuls[0]
	if pk.Rows < pk.Cols {
		return p.A, p.B
	}
	return p.B, p.A
}

func isSkinny(pk *plan.Kernel, t ptx.Target) bool {
	small, large := skinnyOperands(pk)
	return len(pk.MatMuls) == 1 && len(pk.Reductions) == 0 && takesPairs(large, t) &&
		!direct(large) && !large.Gathered() && small.K == large.K && large.K%skinnySide == 0 && large.K >= 2*skinnyStep &&
		small.Extent == min(pk.Rows, pk.Cols) && small.Extent <= 16 && small.Extent%2 == 0 &&
		large.Extent == max(pk.Rows, pk.Cols) && large.Extent%skinnySide == 0 && large.Extent >= skinnyTile
}

type skinnyKernel struct {
	*kernel
	small, large plan.Operand
	batch        ptx.Reg
}

// skinny gives each block a tile of the result, and divides K among its warps, and among
// several blocks if the tiles are too few to fill the card.
func skinny(pk *plan.Kernel, t ptx.Target) (*tile.Launch, error) {
	s := &skinnyKernel{kernel: newKernel("skinny", pk, t)}
	s.small, s.large = skinnyOperands(pk)
	s.Threads, s.Resident = blockThreads, 2
	if slices.ContainsFunc(pk.Exprs, isLong) || elementLoads(s.large) > 1 || len(pk.Exprs) > smallCode/2 || t.ISA < 90 { // these would spill
		s.Resident = 1
	}
	atom := warpAtom(s.large, t)
	s.Atom = atom.Unit.String()
	across := ceilDiv(s.large.Extent, skinnyTile)
	tiles, steps := pk.Batch*across, ceilDiv(s.large.K, skinnyWarps*skinnyStep)
	splits := max(min(2*t.SMs/tiles, steps), 1)
	s.Why = fmt.Sprintf("at most 16 rows or columns: threads compute the operands of %s, and %d warps divide K", atom.Unit, splits*skinnyWarps)

	reducer := newSplitReducer(s.Kernel, 0, tiles, splits, 16*skinnyTile)
	which, split := reducer.locate(s.Item())
	batch, first := divMod(which.As(ptx.S32), s.Int(across))
	s.batch, first = batch, first.Mul(skinnyTile)
	group, member := divMod(s.Lane(), quad)
	warp := s.Warp()

	var sums [skinnySide][]ptx.Reg // atom i has the i-th of each thread's rows of the large operand
	for i := range sums {
		sums[i] = s.zeros(ptx.F32, 4)
	}
	end := s.Int(s.large.K)
	start, stride := split.MulAdd(skinnyWarps, warp).Mul(skinnyStep), reducer.splits.As(ptx.S32).Mul(skinnyWarps*skinnyStep)
	s.For(start, end, stride, func(from ptx.Reg) {
		k := member.MulAdd(skinnySide, from)
		b := s.fragment(s.large, group.MulAdd(skinnySide, first), skinnySide, k, end)
		a := s.fragment(s.small, group.Mul(2), 2, k, end)
		for i, words := range b {
			for j := 0; j < len(words); j += 2 {
				if atom.Unit == ptx.M16N8K16 {
					s.MMA(atom, sums[i], []ptx.Reg{a[0][j], a[1][j], a[0][j+1], a[1][j+1]}, words[j:j+2])
					continue
				}
				s.MMA(atom, sums[i], []ptx.Reg{a[0][j], a[1][j]}, words[j:j+1])
				s.MMA(atom, sums[i], []ptx.Reg{a[0][j+1], a[1][j+1]}, words[j+1:j+2])
			}
		}
	})

	totals := s.addWarps(sums)
	reducer.reduce(which, split, totals, func() {
		half, vector := divMod(warp, skinnyWarps/2)
		short, long := group.MulAdd(2, half), member.MulAdd(2*skinnySide, vector.MulAdd(len(totals), first))
		s.If(short.Lt(s.Int(s.small.Extent)).And(long.Lt(s.Int(s.large.Extent))), func() {
			p := s.pointAt(s.large.Outer, len(totals)).at(s.small.Outer, short).at(s.large.Outer, long)
			p.bindSums(totals)
			p.evaluate(false)()
		})
	})
	return s.Finish(tiles * splits)
}

func (s *skinnyKernel) pointAt(along plan.Var, lanes int) *point {
	return s.point(along, lanes).at(plan.Batch, s.batch)
}

// fragment returns the words of n rows of o, each of skinnySide elements from k on. Rows past
// the last repeat earlier ones, and elements past end are zeros.
func (s *skinnyKernel) fragment(o plan.Operand, first ptx.Reg, n int, k, end ptx.Reg) (words [][]ptx.Reg) {
	inside := k.Lt(end)
	first, k = first.Min(s.Int(o.Extent-n)), k.Min(end.Sub(skinnySide))
	rows := make([][]ptx.Reg, n)
	if runsAlong(plan.Reachable(o.Value), o.Outer, plan.K) {
		outer := s.pointAt(o.Outer, n).at(o.Outer, first).hoistFrom(o.Value, 1<<plan.K)
		for j := range skinnySide {
			for i, v := range outer.fork().at(plan.K, k.Add(j)).all(o.Value) {
				rows[i] = append(rows[i], v)
			}
		}
	} else {
		outer := s.pointAt(plan.K, skinnySide).at(plan.K, k).hoistFrom(o.Value, 1<<o.Outer)
		for i := range rows {
			rows[i] = outer.fork().at(o.Outer, first.Add(i)).all(o.Value)
		}
	}
	for _, values := range rows {
		row := s.Pack(memoryTypes[o.DType], values...)
		for j := 0; o.K%skinnyStep != 0 && j < len(row); j++ {
			row[j] = inside.Select(row[j], 0)
		}
		words = append(words, row)
	}
	return words
}

// addWarps adds up the sums of all warps. A thread has 16 consecutive results along the long
// axis, in each of two rows. Warp w gets the totals of the w-th four of those.
func (s *skinnyKernel) addWarps(sums [skinnySide][]ptx.Reg) (totals []ptx.Reg) {
	const vectorBytes = warpSize * maxAccess // of one vector from each lane
	shared := s.Shared(skinnyWarps*skinnyWarps*vectorBytes, maxAccess).Index(s.Lane(), maxAccess)
	var ordered []ptx.Reg
	for register := range 4 {
		for i := range sums {
			ordered = append(ordered, sums[i][register])
		}
	}
	warp := s.Warp()
	mine, collected := shared.Index(warp, vectorBytes), shared.Index(warp, skinnyWarps*vectorBytes)
	for w := range skinnyWarps {
		s.Store(mine.At(w*skinnyWarps*vectorBytes), ordered[4*w:][:4]...)
	}
	s.Do(ptx.SyncBlock)
	totals = s.zeros(ptx.F32, 4)
	for w := range skinnyWarps {
		for i, part := range s.LoadVector(ptx.F32, len(totals), collected.At(w*vectorBytes)) {
			totals[i].Assign(ptx.Add, totals[i], part)
		}
	}
	return totals
}
