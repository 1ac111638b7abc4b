package gen

import (
	"math"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/ptx"
)

// A team is the threads of a block that share one reduction.
type team struct {
	*kernel
	size, teams int // threads per team, and teams per block

	stride         int     // the difference between the thread indices of consecutive members
	member, number ptx.Reg // the thread's index in its team, and the team's index in the block
	partials       ptx.Reg // shared memory for the partial result of each warp
}

// assignThreads divides the block into teams, whose members are consecutive or interleaved threads.
func (t *team) assignThreads(interleaved bool) {
	t.Threads = t.size * t.teams
	if thread := t.Thread().As(ptx.U32); interleaved {
		t.stride, t.member, t.number = t.teams, quotient(thread, t.teams), remainder(thread, t.teams)
	} else {
		t.stride, t.member, t.number = 1, remainder(thread, t.size), quotient(thread, t.size)
	}
}

func (k *kernel) identity(e *plan.Expr) ptx.Reg {
	if e.Op == ir.OpReduceSum {
		return k.constant(e.DType, 0)
	}
	return k.constant(e.DType, e.DType.Round(math.Inf(-1)))
}

func (k *kernel) fold(e *plan.Expr, a, b ptx.Reg) ptx.Reg {
	if e.Op == ir.OpReduceSum {
		return a.Add(b)
	}
	if k.Target().Has(ptx.MaxNaN, a.Type()) {
		return k.Do(ptx.MaxNaN, a, b)
	}
	return extreme(a.Gt(b), a, b)
}

// foldAll reduces pairwise, which is more accurate than a serial loop and has a shorter dependency
// chain.
func (k *kernel) foldAll(e *plan.Expr, values []ptx.Reg) ptx.Reg {
	if half := len(values) / 2; half > 0 {
		return k.fold(e, k.foldAll(e, values[:half]), k.foldAll(e, values[half:]))
	}
	return values[0]
}

// combine reduces each value over the threads of a team. The result is valid in the threads where
// wanted holds, or in all if wanted is the zero Reg.
func (t *team) combine(e *plan.Expr, values []ptx.Reg, wanted ptx.Reg) []ptx.Reg {
	inWarp := min(t.size, max(warpSize/t.stride, 1))
	for i := range values {
		for n := inWarp / 2; n > 0; n /= 2 {
			values[i] = t.fold(e, values[i], t.Do(ptx.ShuffleXor, values[i], n*t.stride))
		}
	}
	warps := t.size / inWarp
	if warps == 1 {
		return values
	}
	if t.partials.Valid() {
		t.Do(ptx.SyncBlock) // wait until the previous reduction's partials have been read
	} else {
		t.partials = t.Shared(t.teams*len(values)*warps*wordBytes, maxAccess)
	}
	// To avoid bank conflicts, consecutive lanes must access consecutive words. Those belong to
	// different teams if teams are interleaved. Otherwise they belong to one team, which reads them as
	// vectors.
	ofTeam, ofWarp, run := len(values)*warps*wordBytes, wordBytes, warps
	if t.stride > 1 {
		ofTeam, ofWarp, run = wordBytes, t.teams*wordBytes, 1
	}
	mine := t.partials.Index(t.number, ofTeam)
	t.When(t.member.And(inWarp-1).Eq(0), func() {
		own := mine.Index(quotient(t.member, inWarp), ofWarp)
		for i, v := range values {
			t.Store(own.At(i*warps*ofWarp), v)
		}
	})
	t.Do(ptx.SyncBlock)
	t.When(wanted, func() {
		for i := range values {
			var parts []ptx.Reg
			for w := 0; w < warps; w += run {
				parts = append(parts, t.read(e.DType, run, mine.At((i*warps+w)*ofWarp))...)
			}
			values[i] = t.foldAll(e, parts)
		}
	})
	return values
}
