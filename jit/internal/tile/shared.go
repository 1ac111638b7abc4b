package tile

import "github.com/heddle-ml/heddle/ptx"

// A Shared is a tile in shared memory.
//
// It is cut into panels of columns, span bytes wide, that lie one after the other. In a panel,
// bits of the row are XORed into the index of each 16-byte chunk, so that the rows which a
// warp reads together fall into different banks. For tensor cores this is the swizzle that the
// TMA writes and wgmma reads.
type Shared struct {
	k          *Kernel
	base       ptx.Reg
	elem       ptx.Type
	rows, cols int  // as stored: consecutive columns are neighbours
	trans      bool // whether the tile is the transpose of what is stored

	span        int
	shift, mask int // the swizzle is row>>shift & mask; a negative shift is to the left
}

const (
	chunk = 16  // bytes that one thread moves at once, and that a swizzle keeps together
	line  = 128 // bytes that cover all 32 banks once
)

// sharedFor returns the format of a stored tile, without an address.
func (k *Kernel) sharedFor(elem ptx.Type, rows, cols int) Shared {
	elem = k.loop.SharedElem(elem)
	width := cols * elem.Size()
	s := Shared{k: k, elem: elem, rows: rows, cols: cols, span: min(line, width&-width)}
	switch {
	case rows < 8: // a few vectors, not an operand
		s.span = width
	case k.loop.OnCUDACores(): // lanes read every fourth row
		s.shift, s.mask = 2, line/chunk-1
	default:
		s.shift, s.mask = log2(line/s.span), s.span/chunk-1
	}
	if s.span < 2*chunk || !isPow2(s.span) {
		k.Errorf("a shared tile cannot be %d×%d %s", rows, cols, elem)
		s.span = line
	}
	return s
}

func (s Shared) bytes() int { return s.rows * s.cols * s.elem.Size() }

// T returns the transpose of s, which is the same memory.
func (s Shared) T() Shared { s.trans = !s.trans; return s }

// Cols returns n stored columns of s from a given one on. Both are multiples of a panel's width.
func (s Shared) Cols(from ptx.Reg, n int) Shared {
	s.base, s.cols = s.base.Index(from, s.rows*s.elem.Size()), n
	return s
}

func (s Shared) shape() (rows, cols int) {
	if s.trans {
		return s.cols, s.rows
	}
	return s.rows, s.cols
}

// stored converts the coordinates of an element of the tile to those in memory.
func (s Shared) stored(c coord) coord {
	if s.trans {
		return c.swapped()
	}
	return c
}

// offset returns the offset in bytes of stored coordinates, before the swizzle.
func (s Shared) offset(c coord) int {
	b := c.col * s.elem.Size()
	return (b/s.span*s.rows+c.row)*s.span + b%s.span
}

// offsetOf is offset for coordinates known at run time.
func (s Shared) offsetOf(row, col ptx.Reg) ptx.Reg {
	b := col.Mul(s.elem.Size())
	return b.Shr(log2(s.span)).MulAdd(s.rows, row).MulAdd(s.span, b.And(s.span-1))
}

// swizzle returns what is XORed into the index of each chunk of a stored row.
func (s Shared) swizzle(row int) int { return row << max(-s.shift, 0) >> max(s.shift, 0) & s.mask }

// swizzleOf is swizzle for a row known at run time.
func (s Shared) swizzleOf(row ptx.Reg) ptx.Reg {
	if s.shift < 0 {
		return row.Shl(-s.shift).And(s.mask)
	}
	return row.Shr(s.shift).And(s.mask)
}

// cursor returns a function that gives the address of the element at a constant offset from a
// thread's (row, col), as stored. The offset must have no bit in common with them. The swizzle
// is linear, so each address is an immediate offset from one of at most eight registers.
func (s Shared) cursor(row, col ptx.Reg) func(coord) ptx.Addr {
	const swizzled = line - chunk
	var variants [line / chunk]ptx.Reg
	variants[0] = s.base.Add(s.offsetOf(row, col).Xor(s.swizzleOf(row).Mul(chunk)))
	return func(c coord) ptx.Addr {
		offset := s.offset(c)
		v := offset&swizzled/chunk ^ s.swizzle(c.row)
		if !variants[v].Valid() {
			variants[v] = variants[0].Xor(v * chunk)
		}
		return variants[v].At(offset &^ swizzled)
	}
}

// At returns the address of one element of a stored row of s.
func (s Shared) At(row int, col ptx.Reg) ptx.Addr {
	return s.cursor(s.k.Const(ptx.S32, 0), col)(coord{row: row})
}
