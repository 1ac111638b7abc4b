package cpu

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// A frame is the state of a running routine.
type frame struct {
	*routine
	w     *worker
	slots [][]byte

	origin     [plan.NumVars]int // the variables at the tile's first element
	rows, cols int
	changed    plan.Vars // since the last tile
	fresh      bool      // there was no last tile
	acc        simd.Tile // the value of OpAccumulator

	// values has the tile of each step: its register, or the memory that it
	// loads. Either way, its rows can be read up to a whole vector.
	values    []simd.Tile
	registers scratch
	offsets   [][]int
}

// start readies f for tiles in which the variables other than r's own are as in
// origin.
func (f *frame) start(w *worker, r *routine, slots [][]byte, origin [plan.NumVars]int) {
	f.routine, f.w, f.slots, f.origin = r, w, slots, origin
	f.values = slices.Grow(f.values[:0], len(r.steps))[:len(r.steps)]
	f.registers.words(r.words)
	f.fresh = true
}

// move sets a variable for the next tile.
func (f *frame) move(v plan.Var, to int) {
	if f.origin[v] != to {
		f.origin[v], f.changed = to, f.changed|1<<v
	}
}

func (f *frame) release() {
	f.routine, f.slots, f.acc = nil, nil, simd.Tile{}
	clear(f.values[:cap(f.values)])
}

// eval computes the tile at row i and column j, and does the routine's stores.
// Padded to whole vectors, the tile must fit in tileWords.
func (f *frame) eval(i, j, rows, cols int) {
	f.move(f.outer, i)
	f.move(f.inner, j)
	resized := rows != f.rows || cols != f.cols
	if resized {
		f.rows, f.cols, f.changed = rows, cols, f.changed|1<<f.outer|1<<f.inner
	}
	f.run(resized || f.fresh)
	f.changed, f.fresh = 0, false
	for n := range f.stores {
		f.store(&f.stores[n])
	}
}

// extent returns the size of a value of shape s.
func (f *frame) extent(s shape) (rows, cols int) {
	rows, cols = 1, 1
	if s&byOuter != 0 {
		rows = f.rows
	}
	if s&byInner != 0 {
		cols = f.cols
	}
	return rows, cols
}

func (f *frame) run(resized bool) {
	for _, s := range f.steps {
		if s.kept && s.uses&f.changed == 0 && !f.fresh {
			continue
		}
		rows, cols := f.extent(s.shape)
		width, out := f.path.Pad(cols), &f.values[s.id]
		if resized || s.kind != stepOp { // an op's tile stays as it is
			out.Data, out.Stride, out.Step = f.registers[s.register:][:rows*width], 0, int(s.shape&byInner)
			if s.shape&byOuter != 0 {
				out.Stride = width
			}
		}
		switch s.kind {
		case stepOp:
			f.compute(s, rows, width)
		case stepInner:
			f.count(*out, width)
		case stepGather:
			f.w.apply(simd.Gather, *out, f.values[s.in[0].id], simd.Dense(simd.As[float32](f.slots[s.slot]), 0), rows, width)
		case stepLookup:
			f.lookUp(s, *out, rows, width)
		case stepSpread:
			f.spread(s, *out, rows, cols)
		case stepReduce:
			s.reduction.accumulate(f, f.values[s.in[0].id])
		case stepAccumulator:
			*out = f.acc
		case stepLoad:
			*out = f.load(s, *out, rows, cols)
		case stepTransposed:
			f.loadTransposed(s, *out, rows, cols)
		case stepIndex:
			f.index(s.address, *out, rows, cols)
		default:
			f.produce(s, *out, rows, cols)
		}
	}
}

func (f *frame) compute(s *step, rows, cols int) {
	a := &f.w.args
	a.Out = f.values[s.id]
	a.X = f.values[s.in[0].id]
	if len(s.in) > 1 {
		a.Y = f.values[s.in[1].id]
	}
	if len(s.in) > 2 {
		a.Z = f.values[s.in[2].id]
	}
	a.Rows, a.Cols = rows, cols
	f.path.Do(s.op, a)
}

// produce runs a step that is not a vector loop, a row at a time.
func (f *frame) produce(s *step, out simd.Tile, rows, cols int) {
	for i := range rows {
		row := out.Row(i, cols)
		switch s.kind {
		case stepConstant:
			row[0] = s.value
		case stepUnpack:
			f.unpack(s, row, i)
		case stepCheck:
			f.check(s, simd.As[int32](row), i)
		case stepTotal:
			f.total(s, row, i)
		}
	}
	f.padRows(out, rows, cols)
}

func (f *frame) check(s *step, row []int32, i int) {
	in, limit := f.values[s.in[0].id].Row(i, len(row)), s.limit
	for j, n := range simd.As[int32](in) {
		if uint(n) >= uint(limit) {
			f.w.failedBound.Store(uint32(min(s.limit, backend.MaxBound)))
			n = 0
		}
		row[j] = n
	}
}

// total reads a finished reduction, whose rows run down the tile or along it.
func (f *frame) total(s *step, row []float32, i int) {
	for j, v := range f.w.totalsOf(s.slot)[i:][:len(row)] {
		if s.dtype == ir.F32 {
			row[j] = float32(v)
		} else {
			simd.As[int32](row)[j] = int32(v)
		}
	}
}

func (f *frame) store(s *store) {
	rows, cols := f.extent(s.shape)
	memory, size := f.slots[s.slot], s.dtype.Bytes()
	for p := range f.patches(s.at, rows, cols) {
		value := f.values[s.value.id].From(p.i, p.j)
		if size == 4 {
			f.w.copyTile(simd.Dense(simd.As[float32](memory)[p.at:], p.down), value, p.rows, p.cols)
			continue
		}
		for i := range p.rows {
			f.path.Narrow(s.dtype, memory[(p.at+i*p.down)*size:], value.Row(i, p.cols))
		}
	}
}
