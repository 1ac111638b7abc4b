package ptxsim

import (
	"fmt"
	"math"
)

const maxN = 256

type wgmmaShape struct {
	n     int
	bytes bool // the operands are int8, and not 16-bit floats
}

var wgmmaShapes = func() map[string]wgmmaShape {
	m := map[string]wgmmaShape{}
	for n := 8; n <= maxN; n += 8 {
		m[fmt.Sprintf("m64n%dk16", n)] = wgmmaShape{n, false}
		if n <= 24 || n%16 == 0 {
			m[fmt.Sprintf("m64n%dk32", n)] = wgmmaShape{n, true}
		}
	}
	return m
}()

func decodeWgmma(d *decoder) action {
	d.needsHopper()
	d.mod.fineClocks = true
	d.require("sync", "aligned")
	switch d.choice("mma_async", "fence", "commit_group", "wait_group") {
	case "fence":
		return aligned(func(w *warp) { w.wgmma.fences++ })
	case "commit_group":
		return aligned(func(w *warp) {
			w.wgmma.groups = append(w.wgmma.groups, w.block.groups[w.id/groupWarps].issued)
		})
	case "wait_group":
		keep := d.constant(0, math.MaxInt16)
		return aligned(func(w *warp) { w.waitForMMAs(keep) })
	}
	return acrossWarpgroup(d.asyncMMA().issue)
}

// waitForMMAs completes all but the latest keep groups of wgmmas. One warp's wait covers the
// whole warpgroup's reads of shared memory, since CUTLASS's pipelines release a stage from a
// single thread of each consumer.
func (w *warp) waitForMMAs(keep int) {
	s := &w.wgmma
	if n := len(s.groups) - keep; n > 0 {
		s.done = s.groups[n-1]
		s.groups = s.groups[:copy(s.groups, s.groups[n:])]
		engine := w.block.groups[w.id/groupWarps].engine
		w.seen[engine] = max(w.seen[engine], s.done)
	}
}

// An asyncMMA is a decoded wgmma.mma_async. It computes its result when it is issued, and the
// checks ensure that no kernel can observe that.
type asyncMMA struct {
	wgmmaShape
	elem       *format
	sums       []*register
	fragments  []*register // A, or nil if it is in shared memory
	a, b       matrixOperand
	accumulate predicate
	negate     bool
}

// A matrixOperand is an operand of wgmma in shared memory.
type matrixOperand struct {
	descriptor value
	mnMajor    bool
}

func (d *decoder) asyncMMA() *asyncMMA {
	shape, ok := lookup(d, wgmmaShapes)
	sum, elem := d.dtype(), d.dtype()
	d.known(ok && d.dtype() == elem && choose(shape.bytes, sum == s32 && elem == s8, sum == f32 && (elem == f16 || elem == bf16)))
	p := &asyncMMA{wgmmaShape: shape, elem: elem.format, sums: d.registers(shape.n / 2)}
	if d.peek().kind == vectorOperand {
		p.fragments = d.registers(4)
	} else {
		p.a.descriptor = d.source(b64)
	}
	p.b.descriptor, p.accumulate = d.source(b64), d.predicate()
	if p.bytes {
		return p
	}
	scale := d.constant(-1, 1) * d.constant(-1, 1)
	if scale == 0 {
		d.reject("the scales of A and B must be 1 or -1")
	}
	p.negate = scale < 0
	p.a.mnMajor = p.fragments == nil && d.constant(0, 1) == 1
	p.b.mnMajor = d.constant(0, 1) == 1
	return p
}

// registers takes a vector of n 32-bit registers.
func (d *decoder) registers(n int) []*register {
	regs := make([]*register, n)
	for i, o := range d.vector(n) {
		regs[i] = o.reg
		if o.reg == nil || o.reg.bits != 32 {
			d.reject("operand %d must hold 32-bit registers", d.taken)
		}
	}
	return regs
}

func (p *asyncMMA) issue(g *warpgroup, warps []warp) {
	first := &warps[0]
	if g.engine == 0 {
		g.engine = first.newEngine()
	}
	g.issued++
	r := &asyncReader{issuers: warps, read: stamp{time: g.issued, line: first.line, agent: g.engine, kind: wgmmaRead}}

	right := first.block.right[:p.n/8]
	var rightBytes [][2]vec
	if p.bytes {
		rightBytes = make([][2]vec, len(right))
	}
	b := p.b.decode(warps)
	for j := range right {
		for k := range 2 {
			m := b.core(r, j, k)
			if p.bytes {
				rightBytes[j][k] = m
				continue
			}
			if !b.mnMajor {
				transpose(&m, &m)
			}
			widen(&right[j][k], &m, p.elem)
		}
	}
	var a descriptor
	if p.fragments == nil {
		a = p.a.decode(warps)
	}
	for i := range warps {
		w := &warps[i]
		w.claim(p.sums, g.issued, len(p.sums))
		w.claim(p.fragments, g.issued, 0)
		if keep := w.test(p.accumulate); keep != allLanes {
			for _, reg := range p.sums {
				w.merge(value{slot: reg.slot}, &vec{}, ^keep)
			}
		}
		// Warp i has rows 16i to 16i+15, laid out as for mma.m16n8k16.
		for f := range 4 {
			half, k := f%2, f/2
			var left square
			m := p.fragment(w, r, &a, f)
			if !p.bytes {
				widen(&left, &m, p.elem)
			}
			for j := range right {
				even, odd := &w.regs[p.sums[4*j+2*half].slot], &w.regs[p.sums[4*j+2*half+1].slot]
				if p.bytes {
					accumulateBytes(even, odd, &m, &rightBytes[j][k])
				} else {
					accumulate(even, odd, &left, &right[j][k])
				}
			}
		}
	}
}

// fragment returns the f'th of the four matrices of A that a warp multiplies.
func (p *asyncMMA) fragment(w *warp, r *asyncReader, a *descriptor, f int) (m vec) {
	if p.fragments != nil {
		m = w.regs[p.fragments[f].slot]
	} else {
		m = a.core(r, w.id%groupWarps*2+f%2, f/2)
		if a.mnMajor {
			transpose(&m, &m)
		}
	}
	if p.negate {
		for l := range m {
			m[l] ^= 0x80008000
		}
	}
	return m
}
