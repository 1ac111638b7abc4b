package cpu

import (
	"math"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// minRun is the shortest run that is worth locating and copying as a whole.
const minRun = 16

func scattered(w plan.Walk) bool { return w.Run != 0 && w.Run < minRun }

// load returns the memory that s loads if that can be used as a tile in place, and otherwise
// out with a copy.
func (f *frame) load(s *step, out simd.Tile, rows, cols int) simd.Tile {
	a, memory, width := s.address, f.slots[s.slot], f.path.Pad(cols)
	if a.gathered && cols > 1 {
		for i := range rows {
			gather(s.dtype, out.Row(i, cols), memory, f.locateAll(a, i, 0, 1, cols, 0))
		}
		f.padRows(out, rows, cols)
		return out
	}
	for p := range f.patches(a, rows, cols) {
		if p.rows == rows && p.cols == cols && p.along == 1 && s.dtype.Bytes() == 4 {
			data, n := simd.As[float32](memory)[p.at:], (rows-1)*p.down+width
			// Another thread may be writing what follows in a slot that is written.
			if cols == width || f.overreads && !f.routine.slots[s.slot].Written && n <= len(data) {
				return simd.Dense(data[:n], p.down)
			}
		}
		// Short rows that follow each other are widened in one call, if no step will overwrite them in place.
		if p.rows == rows && p.cols == cols && p.along == 1 && p.down == cols && f.overreads && s.result && f.grain > 1 {
			out.Stride = cols
			f.widen(s, out, p)
			return out
		}
		f.widen(s, out.From(p.i, p.j), p)
	}
	f.padRows(out, rows, cols)
	return out
}

// loadTransposed reads a tile whose columns are contiguous.
func (f *frame) loadTransposed(s *step, out simd.Tile, rows, cols int) {
	height, width := ceilDiv(rows, simd.TransposeCols)*simd.TransposeCols, f.path.Pad(cols)
	out.Data = out.Data[:height*width] // its register is that large
	stride := f.path.Pad(rows)
	columns := simd.Dense(f.w.columns.words(stride*width), stride)
	for p := range f.patches(s.address, rows, cols) {
		// Columns that are far apart would evict each other from the cache, so they are copied first.
		if p.rows == rows && p.cols == width && p.down == 1 && p.along < tileWords/8 && s.dtype.Bytes() == 4 {
			data := simd.As[float32](f.slots[s.slot])[p.at:]
			if n := (width-1)*p.along + height; height == rows || n <= len(data) && !f.routine.slots[s.slot].Written {
				columns = simd.Dense(data[:n], p.along)
				break
			}
		}
		if p.i+p.j == 0 && (height != rows || width != cols) {
			clear(columns.Data)
		}
		f.widen(s, columns.From(p.j, p.i), patch{rows: p.cols, cols: p.rows, at: p.at, down: p.along, along: p.down})
	}
	f.w.transpose(out, columns, width, height)
}

// widen copies a patch of what s loads to out.
func (f *frame) widen(s *step, out simd.Tile, p patch) {
	memory, size := f.slots[s.slot], s.dtype.Bytes()
	if size == 4 && p.cols == 1 {
		words := simd.As[float32](memory)
		for i := range p.rows {
			out.Data[i*out.Stride] = words[p.at+i*p.down]
		}
		return
	}
	if p.along == 1 && p.down == p.cols && out.Stride == p.cols {
		p.rows, p.cols = 1, p.rows*p.cols
	}
	if size == 4 && p.along == 1 {
		f.w.copyTile(out, simd.Dense(simd.As[float32](memory)[p.at:], p.down), p.rows, p.cols)
		return
	}
	for i := range p.rows {
		row, at := out.Row(i, p.cols), p.at+i*p.down
		switch {
		case p.along == 1 || p.cols == 1:
			f.path.Widen(s.dtype, row, memory[at*size:])
		case p.along == 0:
			f.path.Widen(s.dtype, row[:1], memory[at*size:])
			f.path.Fill(row, row[0])
		default:
			for j := range row {
				f.path.Widen(s.dtype, row[j:j+1], memory[(at+j*p.along)*size:])
			}
		}
	}
}

// index computes a tile of an OpIndex.
func (f *frame) index(a *address, out simd.Tile, rows, cols int) {
	for p := range f.patches(a, rows, cols) {
		corner := out.From(p.i, p.j)
		for i := range p.rows {
			row, at := corner.Row(i, p.cols), p.at+i*p.down
			if p.along == 0 && p.cols > 1 {
				f.path.Fill(row, math.Float32frombits(uint32(at)))
				continue
			}
			for j := range row {
				simd.As[int32](row)[j] = int32(at + j*p.along)
			}
		}
	}
	f.padRows(out, rows, cols)
}

// padRows sets the unused lanes of each row's last vector. A row that is one value repeats it.
// Others get zeros, as stale values might be subnormal, which is slow.
func (f *frame) padRows(t simd.Tile, rows, cols int) {
	width := f.path.Pad(cols)
	if t.Step == 0 {
		values := f.w.columns.words(rows)
		for i := range values {
			values[i] = t.Data[i*width]
		}
		f.path.Spread(t.Data[:rows*width], values, width, 0)
		return
	}
	for i := 0; i < rows && cols < width; i++ {
		clear(t.Row(i, width)[cols:])
	}
}

func gather(d ir.DType, row []float32, memory []byte, offsets []int) {
	switch d {
	case ir.BF16:
		halves := simd.As[uint16](memory)
		for j, at := range offsets {
			row[j] = ir.FromBF16(halves[at])
		}
	case ir.F16:
		halves := simd.As[uint16](memory)
		for j, at := range offsets {
			row[j] = ir.FromF16(halves[at])
		}
	case ir.I8:
		gatherInts(row, simd.As[int8](memory), offsets)
	case ir.U8, ir.Bool:
		gatherInts(row, memory, offsets)
	default:
		gatherInts(row, simd.As[int32](memory), offsets)
	}
}

func gatherInts[T int8 | uint8 | int32](row []float32, memory []T, offsets []int) {
	out := simd.As[int32](row)[:len(offsets)]
	for j, at := range offsets {
		out[j] = int32(memory[at])
	}
}
