package tile

import "github.com/heddle-ml/heddle/ptx"

// startGroup starts the wgmma instructions of one matmul, as one group.
func (m *MMA) startGroup(acc *Frag, a Operand, b Shared, kSize int, add bool) {
	k := m.kern
	p := m.product()
	p.TransB = b.trans
	var first func(at coord) []ptx.Reg
	if s, ok := a.tile(); ok {
		describe := s.descriptors(acc.teamRow)
		p.TransA, first = s.trans, func(at coord) []ptx.Reg { return []ptx.Reg{describe(at)} }
	} else {
		read := a.reader(m.a, acc.teamRow, ptx.Reg{})
		first = func(at coord) []ptx.Reg { return m.registers(read, m.a, at) }
	}
	second := b.descriptors(acc.teamCol)

	k.Do(ptx.WarpgroupFence)
	for d := 0; d < kSize; d += m.k {
		for row := 0; row < acc.share.row; row += m.m {
			var c []ptx.Reg
			for col := 0; col < acc.share.col; col += m.n {
				c = append(c, acc.atom(m.c, coord{row, col})...)
			}
			k.WarpgroupMMA(p, c, first(coord{row, d}), second(coord{col: d}), add || d > 0)
		}
	}
	k.Do(ptx.WarpgroupCommit)
}

// descriptors returns a function that gives the matrix descriptor (PTX ISA, "Matrix Descriptor
// Format") of s at constant offsets from the start of a row.
//
// Its fields count 16 bytes. The stride offset is the distance between groups
// of eight stored rows. The leading offset is that between panels; it matters
// only if they lie along M or N, since one instruction's K fits in a panel.
func (s Shared) descriptors(row ptx.Reg) func(coord) ptx.Reg {
	k := s.k
	r, c := row, k.Const(ptx.S32, 0)
	leading := 1
	if s.trans {
		r, c, leading = c, r, s.rows*s.span/chunk
	}
	const addressBits = 1<<14 - 1
	low := s.base.Add(s.offsetOf(r, c)).Shr(log2(chunk)).And(addressBits).Or(leading << 16)
	swizzle := 1 + log2(line/s.span) // 1, 2 and 3 stand for 128, 64 and 32 bytes
	high := k.Const(ptx.U32, swizzle<<30|8*s.span/chunk)
	return func(at coord) ptx.Reg { return low.Add(s.offset(s.stored(at)) / chunk).Join(high) }
}
