package tile

import "github.com/heddle-ml/heddle/ptx"

// This file is for a first operand that threads compute, such as a quantised weight, in the layout of
// ldmatrix. There the four lanes of a quad take turns along K, two elements at a time. A thread would
// rather have consecutive elements, as its words of codes hold them. The order of a sum's terms is
// free, so lane t of a quad takes the t-th quarter of a tile's K, and the second operand is stored to match.

// quarterColumn returns the column of the tile that holds the i-th word of the n-th of so many vectors in a
// quarter. Threads that store the same word of neighbouring vectors and rows then reach different banks.
func quarterColumn(n, i, vectors int) int {
	const perChunk = chunk / 2
	return (i/2*2*vectors + 2*n + i%2) * perChunk
}

// Quarters returns a first operand of so many rows. words has, for each of the thread's rows of acc,
// the 16-bit elements of its quarter of K, two to a word.
func (m *MMA) Quarters(acc *Frag, words [][]ptx.Reg) Operand {
	const pairsApart = 8 // columns from one of a thread's words to the next
	c := &Chained{m: m, rows: acc.share.row * m.teams.row, cols: pairsApart * len(words[0]), regs: map[coord]ptx.Reg{}}
	for i, row := range words {
		for j, word := range row {
			c.regs[coord{acc.RowAt[i], quarterColumn(j/4, j%4, len(row)/4)}] = word
		}
	}
	return c
}

// Stages is shared memory for two tiles of a second operand: one that is read, and one that is written meanwhile.
type Stages struct {
	m     *MMA
	base  ptx.Reg
	bytes int // of each
}

// NewStages reserves room for tiles of up to rows×cols elements.
func (m *MMA) NewStages(rows, cols int) Stages {
	bytes := m.kern.sharedFor(m.elem, rows, cols).bytes()
	return Stages{m, m.kern.Shared(2*bytes, m.kern.loop.alignment()), bytes}
}

// Tile returns the stage that the lowest bit of step selects, as a tile of some size.
func (s Stages) Tile(step ptx.Reg, rows, cols int) Shared {
	tile := s.m.kern.sharedFor(s.m.elem, rows, cols)
	tile.base = s.base.Index(step.And(1), s.bytes)
	return tile
}

// StoreQuarters writes a part of a row of the operand that is multiplied with [MMA.Quarters]:
// the n-th vector of 16 bytes of each quarter.
func (s Shared) StoreQuarters(row, n ptx.Reg, vectors [4][]ptx.Reg) {
	count := s.cols * s.elem.Size() / chunk / len(vectors)
	address := s.cursor(row, n.Mul(quarterColumn(1, 0, count)))
	for i := range vectors[0] {
		s.k.Store(address(coord{col: quarterColumn(0, i, count)}), vectors[0][i], vectors[1][i], vectors[2][i], vectors[3][i])
	}
}
