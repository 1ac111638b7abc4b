package tile

import (
	"slices"

	"github.com/heddle-ml/heddle/ptx"
)

// A Frag is a tile of fp32 values or of integer sums, spread as fragments over the registers of a
// block. In each thread, V[i][j] is the element at row Row+RowAt[i] and column Col+ColAt[j].
type Frag struct {
	V            [][]ptx.Reg // Vars
	Row, Col     ptx.Reg
	RowAt, ColAt []int // ascending

	k                *Kernel
	share            coord   // the size of a team's part
	teamRow, teamCol ptx.Reg // where that part starts
	lanes            bases   // what each bit of the lane adds to Row and Col
}

// Cols returns n columns of f from a given one on, in the same registers, as a
// Frag whose first column is 0. The grid must have one warp along N.
func (f *Frag) Cols(from, n int) *Frag {
	lo, _ := slices.BinarySearch(f.ColAt, from)
	hi, _ := slices.BinarySearch(f.ColAt, from+n)
	g := *f
	g.share.col, g.ColAt, g.V = n, f.ColAt[:hi-lo], nil
	for _, row := range f.V {
		g.V = append(g.V, row[lo:hi])
	}
	return &g
}

// AcrossRow combines x, by a commutative op, over the lanes that share rows with
// this one. All of them get the same result.
func (f *Frag) AcrossRow(op ptx.Op, x ptx.Reg) ptx.Reg {
	return f.FoldRow(x, func(a, b ptx.Reg) ptx.Reg { return f.k.Do(op, a, b) })
}

// FoldRow is AcrossRow for any commutative function.
func (f *Frag) FoldRow(x ptx.Reg, fold func(a, b ptx.Reg) ptx.Reg) ptx.Reg {
	for bit, basis := range f.lanes {
		if basis.col != 0 {
			x = fold(x, f.k.Do(ptx.ShuffleXor, x, 1<<bit))
		}
	}
	return x
}

// AcrossWarp combines x, by a commutative op, over all lanes of the warp.
func (k *Kernel) AcrossWarp(op ptx.Op, x ptx.Reg) ptx.Reg {
	if whole, ok := map[ptx.Op]ptx.Op{ptx.Min: ptx.WarpMin, ptx.Max: ptx.WarpMax}[op]; ok && k.Target().Has(whole, x.Type()) {
		return k.Do(whole, x)
	}
	for lanes := 1; lanes < warp; lanes *= 2 {
		x = k.Do(op, x, k.Do(ptx.ShuffleXor, x, lanes))
	}
	return x
}

// LoadRow reads, from one row of an F32 tile, the elements in this thread's
// columns of f.
func (f *Frag) LoadRow(s Shared, row int) (values []ptx.Reg) {
	address, n := s.cursor(f.k.Const(ptx.S32, 0), f.Col), f.Run()
	for j := 0; j < len(f.ColAt); j += n {
		values = append(values, f.k.LoadVector(ptx.F32, n, address(coord{row, f.ColAt[j]}))...)
	}
	return values
}

// moveRegisters copies f to new registers, by an addition that ptxas cannot drop. A vector
// store needs consecutive registers. Without the copy, that would put each accumulator in the
// same register bank as the operand that it is multiplied with.
func (f *Frag) moveRegisters() {
	for _, row := range f.V {
		for j, x := range row {
			row[j] = f.k.Var(x.Type(), x.Add(0))
		}
	}
}

// atom returns the registers of the atom at a place in the team's part.
func (f *Frag) atom(l layout, at coord) (regs []ptx.Reg) {
	for _, c := range l.elem.all() {
		i, _ := slices.BinarySearch(f.RowAt, at.row+c.row)
		j, _ := slices.BinarySearch(f.ColAt, at.col+c.col)
		regs = append(regs, f.V[i][j])
	}
	return regs
}

// Run returns how many consecutive columns a thread holds.
func (f *Frag) Run() int {
	n := 1
	for n < len(f.ColAt) && f.ColAt[n] == n {
		n *= 2
	}
	return n
}

// runs calls visit for every n registers of each row.
func (f *Frag) runs(n int, visit func(at coord, v []ptx.Reg)) {
	for j := 0; j < len(f.ColAt); j += n {
		for i, row := range f.V {
			visit(coord{f.RowAt[i], f.ColAt[j]}, row[j:j+n])
		}
	}
}

// Gather returns the same tile with up to width consecutive columns in each
// thread, as many as exchanges between lanes can bring together. Its registers
// are not Vars.
func (f *Frag) Gather(width int) *Frag { return f.gather(f.Run(), width) }

// gather is Gather for a Frag in which each thread already holds a run of have consecutive
// columns.
func (f *Frag) gather(have, width int) *Frag {
	for ; have < width; have *= 2 {
		// The lane bit that selects the neighbouring run trades places with the
		// lowest bit of the column that selects a register.
		bit := slices.Index(f.lanes, coord{col: have})
		far, _ := slices.BinarySearch(f.ColAt, have)
		if bit < 0 || len(f.ColAt)%(2*far) != 0 {
			break
		}
		f = f.exchange(bit, far)
	}
	return f
}

// exchange makes each lane swap, with the lane that differs in one bit, every
// other group of n registers.
func (f *Frag) exchange(bit, n int) *Frag {
	k := f.k
	near, far := f.lanes[bit].col, f.ColAt[n]
	upper := k.Lane().And(1 << bit).Ne(0)
	g := *f
	g.Col = upper.Select(f.Col.Add(far-near), f.Col)
	g.lanes, g.ColAt, g.V = slices.Clone(f.lanes), slices.Clone(f.ColAt), nil
	g.lanes[bit].col = far
	for j := range g.ColAt {
		if j&n != 0 {
			g.ColAt[j] += near - far
		}
	}
	for _, row := range f.V {
		row = slices.Clone(row)
		for j := range row {
			if j&n == 0 {
				got := k.Do(ptx.ShuffleXor, upper.Select(row[j], row[j+n]), 1<<bit)
				row[j], row[j+n] = upper.Select(got, row[j]), upper.Select(row[j+n], got)
			}
		}
		g.V = append(g.V, row)
	}
	return &g
}

// Update replaces each of a thread's elements of f.
func (f *Frag) Update(with func(i, j int, x ptx.Reg) ptx.Reg) {
	for i, row := range f.V {
		for j, x := range row {
			x.Set(with(i, j, x))
		}
	}
}
