package dataset

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/heddle-ml/heddle/internal/redact"
)

// randomRows generates rows of uniformly random ids on demand. Their lengths are
// uniformly random too, from shortest to longest. An answer of a preference has such a
// length with its prompt, which is the first half. Labels alternate.
type randomRows struct {
	shortest, longest, vocabulary int
	seed                          uint64
	preferences                   PreferenceMode
}

// openRandom takes the N or the N-M that follows "random:".
func openRandom(lengths string, vocabulary int, o Options) (*Dataset, error) {
	low, high, isRange := strings.Cut(lengths, "-")
	if !isRange {
		high = low
	}
	shortest, lowErr := strconv.Atoi(low)
	longest, highErr := strconv.Atoi(high)
	if lowErr != nil || highErr != nil || shortest < 2 || longest < shortest || longest > maxRow/4 {
		return nil, fmt.Errorf("random:N takes a number of tokens from 2 to %d, or a range such as 50-2000, not %.20q", maxRow/4, redact.URL(lengths))
	}
	if o.RandomRows < 1 {
		return nil, fmt.Errorf("dataset: RandomRows is %d", o.RandomRows)
	}
	r := randomRows{shortest, longest, vocabulary, o.Seed, o.preferences()}
	fingerprint := digest("random", shortest, longest, vocabulary, o.Seed, o.RandomRows)
	return &Dataset{rows: r, stats: r.stats(o.RandomRows), fingerprint: fingerprint}, nil
}

func (r randomRows) stats(rows int) (s Stats) {
	if r.longest == r.shortest { // no loop, because there may be billions of rows
		each, _ := r.info(0)
		return Stats{Rows: rows, Tokens: int64(rows) * int64(each.tokens), Targets: int64(rows) * int64(each.targets), Shortest: each.tokens, Longest: each.tokens}
	}
	for i := range rows {
		info, _ := r.info(i)
		s.add(info.tokens, info.targets)
	}
	return s
}

func (r randomRows) length(i int) int {
	return r.shortest + randomIndex(r.longest-r.shortest+1, rand.NewPCG(^r.seed, uint64(i)))
}

// prompt returns how many tokens of a sequence of n come before its targets.
func (r randomRows) prompt(n int) int {
	if r.preferences.isPreferences() {
		return n / 2
	}
	return 1
}

func (r randomRows) row(i int) (Row, error) {
	info, _ := r.info(i)
	n := r.length(i)
	row, source := Row{make([]int32, info.tokens), make([]bool, info.tokens)}, rand.NewPCG(r.seed, uint64(i))
	for j := range row.IDs {
		row.IDs[j], row.Targets[j] = int32(randomIndex(r.vocabulary, source)), j%n >= r.prompt(n)
	}
	copy(row.IDs[n:], row.IDs[:r.prompt(n)])
	return row, nil
}

func (r randomRows) info(i int) (rowInfo, error) {
	n := r.length(i)
	info := rowInfo{tokens: n, targets: n - r.prompt(n)}
	switch {
	case r.preferences == PairedPreferences:
		info = rowInfo{tokens: 2 * info.tokens, targets: 2 * info.targets, rejected: n}
	case r.preferences == LabelledPreferences && i%2 == 1:
		info.rejected = n
	}
	return info, nil
}

func (randomRows) Close() error { return nil }

// randomIndex draws a number in [0, n).
func randomIndex(n int, source *rand.PCG) int {
	x, _ := bits.Mul64(source.Uint64(), uint64(n))
	return int(x)
}
