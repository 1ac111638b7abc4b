package tile

import (
	"sync"

	"github.com/heddle-ml/heddle/ptx"
)

// A Matrix is a source or a destination of tiles, with extents known at run
// time. Elements outside them read as zero and are not written.
// Declare matrices before [Kernel.Run].
type Matrix struct {
	k      *Kernel
	elem   ptx.Type
	trans  bool // whether it is the transpose of what is stored
	width  int  // elements that one access, or one call of compute, may take
	direct bool // see Strided.Direct

	rows, cols func() ptx.Reg // as stored
	*memory
	batch   []ptx.Reg
	compute func(row, col ptx.Reg) []ptx.Reg
	gather  *Gather
}

// An Axis is a number of elements and the distance, in elements, between two.
type Axis struct{ Size, Stride int }

// A Place is a number of bytes into the buffer in a slot, or into the workspace
// for ScratchSlot.
type Place struct{ Slot, Offset int }

// Strided is a batch of matrices in memory, with up to three batch axes.
type Strided struct {
	Place
	Elem       ptx.Type
	Rows, Cols Axis
	Batch      []Axis
}

// stored returns s, or its transpose if that is how memory runs.
func (s Strided) stored() (_ Strided, transposed bool) {
	transposed = s.Rows.Stride == 1 && s.Cols.Stride != 1
	if transposed {
		s.Rows, s.Cols = s.Cols, s.Rows
	}
	return s, transposed
}

// width returns the number of elements that one access may take.
func (s Strided) width() int {
	s, _ = s.stored()
	if s.Cols.Stride != 1 {
		return 1
	}
	elements := s.Cols.Size | s.Rows.Stride
	for _, axis := range s.Batch {
		elements |= axis.Stride
	}
	bytes := chunk | s.Offset | elements*s.Elem.Size()
	return bytes & -bytes / s.Elem.Size()
}

// Direct reports whether cp.async and the TMA can copy s: its rows or columns have
// stride 1, and their number, the other strides and the offset are multiples of 16
// bytes. Any other passes through registers.
func (s Strided) Direct() bool {
	s, _ = s.stored()
	return s.width()*s.Elem.Size() == chunk && s.Cols.Size > 0 && s.Rows.Size > 0 && s.Rows.Stride > 0
}

// memory is a Strided in the order in which it is stored. Its kernel arguments are declared at
// their first use, since a kernel needs either the tensor map or the address and the strides.
type memory struct {
	place   Place
	axes    []Axis // columns, rows, then batches
	base    func() ptx.Reg
	strides []func() ptx.Reg // in bytes
	maps    map[coord]ptx.Reg
}

// Matrix declares the matrices of a [Strided].
func (k *Kernel) Matrix(at Place, elem ptx.Type, rows, cols Axis, batch ...Axis) Matrix {
	s, trans := Strided{at, elem, rows, cols, batch}.stored()
	m := Matrix{k: k, elem: elem, trans: trans, width: s.width(), direct: s.Direct()}
	m.rows = sync.OnceValue(func() ptx.Reg { return k.Int(s.Rows.Size) })
	m.cols = sync.OnceValue(func() ptx.Reg { return k.Int(s.Cols.Size) })
	m.memory = &memory{place: at, axes: append([]Axis{s.Cols, s.Rows}, batch...), maps: map[coord]ptx.Reg{}}
	m.base = sync.OnceValue(func() ptx.Reg {
		if at.Slot == ScratchSlot {
			return k.Scratch(0).Add(k.Long(at.Offset))
		}
		return k.Arg(Arg{Kind: ArgBuffer, Slot: at.Slot, Value: int64(at.Offset)})
	})
	for i, axis := range m.axes {
		bytes := axis.Stride * elem.Size()
		m.strides = append(m.strides, sync.OnceValue(func() ptx.Reg {
			if i > 1 || int(int32(bytes)) != bytes {
				return k.Long(bytes)
			}
			return k.Int(bytes)
		}))
	}
	k.viaRegisters = k.viaRegisters || !m.direct
	return m
}

// Computed declares a matrix of type elem whose elements come, width at a time,
// from the function given to [Matrix.With]. width is a power of two of at most 16
// bytes of elem (4 values for the FMA unit), and divides cols.
func (k *Kernel) Computed(elem ptx.Type, rows, cols ptx.Reg, width int) Matrix {
	k.viaRegisters = true
	return Matrix{
		k: k, elem: elem, width: width,
		rows: func() ptx.Reg { return rows },
		cols: func() ptx.Reg { return cols },
	}
}

// T returns the transpose of m.
func (m Matrix) T() Matrix { m.trans = !m.trans; return m }

// Batch returns one matrix of a batch, given an index for each batch axis.
func (m Matrix) Batch(index ...ptx.Reg) Matrix { m.batch = index; return m }

// With returns a computed matrix with f as its function, so that f can use
// registers that did not exist when m was declared. f returns the values that start
// at (row, col). It runs inside When, so it must not branch; its loads are masked
// outside the matrix.
func (m Matrix) With(f func(row, col ptx.Reg) []ptx.Reg) Matrix { m.compute = f; return m }

// A Window is a tile's worth of a Matrix.
type Window struct {
	m          Matrix
	row, col   ptx.Reg // as stored
	rows, cols int
	transposes bool // whether the copy transposes what is stored
}

// Window returns rows×cols elements of m, starting at (row, col). The start must
// be a multiple of 16 bytes along the axis that has stride 1.
func (m Matrix) Window(row, col ptx.Reg, rows, cols int) Window {
	if m.trans {
		return Window{m: m, row: col, col: row, rows: cols, cols: rows}
	}
	return Window{m: m, row: row, col: col, rows: rows, cols: cols}
}

// AsOperand marks w as used only as an operand of a matmul, and not transposed. The copy may
// then choose the layout in shared memory.
//
// The FMA unit is fastest if consecutive elements run along M or N. Four that run along K are
// loaded into registers of different banks. Some multiply-adds then have a bank conflict,
// whichever bank their accumulator is in.
func (w Window) AsOperand() Window {
	w.transposes = w.m.k.loop.OnCUDACores() && !w.m.trans
	return w
}

// format returns the shared tile that w is copied to, without an address.
func (w Window) format() Shared {
	if w.transposes {
		// A warp writes every fourth stored row at once, each in its own banks.
		s, rows := w.m.k.sharedFor(w.m.elem, w.cols, w.rows), w.lanesAcross()
		s.shift, s.mask = log2(rows)-1, line/chunk-line/chunk/rows
		return s.T()
	}
	s := w.m.k.sharedFor(w.m.elem, w.rows, w.cols)
	s.trans = w.m.trans
	if s.trans && s.k.loop.TF32() {
		return s.forWordReader()
	}
	return s
}

// lanesAcross returns the number of threads that copy one row of w together.
func (w Window) lanesAcross() int {
	return w.m.k.sharedFor(w.m.elem, w.rows, w.cols).span / chunk
}

// cursor returns a function that gives the address of the element at a constant offset from
// (row, col), as stored.
func (m Matrix) cursor(row, col ptx.Reg) func(coord) ptx.Addr {
	start := m.base()
	for i, index := range m.batch {
		start = start.Index(index, m.strides[2+i]())
	}
	var step ptx.Operand = m.elem.Size()
	if m.axes[0].Stride != 1 {
		step = m.strides[0]()
	}
	rows := map[int]ptx.Reg{0: start.Index(row, m.strides[1]()).Index(col, step)}
	return func(c coord) ptx.Addr {
		if !rows[c.row].Valid() {
			rows[c.row] = rows[0].Index(m.k.Const(ptx.S32, c.row), m.strides[1]())
		}
		if m.axes[0].Stride != 1 {
			return rows[c.row].Index(m.k.Const(ptx.S32, c.col), step).At(0)
		}
		return rows[c.row].At(c.col * m.elem.Size())
	}
}

// bounds returns a function that tells whether the element at a constant offset from (row,
// col), as stored, is inside m. If live is valid and false, none is.
func (m Matrix) bounds(row, col, live ptx.Reg) func(coord) ptx.Reg {
	rows, cols := m.rows().Sub(row), m.cols().Sub(col)
	if live.Valid() {
		rows = live.Select(rows, 0)
	}
	return func(c coord) ptx.Reg { return rows.Gt(c.row).And(cols.Gt(c.col)) }
}

// box returns the TMA's operand for one panel of s, which starts at (row, col) of m as stored.
func (m Matrix) box(s Shared, row, col ptx.Reg) []ptx.Reg {
	shape := coord{s.rows, s.span / s.elem.Size()}
	tm := &TensorMap{ElemBytes: m.elem.Size(), Dims: []int{m.axes[0].Size}, Box: []int{shape.col}}
	if s.mask != 0 {
		tm.Swizzle = s.span
	}
	at := []ptx.Reg{col}
	for i, index := range append([]ptx.Reg{row}, m.batch...) {
		if axis := m.axes[1+i]; axis.Stride != 0 { // a broadcast axis needs no coordinate
			tm.Dims, tm.Strides = append(tm.Dims, axis.Size), append(tm.Strides, axis.Stride*m.elem.Size())
			tm.Box, at = append(tm.Box, 1), append(at, index)
		}
	}
	tm.Box[1] = shape.row
	if !m.maps[shape].Valid() {
		m.maps[shape] = m.k.Arg(Arg{Kind: ArgTensorMap, Slot: m.place.Slot, Value: int64(m.place.Offset), Map: tm})
	}
	return append([]ptx.Reg{m.maps[shape]}, at...)
}
