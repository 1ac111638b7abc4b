package finetune

import (
	"math"
	"math/bits"
)

// An order assigns a data set's rows to steps, which count from 1. It has no
// state, so a resumed run needs only its step, and its memory does not grow with
// the number of rows.
type order struct {
	rows, batch int
	shuffle     bool
	seed        uint64
	same        bool // every epoch is like the first
}

// perEpoch counts an epoch's steps, of which the last may be short.
func (o order) perEpoch() int { return ceilDiv(o.rows, o.batch) }

// steps returns the number of steps in the given number of epochs.
func (o order) steps(epochs float64) int { return int(math.Ceil(epochs * float64(o.perEpoch()))) }

// epochs is the inverse of steps.
func (o order) epochs(steps int) float64 { return float64(steps) / float64(o.perEpoch()) }

// rowsOf returns the numbers of a step's rows.
func (o order) rowsOf(step int) []int {
	epoch, first := (step-1)/o.perEpoch(), (step-1)%o.perEpoch()*o.batch
	if o.same {
		epoch = 0
	}
	rows := make([]int, min(o.batch, o.rows-first))
	for i := range rows {
		rows[i] = first + i
		if o.shuffle {
			rows[i] = permute(first+i, o.rows, hash(o.seed, uint64(epoch)))
		}
	}
	return rows
}

// permute returns where a random permutation of [0, n), chosen by key, sends i.
// A Feistel network permutes the next power of four, and is applied until the
// result is in range.
func permute(i, n int, key uint64) int {
	const rounds = 12 // the usual four leave small ranges visibly uneven
	half := max((bits.Len(uint(n-1))+1)/2, 2)
	mask := uint64(1)<<half - 1
	for x := uint64(i); ; {
		left, right := x>>half, x&mask
		for round := range uint64(rounds) {
			left, right = right, left^hash(key+round, right)&mask
		}
		x = left<<half | right
		if x < uint64(n) {
			return int(x)
		}
	}
}

// hash mixes two numbers with two rounds of SplitMix64's finaliser.
func hash(a, b uint64) uint64 {
	mix := func(x uint64) uint64 {
		x += 0x9e3779b97f4a7c15
		x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
		x = (x ^ x>>27) * 0x94d049bb133111eb
		return x ^ x>>31
	}
	return mix(mix(a) ^ b)
}
