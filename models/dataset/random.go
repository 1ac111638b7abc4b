package dataset

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"strconv"
)

// randomRows are uniform ids, made when they are asked for.
type randomRows struct {
	length, vocabulary int
	seed               uint64
}

func openRandom(length string, vocabulary int, opts Options) (*Dataset, error) {
	n, err := strconv.Atoi(length)
	if err != nil || n < 2 || n > maxRow/4 {
		return nil, fmt.Errorf("random:N takes a number of tokens from 2 to %d, not %.20q", maxRow/4, length)
	}
	if opts.RandomRows < 1 {
		return nil, fmt.Errorf("dataset: RandomRows is %d", opts.RandomRows)
	}
	r, count := randomRows{n, vocabulary, opts.Seed}, int64(opts.RandomRows)
	stats := Stats{Rows: opts.RandomRows, Tokens: count * int64(n), Targets: count * int64(n-1), Shortest: n, Longest: n}
	return &Dataset{r, stats, digest(r, count)}, nil
}

func (r randomRows) row(i int) (Row, error) {
	row, source := Row{make([]int32, r.length), make([]bool, r.length)}, rand.NewPCG(r.seed, uint64(i))
	for j := range row.IDs {
		id, _ := bits.Mul64(source.Uint64(), uint64(r.vocabulary))
		row.IDs[j], row.Targets[j] = int32(id), j > 0
	}
	return row, nil
}

func (r randomRows) size(int) (int, int, error) { return r.length, r.length - 1, nil }
func (randomRows) Close() error                 { return nil }
