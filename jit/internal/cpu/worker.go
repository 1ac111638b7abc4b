package cpu

import "github.com/heddle-ml/heddle/jit/internal/cpu/simd"

// A worker is the memory of one thread.
type worker struct {
	*threadPool
	number   int // in threadPool.workers
	share    share
	frames   [3]frame
	instance instance // that an elementwise kernel last started the first frame for
	coarse   frame    // for a step of any of those
	scratch  [4]scratch
	columns  scratch // of a tile that is being transposed
	table    [simd.TableWords]float32
	// totals has the value of each reduction for height rows.
	totals     []float64
	height     int
	queryBlock queryBlock
	// Arguments reach the path's loops through function values, so on the stack
	// they would be allocated for every call.
	args   simd.Args
	matmul simd.MatMul
	scaled simd.Scaled
	int8   simd.Int8Left
}

// apply runs an op of one or two inputs.
func (w *worker) apply(op simd.Op, out, x, y simd.Tile, rows, cols int) {
	a := &w.args
	a.Out, a.X, a.Y, a.Rows, a.Cols = out, x, y, rows, cols
	w.path.Do(op, a)
}

// copyTile copies a tile of any size. Long rows go to the runtime, whose string
// moves write whole cache lines without reading them first.
func (w *worker) copyTile(out, x simd.Tile, rows, cols int) {
	const longRow = 512
	if out.Stride == cols && x.Stride == cols {
		rows, cols = 1, rows*cols
	}
	if cols < longRow && cols == w.path.Pad(cols) {
		_, _ = out.Row(rows-1, cols), x.Row(rows-1, cols) // assembly checks no bounds
		w.apply(simd.Copy, out, x, x, rows, cols)
		return
	}
	for i := range rows {
		copy(out.Row(i, cols), x.Row(i, cols))
	}
}

// transpose sets out to the transpose of x, which has the given size.
func (w *worker) transpose(out, x simd.Tile, rows, cols int) {
	a := &w.args
	a.Out, a.X, a.Rows, a.Cols = out, x, rows, cols
	w.path.Transpose(a)
}

// asLeft and asRight make a tile the A or B operand of a matmul, in place.
func asLeft(t simd.Tile) simd.Left { return simd.Left{Data: t.Data, Stride: t.Stride, KStride: 1} }

func (w *worker) asRight(t simd.Tile) simd.Right {
	return simd.Right{Data: t.Data, PanelStride: w.path.Panel, KStride: t.Stride}
}

// multiply sets c to a·b, or adds that to it.
func (w *worker) multiply(c simd.Tile, a simd.Left, b simd.Right, rows, cols, kSize int, add bool) {
	p := &w.matmul
	p.C, p.A, p.B, p.Rows, p.Cols, p.K, p.Add = c, a, b, rows, cols, kSize, add
	w.path.Multiply(p)
}
