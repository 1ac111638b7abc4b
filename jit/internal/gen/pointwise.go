package gen

import (
	"fmt"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// bytesInFlight is how many bytes of loads each thread must have outstanding for a full SM to saturate
// the fastest memory.
const bytesInFlight = 32

// A map that keeps per-channel values runs up to mostRounds rounds, if blocksPerSM blocks are left for
// each SM.
const (
	mostRounds  = 8
	blocksPerSM = 8
)

// pointwise emits an elementwise kernel. Each thread takes a few vectors of points, strided so that a
// block's accesses coalesce.
func pointwise(pk *plan.Kernel, t ptx.Target) (*tile.Launch, error) {
	if x := findTransposition(pk); x.loads != nil && !hasHadamard(pk) {
		return x.emit(pk, t)
	}
	k := newKernel("map", pk, t)
	k.Threads = blockThreads
	lanes := k.vectorWithTail(pk.Cols)
	vectors := k.unroll(lanes)
	exchanges := hasHadamard(pk)
	if len(pk.Exprs) > smallCode/2 && pk.Copies*pk.Cols < 2*t.SMs*blockThreads {
		// The GPU is not full, so the time is the latency of one thread's arithmetic. Use more
		// threads.
		lanes, vectors = min(lanes, 2), 1
	}
	k.Why = fmt.Sprintf("a thread takes %d×%d elements", vectors, lanes)

	outer := k.point(plan.Col, lanes)
	rounds := min(pk.Copies*pk.Cols/(vectors*lanes*blockThreads*blocksPerSM*t.SMs), mostRounds)
	repeating, ok := findPeriodic(pk, lanes)
	if ok && rounds > 1 && !exchanges {
		k.Threads = repeating.threads
		k.Why += fmt.Sprintf(" %d times, and keeps %d per-channel values", rounds, len(repeating.kept))
	} else {
		rounds = 1
	}
	span, whole := rounds*vectors*k.Threads*lanes, pk.Cols-pk.Cols%lanes
	first, end := k.Block(0).To(k.index).MulAdd(span, k.Thread().Mul(lanes).To(k.index)), k.extent(whole)
	if rounds == 1 {
		outer.loadWarpTables(pk.Exprs)
	}
	outer.hoist(1<<plan.Col, 0)
	switch row := oddRow(pk, lanes); {
	case rounds > 1:
		repeating.store(outer, first, first.Add(span).Min(end), vectors)
	case row > 0 && len(outer.tables) == 0 && !exchanges:
		k.Why += ", and loads per-row values once for each vector"
		outer.storeByRows(first, end, vectors, row)
	default:
		outer.vectors(first, end, vectors, blockThreads*lanes).store()
	}
	if whole < pk.Cols {
		k.If(k.Block(0).Eq(0), func() {
			outer.oneLane().vectors(end.Add(k.Thread().To(k.index)), k.extent(pk.Cols), 1, 0).store()
		})
	}
	return k.Finish(ceilDiv(whole, span), pk.Copies)
}

// oddRow returns the length of the rows for which a map loads a value, if they are not whole vectors
// and are so long that few warps cross from one to the next. Otherwise it returns 0.
func oddRow(pk *plan.Kernel, lanes int) int {
	for _, e := range pk.Exprs {
		if e.Op != plan.OpLoad {
			continue
		}
		if n := e.ConstantRun(plan.Col); n%lanes != 0 && n >= 2*warpSize*lanes {
			return n
		}
	}
	return 0
}

// storeByRows stores a thread's n vectors. If none of them crosses the end of a row, their lanes share
// the row's values.
func (p *point) storeByRows(first, end ptx.Reg, n, row int) {
	step := blockThreads * p.lanes
	last := remainder(first, row)
	for i := 1; i < n; i++ {
		last = last.Max(remainder(first.Add(i*step), row))
	}
	inOneRow := p.fork()
	inOneRow.row = row
	p.IfElse(last.Le(row-p.lanes),
		func() { inOneRow.vectors(first, end, n, step).store() },
		func() { p.vectors(first, end, n, step).store() })
}

// smallCode is the number of expressions beyond which arithmetic hides the latency of memory.
const smallCode = 64

// unroll returns how many vectors a thread should load before it uses the first.
func (k *kernel) unroll(lanes int) int {
	const most = 4
	bytes := 0
	for _, e := range k.plan.Exprs {
		switch {
		case e.Op != plan.OpLoad || !e.Uses.Has(plan.Col):
		case len(k.plan.Reductions) > 0: // whose threads loop, and need their registers
			bytes += lanes * e.DType.Bytes()
		case e.Index.Max >= warpSize: // a smaller array is a table
			bytes += ceilDiv(lanes, e.ConstantRun(plan.Col)) * e.DType.Bytes()
		}
	}
	if bytes == 0 || len(k.plan.Exprs) > smallCode {
		return 1
	}
	return min(ceilDiv(bytesInFlight, bytes), most)
}
