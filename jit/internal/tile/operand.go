package tile

import "github.com/heddle-ml/heddle/ptx"

// An Operand is the first operand of a matmul: a Shared or a *Chained.
type Operand interface {
	shape() (rows, cols int)
	tile() (s Shared, inShared bool)

	// reader reads in layout l from the part that starts at (row, col).
	reader(l layout, row, col ptx.Reg) reader
}

// A reader returns the register that holds the thread's element at a constant
// distance from its first. It loads on demand, a vector at a time.
type reader func(at coord) ptx.Reg

func (s Shared) tile() (Shared, bool) { return s, true }

func (s Shared) reader(l layout, row, col ptx.Reg) reader {
	k := s.k
	if k.loop.TF32() && s.trans {
		return s.wordReader(l, row, col)
	}
	byMatrices := k.mma.ldmatrix
	thread, block := l.thread, s.stored(coord{1, 4})
	if byMatrices {
		// ldmatrix reads 16 rows of two chunks at once. Three bits of a lane name a stored row of
		// one matrix, and two more the matrix, in the order of the atom's registers.
		cols := chunk / s.elem.Size()
		thread, block = bases{s.stored(coord{1, 0}), s.stored(coord{2, 0}), s.stored(coord{4, 0}), {8, 0}, {0, cols}}, coord{16, 2 * cols}
		if regs := l.registers(s.elem); len(regs) > 0 && regs[0] == thread[4] {
			thread[3], thread[4] = thread[4], thread[3]
		}
	}
	r, c := thread.place(k, k.Lane())
	r, c = row.Add(r), col.Add(c)
	if s.trans {
		r, c = c, r
	}
	address := s.cursor(r, c)

	loaded := map[coord]ptx.Reg{}
	return func(at coord) ptx.Reg {
		if reg, ok := loaded[at]; ok {
			return reg
		}
		first := coord{at.row &^ (block.row - 1), at.col &^ (block.col - 1)}
		if byMatrices {
			for i, reg := range k.LoadMatrices(4, s.trans, address(s.stored(first))) {
				loaded[first.plus(thread[3:].at(i))] = reg
			}
			return loaded[at]
		}
		t, perWord := ptx.F32, 4/s.elem.Size()
		if perWord > 1 {
			t = ptx.U32
		}
		for i, reg := range k.LoadVector(t, 4/perWord, address(s.stored(first))) {
			loaded[first.plus(s.stored(coord{col: i * perWord}))] = reg
		}
		return loaded[at]
	}
}
