package cpu

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// A flat index has a digit for every broadcast, permutation and window. Over a tile whose
// rows and columns are each one of the kernel's axes, it is linear instead, so the tile is
// read in place, and what depends on one axis alone is computed only along that.

const (
	// A reduction is unrolled within these limits, which take in a window of 7×7.
	maxUnrolledCols, maxUnrolledExprs = 64, 2048
	// minTileWords is the size from which a tile's steps take longer than their calls.
	minTileWords = tileWords / 4
)

// unrolls reports whether k's reductions are better computed as elementwise ops.
func unrolls(k *plan.Kernel, path *simd.Path) bool {
	return k.Cols <= maxUnrolledCols && k.Cols*len(k.Exprs) <= maxUnrolledExprs && runsAcross(k, path)
}

// runsAcross reports whether vectors should run across k's rows, because those are too short
// for vectors, or are adjacent in memory.
func runsAcross(k *plan.Kernel, path *simd.Path) bool {
	if hasHadamard(k) {
		return false
	}
	for _, s := range k.Stores {
		if !s.PerRow {
			return s.At.Along(plan.Col).Stride != 1
		}
	}
	if k.Rows == 1 {
		return false
	}
	rows, cols := k.Axes(plan.Row, k.Rows)[0], plan.Axis{Var: plan.Col, Div: 1}
	votes := 0
	for _, e := range k.Exprs {
		if e.Op == plan.OpLoad && e.Uses.Has(plan.Row) && e.Uses.Has(plan.Col) {
			if e.Index.Stride(rows) == 1 {
				votes += 2 // the larger array, if the other is a window's weights
			} else if e.Index.Stride(cols) == 1 || e.RunsAlong(plan.Col) {
				votes--
			}
		}
	}
	return k.Cols <= min(k.Rows, path.Lanes/2) || votes > 0
}

// hasHadamard reports whether the rows of k's tiles must be whole blocks of ir.OpHadamard, in the
// order of k's points.
func hasHadamard(k *plan.Kernel) bool {
	return slices.ContainsFunc(k.Exprs, func(e *plan.Expr) bool { return e.Op == ir.OpHadamard })
}

// nestAcross leaves in Row the axes that the vectors of a reduction across rows run along.
func nestAcross(k *plan.Kernel, path *simd.Path) *plan.Kernel {
	inner, rest := innerAxes(k.Axes(plan.Row, k.Rows), path.Lanes/2, path)
	return k.Renest([plan.NumVars][]plan.Axis{plan.Col: {{Var: plan.Col, Div: 1, Size: k.Cols}}, plan.Row: inner, plan.Batch: rest})
}

// A nest is an elementwise kernel with the columns of its tiles in Col and their rows in Row.
type nest struct {
	*plan.Kernel
	// transposes is set if a load runs down the rows.
	transposes bool
	// between is how many consecutive values of Batch lie between two rows in memory.
	between int
}

func newNest(k *plan.Kernel, path *simd.Path) nest {
	if slices.ContainsFunc(k.Exprs, func(e *plan.Expr) bool { return e.RunsAlong(plan.Col) && isUnpacked(k, e) }) {
		return nest{Kernel: k, between: 1} // codes and their scales are fastest in long rows
	}
	inner, rest := innerAxes(k.Axes(plan.Col, k.Cols), minRun, path)
	for hasHadamard(k) && plan.Extent(inner)%ir.HadamardBlock != 0 {
		inner, rest = append(inner, rest[0]), rest[1:]
	}
	outer := transposedAxes(k, inner, rest)
	n := nest{transposes: outer != nil, between: 1}
	if outer == nil {
		outer = outerAxes(rest, ceilDiv(minTileWords, plan.Extent(inner)))
	}
	rest = slices.DeleteFunc(slices.Clone(rest), func(a plan.Axis) bool { return slices.Contains(outer, a) })
	for _, a := range rest {
		if a.Div < outer[0].Div {
			n.between *= a.Size
		}
	}
	n.Kernel = k.Renest([plan.NumVars][]plan.Axis{plan.Col: inner, plan.Row: outer, plan.Batch: rest})
	return n
}

// innerAxes takes the first axes, until they have at least so many points and waste few lanes.
func innerAxes(axes []plan.Axis, least int, path *simd.Path) (inner, rest []plan.Axis) {
	for n := 1; len(axes) > 0 && (n < least || 3*path.Pad(n) > 5*n); n = plan.Extent(inner) {
		next := axes[0]
		axes = axes[1:]
		// Merged axes need divisions. If a tile holds them whole, it shares those with the next tile.
		if part := bestPart(next.Size, n, path); n > 1 && part < next.Size {
			axes = slices.Concat([]plan.Axis{{Var: next.Var, Div: next.Div * part, Size: next.Size / part}}, axes)
			next.Size = part
		}
		inner = append(inner, next)
	}
	return inner, axes
}

// bestPart returns a divisor of size that, times n, makes a good row of a tile, or else size.
func bestPart(size, n int, path *simd.Path) int {
	best := size
	for part := ceilDiv(4*path.Lanes, n); part <= size && part*n <= tileWords/2; part++ {
		if size%part == 0 && (best == size || part*n%path.Lanes == 0 || best*n%path.Lanes != 0) {
			best = part
		}
	}
	return best
}

// transposedAxes returns the axes along which a load is contiguous, if it is not along inner.
func transposedAxes(k *plan.Kernel, inner, rest []plan.Axis) []plan.Axis {
	for _, e := range k.Exprs {
		if e.Op != plan.OpLoad || len(rest) == 0 || e.Index.Stride(inner[0]) <= 1 {
			continue
		}
		var axes []plan.Axis
		for range rest {
			if i := slices.IndexFunc(rest, func(a plan.Axis) bool { return e.Index.Stride(a) == plan.Extent(axes) }); i >= 0 && plan.Extent(axes) < transposedRows {
				axes = append(axes, rest[i])
			}
		}
		if plan.Extent(axes) >= minTransposedRows {
			return axes
		}
	}
	return nil
}

// outerAxes returns the first axis that has so many points, or else the fewest that have together.
func outerAxes(axes []plan.Axis, least int) []plan.Axis {
	if i := slices.IndexFunc(axes, func(a plan.Axis) bool { return a.Size >= least }); i >= 0 {
		return axes[i : i+1]
	}
	n := 0
	for n < len(axes) && plan.Extent(axes[:n]) < least {
		n++
	}
	return axes[:n]
}
