package dataset

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

func checkWeights(weights []float64, sources int) error {
	if len(weights) > 0 && len(weights) != sources {
		return fmt.Errorf("--data-weights needs one number for each --data, and has %d for %d", len(weights), sources)
	}
	for _, weight := range weights {
		if !(weight > 0) || math.IsInf(weight, 0) {
			return fmt.Errorf("--data-weights must be numbers above 0, not %v", weight)
		}
	}
	return nil
}

// mix returns the rows of the sources one after another, or mixed by o.Weights.
func mix(sources []*loaded, o *Options) (*Dataset, error) {
	parts := make([]*Dataset, len(sources))
	for i, source := range sources {
		parts[i] = source.rows
	}
	if len(o.Weights) == 0 || len(parts) == 1 {
		return join(parts, false), nil
	}
	m := &mixture{parts, slices.Clone(o.Weights), o.Seed}
	counts, err := m.counts()
	if err != nil {
		return nil, err
	}
	for i, source := range sources {
		o.noticef("--data-weights: an epoch takes %d rows from the %d of %s", counts[i], parts[i].Len(), source.name)
	}
	return m.dataset()
}

// A mixture gives each part a share of the rows in proportion to its weight. It has
// every row of every part at least once, and repeats the parts that are too small.
type mixture struct {
	parts   []*Dataset
	weights []float64
	seed    uint64
}

// counts returns how many rows each part gives.
func (m *mixture) counts() ([]int, error) {
	rowsPerWeight, total := 0.0, 0.0
	for i, part := range m.parts {
		rowsPerWeight = max(rowsPerWeight, float64(part.Len())/m.weights[i])
	}
	counts := make([]int, len(m.parts))
	for i, part := range m.parts {
		count := max(math.Round(rowsPerWeight*m.weights[i]), float64(part.Len()))
		total += count
		if total > math.MaxInt32 {
			return nil, errors.New("these --data-weights would repeat a source until an epoch passes 2^31 rows; bring them closer together")
		}
		counts[i] = int(count)
	}
	return counts, nil
}

func (m *mixture) dataset() (*Dataset, error) {
	counts, err := m.counts()
	if err != nil {
		return nil, err
	}
	repeated := make([]*Dataset, len(m.parts))
	for i, part := range m.parts {
		repeated[i], err = part.repeat(counts[i], m.seed)
		if err != nil {
			return nil, err
		}
	}
	d := join(repeated, true)
	d.mixture = m
	return d, nil
}

// split holds out a share of each part before any is repeated, so that no held-out
// row is also trained on. The held-out rows are not repeated.
func (m *mixture) split(share float64, seed uint64) (train, held *Dataset, err error) {
	kept := &mixture{slices.Clone(m.parts), m.weights, m.seed}
	var heldParts []*Dataset
	for i, part := range m.parts {
		train, held, err := part.Split(share, seed)
		if errors.Is(err, errOneRow) {
			continue
		} else if err != nil {
			return nil, nil, err
		}
		kept.parts[i] = train
		heldParts = append(heldParts, held)
	}
	if heldParts == nil {
		return nil, nil, errOneRow
	}
	train, err = kept.dataset()
	if err != nil {
		return nil, nil, err
	}
	held = join(heldParts, false)
	held.rows = closingWith{held.rows, train}
	return train, held, nil
}

// closingWith are rows whose Close closes a data set that has all their files and more.
type closingWith struct {
	rows
	whole *Dataset
}

func (c closingWith) Close() error { return c.whole.Close() }

// repeat returns n rows, where n is at least d.Len(): all of d as often as it fits,
// and then rows picked at random, spread evenly over d.
func (d *Dataset) repeat(n int, seed uint64) (*Dataset, error) {
	times := n / d.Len()
	whole := times * d.Len()
	extra := strata{d.Len(), n - whole, seed}
	r, err := d.part(n-whole, extra.held, digest(d.fingerprint, n, seed, "repeat"))
	if err != nil {
		return nil, err
	}
	r.stats.Rows, r.stats.Shortest, r.stats.Longest = n, d.stats.Shortest, d.stats.Longest
	r.stats.Tokens += int64(times) * d.stats.Tokens
	r.stats.Targets += int64(times) * d.stats.Targets
	r.rows = part{d.rows, func(i int) int {
		if i < whole {
			return i % d.Len()
		}
		return extra.held(i - whole)
	}}
	return r, nil
}
