package dataset

import (
	"errors"
)

// join returns the rows of all parts, each in its own order: one part after
// another, or interleaved so that any stretch has them in proportion.
func join(parts []*Dataset, interleave bool) *Dataset {
	if len(parts) == 1 {
		return parts[0]
	}
	a, b := join(parts[:len(parts)/2], interleave), join(parts[len(parts)/2:], interleave)
	x, y := a.stats, b.stats
	return &Dataset{
		rows:        joined{a, b, interleave},
		fingerprint: digest(a.fingerprint, b.fingerprint, interleave, "join"),
		stats: Stats{
			Rows: x.Rows + y.Rows, Tokens: x.Tokens + y.Tokens, Targets: x.Targets + y.Targets,
			Shortest: min(x.Shortest, y.Shortest), Longest: max(x.Longest, y.Longest),
			Split: x.Split + y.Split, Cut: x.Cut + y.Cut, Dropped: x.Dropped + y.Dropped, LostTargets: x.LostTargets + y.LostTargets,
		},
	}
}

type joined struct {
	a, b       *Dataset
	interleave bool
}

// fromA returns how many of the first n rows are a's.
func (j joined) fromA(n int) int {
	if !j.interleave {
		return min(n, j.a.Len())
	}
	total := int64(j.a.Len() + j.b.Len())
	return int((int64(n)*int64(j.a.Len()) + total - 1) / total)
}

// locate returns where row i comes from.
func (j joined) locate(i int) (rows, int) {
	before := j.fromA(i)
	if j.fromA(i+1) > before {
		return j.a.rows, before
	}
	return j.b.rows, i - before
}

func (j joined) row(i int) (Row, error) {
	source, at := j.locate(i)
	return source.row(at)
}

func (j joined) info(i int) (rowInfo, error) {
	source, at := j.locate(i)
	return source.info(at)
}

func (j joined) Close() error { return errors.Join(j.a.Close(), j.b.Close()) }
