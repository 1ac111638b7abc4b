package ptxsim

// A descriptor locates an operand of wgmma in shared memory, as a grid of core
// matrices: 8 rows of 16 bytes each.
type descriptor struct {
	start           uint32 // an offset in shared memory
	leading, stride uint32 // in bytes
	span            uint32 // of the swizzle; 16 for none
	mnMajor         bool   // the rows run along M or N, not K
}

// decode reads the descriptor that a warpgroup holds. Three fields of 14 bits
// count 16 bytes each; bits 49-51 are a base offset, and 62-63 the swizzle.
func (o matrixOperand) decode(warps []warp) descriptor {
	bits := warps[0].get(o.descriptor, 0)
	for i := range warps {
		if w := &warps[i]; w.uniform(o.descriptor, allLanes, "the descriptor") != bits {
			w.fail(allLanes, "the descriptor differs from that of warp %d", warps[0].id)
		}
	}
	if bits>>49&7 != 0 {
		warps[0].fail(allLanes, "descriptor %#x has a base offset, which the simulator lacks", bits)
	}
	field := func(at int) uint32 { return uint32(bits>>at&ones(14)) * lineBytes }
	return descriptor{
		start: field(0) - sharedStart, leading: field(16), stride: field(32),
		span:    [4]uint32{lineBytes, 128, 64, 32}[bits>>62],
		mnMajor: o.mnMajor,
	}
}

// core reads the core matrix that is mn'th along M or N and k'th along K, and
// returns it as ldmatrix would. The cases are the canonical layouts of the
// PTX ISA's "Strides" for wgmma, and of CUTLASS's make_gmma_desc.
func (d *descriptor) core(r *asyncReader, mn, k int) (m vec) {
	i, j, at := uint32(mn), uint32(k), d.start
	switch perSpan := d.span / lineBytes; {
	case d.span == lineBytes:
		at += i*d.stride + j*d.leading
	case d.mnMajor:
		at += i%perSpan*lineBytes + i/perSpan*d.leading + j*d.stride
	default:
		at += i*d.stride + j*lineBytes
	}
	for row := range uint32(matrixRows) {
		m.rows()[row] = *r.line(swizzle(at+row*d.span, int(d.span)))
	}
	return m
}
