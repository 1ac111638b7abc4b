package tile

import "github.com/heddle-ml/heddle/ptx"

// A Gather locates the elements of a matmul's operand: element (i, k) is Offset(k)
// elements past the address Line(i). The patches of a convolution lie like that. Both
// functions run inside When, and so must not branch.
type Gather struct {
	Line, Offset func(ptx.Reg) ptx.Reg

	lines map[int]ptx.Reg // by their distance from the thread's first
}

// CanGather reports whether cp.async can fill the tiles of l.
func (l Mainloop) CanGather() bool { return l.Copy != ViaRegisters && !l.OnCUDACores() }

// Gathered declares an operand of a [MatMul] whose rows, as stored, lie in aligned pieces
// of 16 bytes. It needs [Mainloop.CanGather], and a kernel with no Computed matrix.
func (k *Kernel) Gathered(elem ptx.Type, rows, cols ptx.Reg) Matrix {
	k.gathers = true
	return Matrix{k: k, elem: elem, rows: func() ptx.Reg { return rows }, cols: func() ptx.Reg { return cols }}
}

// From is With for a Gathered matrix.
func (m Matrix) From(g Gather) Matrix { m.gather = &g; return m }

// locateLines finds the addresses of the lines that this thread copies for w, and for
// every window that differs from w only along K. ptxas does not move that arithmetic
// out of the loop over K, where it would take longer than the matmul.
func (k *Kernel) locateLines(w Window) {
	g := w.m.gather
	if g == nil || k.specialised() && !k.producing {
		return
	}
	c := copier{k: k, thread: k.Thread(), threads: k.Threads}
	if k.producing {
		c.thread, c.threads = c.thread.Sub(k.Threads), warpgroup
	}
	row, col, step := c.first(w)
	first, end, count, apart := w.row.Add(row), w.m.rows(), w.rows, step.row
	if w.m.trans {
		first, end, count, apart = w.col.Add(col), w.m.cols(), w.cols, step.col
	}
	g.lines = map[int]ptx.Reg{}
	for distance := 0; distance < count; distance += apart {
		i := first.Add(distance)
		k.When(i.Lt(end), func() { g.lines[distance] = g.Line(i) })
	}
}

// gatherCursor is cursor for a Gathered matrix, after locateLines.
func (m Matrix) gatherCursor(row, col ptx.Reg) func(coord) ptx.Addr {
	first, end, offsets := col, m.cols(), map[int]ptx.Reg{}
	if m.trans {
		first, end = row, m.rows()
	}
	return func(at coord) ptx.Addr {
		line, along := at.row, at.col
		if m.trans {
			line, along = along, line
		}
		if !offsets[along].Valid() {
			k := first.Add(along)
			m.k.When(k.Lt(end), func() { offsets[along] = m.gather.Offset(k) })
		}
		return m.gather.lines[line].Index(offsets[along], m.elem.Size()).At(0)
	}
}
