package tile

import "github.com/heddle-ml/heddle/ptx"

// A Chained is the result of one matmul as the first operand of the next, like P in attention.
// It stays in registers if the atom's layouts agree, and otherwise changes layout through
// shared memory. The grid must have one warp along N, so that a warp needs only its own rows.
type Chained struct {
	m          *MMA
	rows, cols int
	regs       map[coord]ptx.Reg
	staged     Shared
}

// NewChained reserves room for rows×cols elements, before Run.
func (m *MMA) NewChained(rows, cols int) *Chained {
	k := m.kern
	if m.teams.col != 1 {
		k.Errorf("a result can be chained only with one warp along N")
	}
	if k.loop.TF32() {
		k.Errorf("a result is not in the layout of a TF32 operand, and cannot be chained")
	}
	c := &Chained{m: m, rows: rows, cols: cols, regs: map[coord]ptx.Reg{}}
	if !m.ldmatrix {
		c.staged = k.sharedFor(m.elem, rows, cols)
		c.staged.base = k.Shared(c.staged.bytes(), k.loop.alignment())
	}
	return c
}

// ChainsInRegisters reports whether a [Chained] takes no shared memory.
func (m *MMA) ChainsInRegisters() bool { return m.ldmatrix }

// Set rounds f to the operands' type and makes it the contents of c.
func (c *Chained) Set(f *Frag) {
	k := c.m.kern
	if !c.m.ldmatrix {
		address := c.staged.cursor(f.Row, f.Col)
		k.Do(ptx.SyncWarp)
		f.runs(f.Run(), func(at coord, v []ptx.Reg) { k.StoreFloats(c.staged.elem, address(at), v...) })
		k.Do(ptx.SyncWarp)
		return
	}
	f.runs(2, func(at coord, v []ptx.Reg) {
		if word := k.Pack(c.m.elem, v...)[0]; c.regs[at].Valid() {
			c.regs[at].Set(word)
		} else {
			c.regs[at] = k.Var(ptx.U32, word)
		}
	})
}

func (c *Chained) shape() (rows, cols int) { return c.rows, c.cols }

func (c *Chained) tile() (Shared, bool) { return c.staged, !c.m.ldmatrix }

func (c *Chained) reader(l layout, row, col ptx.Reg) reader {
	if !c.m.ldmatrix {
		return c.staged.reader(l, row, col)
	}
	return func(at coord) ptx.Reg { return c.regs[at] }
}
