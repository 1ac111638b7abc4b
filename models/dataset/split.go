package dataset

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sort"
)

var errOneRow = errors.New("one row or chat cannot be split; give more, or leave out --eval-split")

// Split holds out a share of the rows, at least one and never all. It picks them at
// random by seed, spread evenly over the data, so that they cover a sorted file. The rows of
// one chat count as one and stay together, because each has the earlier ones in its history.
// Where [Options.Weights] repeats rows, no copy of a held-out row is trained on. Both parts keep
// the order of the rows, and share d's files: closing any of the three closes all.
func (d *Dataset) Split(share float64, seed uint64) (train, held *Dataset, err error) {
	if !(share > 0 && share < 1) {
		return nil, nil, fmt.Errorf("the held-out share (--eval-split) must be between 0 and 1, not %v", share)
	}
	if d.mixture != nil {
		train, held, err = d.mixture.split(share, seed)
	} else {
		train, held, err = d.splitRows(share, seed)
	}
	if err != nil {
		return nil, nil, err
	}
	train.reading, held.reading = d.reading, d.reading
	return train, held, nil
}

func (d *Dataset) splitRows(share float64, seed uint64) (train, held *Dataset, err error) {
	continued, err := d.continuedRows()
	if err != nil {
		return nil, nil, err
	}
	n := d.Len() - len(continued)
	if n < 2 {
		return nil, nil, errOneRow
	}
	s := strata{n, max(1, min(int(math.Round(share*float64(n))), n-1)), seed}
	train, err = d.wholeChats(n-s.count, s.kept, continued, digest(d.fingerprint, s.count, seed, "train"))
	if err != nil {
		return nil, nil, err
	}
	held, err = d.wholeChats(s.count, s.held, continued, digest(d.fingerprint, s.count, seed, "held"))
	return train, held, err
}

// continuedRows returns the rows that continue the chat of the row before, in order.
func (d *Dataset) continuedRows() (continued []int, err error) {
	for i := range d.Len() {
		info, err := d.rows.info(i)
		if err != nil {
			return nil, err
		}
		if info.sameChat {
			continued = append(continued, i)
		}
	}
	return continued, nil
}

// wholeChats is part for an index that counts all the rows of a chat as one.
func (d *Dataset) wholeChats(n int, index func(int) int, continued []int, fingerprint string) (*Dataset, error) {
	if len(continued) == 0 {
		return d.part(n, index, fingerprint)
	}
	// continued[k]-k chats have started by row continued[k].
	firstRow := func(chat int) int {
		return chat + sort.Search(len(continued), func(k int) bool { return continued[k]-k > chat })
	}
	var picked []int
	for i := range n {
		chat := index(i)
		for row, end := firstRow(chat), firstRow(chat+1); row < end; row++ {
			picked = append(picked, row)
		}
	}
	return d.part(len(picked), func(i int) int { return picked[i] }, fingerprint)
}

// strata is a stratified sample: it divides the rows into count equal ranges and picks one row
// from each. It computes the picks on demand, so its memory does not grow with the rows.
type strata struct {
	rows, count int
	seed        uint64
}

// start returns the first row of range j.
func (s strata) start(j int) int { return int(int64(j) * int64(s.rows) / int64(s.count)) }

// held returns the row picked from range j.
func (s strata) held(j int) int {
	return s.start(j) + randomIndex(s.start(j+1)-s.start(j), rand.NewPCG(s.seed, uint64(j)))
}

// kept returns the i-th row that is not held.
func (s strata) kept(i int) int {
	j := sort.Search(s.count, func(j int) bool { return s.start(j+1)-(j+1) > i })
	if i+j < s.held(j) {
		return i + j
	}
	return i + j + 1
}

func (d *Dataset) part(n int, index func(int) int, fingerprint string) (*Dataset, error) {
	ofWhole := Stats{Split: d.stats.Split, Cut: d.stats.Cut, Dropped: d.stats.Dropped, LostTargets: d.stats.LostTargets}
	p := &Dataset{rows: part{d.rows, index}, stats: ofWhole, fingerprint: fingerprint}
	for i := range n {
		info, err := p.rows.info(i)
		if err != nil {
			return nil, err
		}
		p.stats.add(info.tokens, info.targets)
	}
	return p, nil
}

type part struct {
	rows
	index func(int) int
}

func (p part) row(i int) (Row, error)      { return p.rows.row(p.index(i)) }
func (p part) info(i int) (rowInfo, error) { return p.rows.info(p.index(i)) }
