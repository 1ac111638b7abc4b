package cpu

import "github.com/heddle-ml/heddle/jit/internal/cpu/simd"

// A small result, such as the gradient of a convolution's weights, has too few blocks for many
// threads, and small blocks would each read the whole of a long K. So K is split, and a second job
// adds the splits' sums in order.

// chooseSplits returns the number of parts of K. It decides the order of the sums, so it must not
// depend on the number of threads.
func (m *matMul) chooseSplits(kSize int) int {
	const (
		mostSplits = 32
		enough     = 16 * 288 * 128 // elements, which give 16 threads a large block each
		shortest   = 512            // K, which pays for storing a sum and reading it again
	)
	size, splits := m.batch*m.rows*m.cols, 1
	// The larger the result, the less a split gains.
	for m.rows > maxMatVecRows && splits < mostSplits && splits*size < enough && kSize/(2*splits) >= max(shortest, size/64) {
		splits *= 2
	}
	return splits
}

// sumsOf returns where the sums of a block of a split go.
func (m *matMul) sumsOf(w *worker, b block) simd.Tile {
	return simd.Dense(w.shared, m.stride).From((b.split*m.batch+b.batch)*m.rows+b.rows.first, b.cols.first)
}

func (m *matMul) runSplits(t *threadPool) {
	t.shared.words(len(m.splits) * m.batch * m.rows * m.stride)
	t.each(ceilDiv(m.blocks(), m.group), m)
	j := (*splitSums)(m)
	height, width := j.tile()
	t.each(m.batch*ceilDiv(m.rows, height)*ceilDiv(m.cols, width), j)
}

// splitSums is the second job. A task adds up one tile, and runs the epilogue on it.
type splitSums matMul

func (j *splitSums) tile() (height, width int) {
	width = min(j.stride, maxBlockCols)
	return tileWords / width, width
}

func (j *splitSums) do(w *worker, task int) {
	m := (*matMul)(j)
	height, width := j.tile()
	b := m.blockOf(task, height, width)
	width = w.path.Pad(b.cols.n)
	total, sum := simd.Dense(w.scratch[2].words(b.rows.n*width), width), m.sumsOf(w, b)
	add := simd.Add
	if m.splits[0][0].a.int8 {
		add = simd.IntAdd
	}
	for b.split = 1; b.split < len(m.splits); b.split++ {
		w.apply(add, total, sum, m.sumsOf(w, b), b.rows.n, width)
		sum = total
	}
	if m.scaling != nil {
		m.scaling.apply(w, total, b)
	}
	m.finish(w, total, b)
}
