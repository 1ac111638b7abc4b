package tile

import "github.com/heddle-ml/heddle/ptx"

// A kernel that treats all rows of its results alike can number them as it likes. This file
// gives each thread consecutive rows, so that a result can be read from and written to its
// transpose in vectors, with no exchange between lanes. A warp's share must be 16 rows.

// FirstRow returns the number of the row f.V[0]; that of f.V[i] is i more.
func (f *Frag) FirstRow() ptx.Reg {
	if f.RowAt[1] == 1 {
		return f.Row
	}
	if len(f.RowAt) != 2 {
		f.k.Errorf("a thread's %d rows cannot be made consecutive", len(f.RowAt))
	}
	return f.Row.And(1).MulAdd(f.RowAt[1]-1, f.Row) // the lowest bit trades places with that of RowAt
}

// Column returns a thread's elements of its j-th column.
func (f *Frag) Column(j int) (values []ptx.Reg) {
	for _, row := range f.V {
		values = append(values, row[j])
	}
	return values
}

// LoadTransposed sets f to the transpose of s, with the rows numbered as by FirstRow.
func (f *Frag) LoadTransposed(s Shared) {
	address := s.cursor(f.Col, f.FirstRow())
	for j, col := range f.ColAt {
		for i, x := range f.k.LoadFloats(s.elem, len(f.V), address(coord{row: col})) {
			f.V[i][j].Set(x)
		}
	}
}
