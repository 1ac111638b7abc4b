package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// streamAhead is how many bytes ahead the loops that read whole weights prefetch.
// The processor's own prefetcher stops at the end of each page.
const streamAhead = 2048

func (x *x86) matmuls() {
	x.microKernels("Multiply", "multiply", stripRows, func(symbol string, rows, vectors int) {
		x.floatKernel(symbol, rows, vectors).multiply(rows == stripRows)
	})
	x.microKernels("Indexed", "indexed", stripRows, x.indexed)
	x.dots()
}

// A microKernel keeps rows×vectors sums in registers. Each step of K loads a row of B and
// broadcasts a column of A.
type microKernel struct {
	*x86
	args, b, bKStride, kSize reg.Register
	rows, width              int // width counts vectors
	sums                     []vec
	addProducts              func(b, a, sum vec)
	addSums                  func(...operand.Op)
}

// unrolled is the number of steps in the main loop of a micro-kernel.
const unrolled = 4

func (x *x86) microKernel(symbol string, rows, vectors int) *microKernel {
	m := &microKernel{x86: x, args: x.function(symbol), rows: rows, width: vectors}
	m.b, m.bKStride, m.kSize = x.quad(m.field("b")), x.words(m.field("bKStride")), x.quad(m.field("kSize"))
	m.sums = make([]vec, rows*vectors)
	return m
}

func (x *x86) floatKernel(symbol string, rows, vectors int) *microKernel {
	m := x.microKernel(symbol, rows, vectors)
	for i := range m.sums {
		m.sums[i] = x.bits(0)
	}
	m.addProducts, m.addSums = func(b, a, sum vec) { x.VFMADD231PS(b, a, sum) }, x.VADDPS
	return m
}

func (m *microKernel) field(name string) operand.Mem { return at(m.args, "microArgs_"+name) }

// terms adds the products of a column of A with the row of B that lies k dense rows ahead.
func (m *microKernel) terms(k int, element func(row int) operand.Mem) {
	var row []vec
	for j := range m.width {
		row = append(row, m.load(mem(m.b, (k*m.width+j)*m.bytes())))
	}
	for i := range m.rows {
		factor := m.op1(m.VBROADCASTSS, element(i))
		for j, v := range row {
			m.addProducts(v, factor, m.sums[i*m.width+j])
		}
	}
}

// prefetch takes two steps for each cache line that it is to fetch.
func (m *microKernel) prefetch(step func()) {
	ahead, lines := m.quad(m.field("ahead")), m.quad(m.field("ahead+8"))
	m.TESTQ(lines, lines)
	m.JE(operand.LabelRef("fetched"))
	m.SUBQ(lines, m.kSize)
	m.SUBQ(lines, m.kSize)
	m.loop("fetching", lines, 1, func() {
		m.PREFETCHT1(mem(m.quad(mem(ahead, 0)), 0))
		m.advance(ahead, 8)
		step()
		step()
	})
	m.Label("fetched")
}

// finish takes the remaining steps, and stores the sums.
func (m *microKernel) finish(step func()) {
	m.while("kSize", m.kSize, 1, step)
	cStride := m.words(m.field("cStride"))
	eachSum := func(emit func(sum vec, c operand.Mem)) {
		c := m.quad(m.field("c"))
		for i, sum := range m.sums {
			if i > 0 && i%m.width == 0 {
				m.ADDQ(cStride, c)
			}
			emit(sum, mem(c, i%m.width*m.bytes()))
		}
	}
	m.CMPB(m.field("add"), operand.U8(0))
	m.JE(operand.LabelRef("store"))
	eachSum(func(sum vec, c operand.Mem) { m.addSums(c, sum, sum) })
	m.Label("store")
	eachSum(func(sum vec, c operand.Mem) { m.VMOVUPS(sum, c) })
	m.end()
}

// multiply reads A by its strides. The kernel of a whole strip gets an unrolled loop.
func (m *microKernel) multiply(wholeStrip bool) {
	x, rows, vectors := m.x86, m.rows, m.width
	aStride, aKStride := x.words(m.field("aStride")), x.words(m.field("aKStride"))
	// An address reaches three rows of A from one pointer.
	a := []reg.Register{x.quad(m.field("a"))}
	if rows > 3 {
		a = append(a, x.GP64())
		x.LEAQ(operand.Mem{Base: a[0], Index: aStride, Scale: 2}, a[1])
		x.ADDQ(aStride, a[1])
	}
	// terms adds those that lie k steps ahead, where both operands are dense.
	terms := func(k int) {
		m.terms(k, func(i int) operand.Mem {
			if i%3 > 0 {
				return mem(a[i/3], 4*k).Idx(aStride, uint8(i%3))
			}
			return mem(a[i/3], 4*k)
		})
	}
	step := func() {
		terms(0)
		for _, p := range a {
			x.ADDQ(aKStride, p)
		}
		x.ADDQ(m.bKStride, m.b)
	}
	m.prefetch(step)
	if wholeStrip && vectors == x.vectors {
		// Constant strides save a sixth of the instructions, which matters where two threads share a core.
		x.CMPQ(aKStride, operand.U8(4))
		x.JNE(operand.LabelRef("strided"))
		x.CMPQ(m.bKStride, immediate(vectors*x.bytes()))
		x.JNE(operand.LabelRef("strided"))
		x.while("dense", m.kSize, unrolled, func() {
			for k := range unrolled {
				terms(k)
			}
			for _, p := range a {
				x.advance(p, 4*unrolled)
			}
			x.advance(m.b, unrolled*vectors*x.bytes())
		})
		x.Label("strided")
	}
	m.finish(step)
}

// indexed reads A at the sum of a row's offset and a step's.
func (x *x86) indexed(symbol string, rows, vectors int) {
	m := x.floatKernel(symbol, rows, vectors)
	offset := func(table reg.Register, i int) reg.Register {
		r := x.GP64()
		x.MOVLQSX(mem(table, 4*i), r)
		return r
	}
	data, offsets, kOffsets := x.quad(m.field("a")), x.quad(m.field("offsets")), x.quad(m.field("kOffsets"))
	a := make([]reg.Register, rows)
	for i := range a {
		a[i] = offset(offsets, i)
		x.LEAQ(mem(data, 0).Idx(a[i], 4), a[i])
	}
	steps := func(n int) {
		for k := range n {
			column := offset(kOffsets, k)
			m.terms(0, func(i int) operand.Mem { return mem(a[i], 0).Idx(column, 4) })
			x.ADDQ(m.bKStride, m.b)
		}
		x.advance(kOffsets, 4*n)
	}
	step := func() { steps(1) }
	m.prefetch(step)
	if rows == stripRows && vectors == x.vectors {
		x.while("unrolled", m.kSize, unrolled, func() { steps(unrolled) })
	}
	m.finish(step)
}

// dots keeps four sums for each row, so that decoded weights, which come from the L1 cache,
// do not wait for a chain of additions.
func (x *x86) dots() {
	args := x.function(x.declare("Dots", "a *Args", "dots"))
	out, in := x.quad(at(args, "Args_Out+Tile_Data")), x.cursor(args, "X")
	x.loop("row", x.quad(at(args, "Args_Rows")), 1, func() {
		sums, y := []vec{x.bits(0), x.bits(0), x.bits(0), x.bits(0)}, x.quad(at(args, "Args_Y+Tile_Data"))
		add := func(sums ...vec) {
			for _, sum := range sums {
				x.PREFETCHT0(mem(in.at, streamAhead))
				x.VFMADD231PS(mem(in.at, 0), x.load(mem(y, 0)), sum)
				x.ADDQ(in.nextVector, in.at)
				x.advance(y, x.bytes())
			}
		}
		cols := x.quad(at(args, "Args_Cols"))
		x.while("vectors", cols, len(sums)*x.lanes, func() { add(sums...) })
		x.while("vector", cols, x.lanes, func() { add(sums[0]) })
		total := x.foldLanes(x.add(x.add(sums[0], sums[1]), x.add(sums[2], sums[3])), x.add).AsX()
		x.VADDSS(mem(out, 0), total, total)
		x.VMOVSS(total, mem(out, 0))
		x.advance(out, 4)
		x.ADDQ(in.nextRow, in.at)
	})
	x.end()
}
