package tile

import (
	"slices"

	"github.com/heddle-ml/heddle/ptx"
)

// An MMA multiplies tiles with all the computing warps of a block, which form a
// grid over each result.
type MMA struct {
	// Unroll bounds a thread's multiply-adds in one iteration of the FMA unit's inner loop.
	// The default fits the instruction cache, and a lower value needs fewer registers.
	Unroll int

	*atom
	kern    *Kernel
	unit    ptx.Unit
	elem    ptx.Type
	teams   coord   // the grid, in teams
	warp    ptx.Reg // this warp's index in the block
	teamPos [2]ptx.Reg
}

// NewMMA sets the kernel's Mainloop and its grid of warps, for
// results of at least rows×cols. It comes before the kernel's Rings.
//
// A warp's share of a result is a multiple of 16×16 (for FMA, of 16×32 or 32×16),
// and a power of two along an axis that several warps share. The number of warps
// is a power of two, except that wgmma takes any multiple of 4 along M.
func (k *Kernel) NewMMA(l Mainloop, rows, cols, warpsM, warpsN int) *MMA {
	if !l.valid() || l.Roles == Specialised && warpsM*warpsN*warp%warpgroup != 0 {
		k.Errorf("there is no main loop of %s with %d warps", l, warpsM*warpsN)
	}
	m := &MMA{Unroll: 1024, atom: k.findAtom(l, rows, cols, warpsM, warpsN), kern: k, unit: l.Unit, elem: l.Elem}
	m.teams = coord{warpsM * warp / m.team(), warpsN}
	k.loop, k.mma, k.Atom, k.Threads = l, m, l.Unit.String(), warpsM*warpsN*warp
	k.Resident = max(1, k.Resident) // without this bound, ptxas spills to fit more blocks, and ignores setmaxnreg
	m.warp = k.Warp()
	if l.Copy == TMA || l.Async() {
		m.warp = k.uniform(m.warp)
	}
	m.teamPos = [2]ptx.Reg{m.Team().Shr(log2(warpsN)), m.Team().And(warpsN - 1)}
	return m
}

func (k *Kernel) findAtom(l Mainloop, rows, cols, warpsM, warpsN int) *atom {
	i := slices.IndexFunc(atoms, func(a atom) bool {
		return (a.unit == l.Unit || a.unit == ptx.FMA && l.OnCUDACores()) && slices.Contains(a.elems, l.Elem) &&
			rows*a.team()%(warpsM*warp*max(16, a.m)) == 0 && cols%(warpsN*max(16, a.n)) == 0 && warpsM*warp%a.team() == 0
	})
	if i < 0 {
		k.Errorf("no atom of %s on %s divides %d×%d among %d×%d warps", l.Unit, l.Elem, rows, cols, warpsM, warpsN)
	}
	return &atoms[max(i, 0)]
}

func (m *MMA) product() ptx.Product { return ptx.Product{Unit: m.unit, Elem: multiplied(m.elem)} }

// Zeros returns a result of rows×cols zeros.
func (m *MMA) Zeros(rows, cols int) *Frag {
	k := m.kern
	share := coord{rows / m.teams.row, cols / m.teams.col}
	if share.row%m.m != 0 || share.col%m.n != 0 || m.teams.row > 1 && !isPow2(share.row) || m.teams.col > 1 && !isPow2(share.col) {
		k.Errorf("%s cannot share %d×%d among %d×%d teams", m.unit, rows, cols, m.teams.row, m.teams.col)
	}
	f := &Frag{k: k, share: share, lanes: m.c.thread[:log2(warp)]}
	f.teamRow, f.teamCol = m.teamPos[0].Mul(share.row), m.teamPos[1].Mul(share.col)
	row, col := m.c.thread.place(k, k.Thread())
	f.Row, f.Col = f.teamRow.Add(row), f.teamCol.Add(col)
	f.RowAt = repeat(m.c.elem, func(c coord) int { return c.row }, m.m, share.row)
	f.ColAt = repeat(m.c.elem, func(c coord) int { return c.col }, m.n, share.col)
	f.V = make([][]ptx.Reg, len(f.RowAt))
	for i := range f.V {
		for range f.ColAt {
			f.V[i] = append(f.V[i], k.Var(m.product().Sum(), 0))
		}
	}
	return f
}

// repeat lists, in ascending order, the offsets along one axis that a thread holds in a row of
// atoms.
func repeat(elem bases, along func(coord) int, step, total int) (offsets []int) {
	for start := 0; start < total; start += step {
		for _, c := range elem.all() {
			offsets = append(offsets, start+along(c))
		}
	}
	slices.Sort(offsets)
	return slices.Compact(offsets)
}

// Add adds a·bᵀ to acc, for a of M×K and b of N×K, with K a multiple of 16 (for FMA, of 8). An
// asynchronous atom only starts the matmul: see Wait.
func (m *MMA) Add(acc *Frag, a Operand, b Shared) { m.multiply(acc, a, b, true) }

// Mul is Add into a new result of zeros.
func (m *MMA) Mul(a Operand, b Shared) *Frag {
	rows, _ := a.shape()
	cols, _ := b.shape()
	acc := m.Zeros(rows, cols)
	m.multiply(acc, a, b, false)
	return acc
}

// Wait waits until at most n of the matmuls started are incomplete. Until a
// matmul is complete, its result and its operands must not be touched.
func (m *MMA) Wait(n int) {
	if m.kern.loop.Async() {
		m.kern.Do(ptx.WarpgroupWait, n)
	}
}

// WaitLast is Wait for code that overlaps other work with the matmuls. ptxas would hoist the
// wait to the top of its basic block, above that work. So the wait gets a basic block of its
// own, as the body of a loop that never repeats.
func (m *MMA) WaitLast(n int) {
	if m.kern.loop.Async() {
		m.kern.Repeat(func() ptx.Reg {
			m.Wait(n)
			return m.kern.Blocks(0).Eq(m.kern.Block(0))
		})
	}
}

func (m *MMA) multiply(acc *Frag, a Operand, b Shared, add bool) {
	k := m.kern
	rows, kSize := a.shape()
	if cols, d := b.shape(); d != kSize || rows != acc.share.row*m.teams.row || cols != acc.share.col*m.teams.col {
		k.Errorf("%d×%d by the transpose of %d×%d does not fit its result", rows, kSize, cols, d)
		return
	}
	step := min(kSize&-kSize, 1<<log2(max(m.k, m.Unroll/len(acc.RowAt)/len(acc.ColAt))))
	switch {
	case k.loop.Async():
		m.startGroup(acc, a, b, kSize, add)
	case k.loop.OnCUDACores() && step < kSize:
		k.For(0, kSize, step, func(from ptx.Reg) { m.emitAtoms(acc, a, b, from, step) })
	default:
		m.emitAtoms(acc, a, b, k.Const(ptx.S32, 0), kSize)
	}
}

// emitAtoms emits the atoms that cover acc and kSize columns of the operands.
func (m *MMA) emitAtoms(acc *Frag, a Operand, b Shared, from ptx.Reg, kSize int) {
	p := m.product()
	la, lb := m.a, m.b
	if s, ok := a.tile(); ok && s.trans && m.aT.elem != nil {
		la, p.TransA = m.aT, true
	}
	if b.trans && m.bT.elem != nil {
		lb, p.TransB = m.bT, true
	}
	readA, readB := a.reader(la, acc.teamRow, from), b.reader(lb, acc.teamCol, from)
	if m.kern.loop.OnCUDACores() {
		m.outerProducts(acc, readA, readB, kSize)
		return
	}
	if m.kern.loop.TF32() {
		readA, readB = m.kern.roundedToTF32(readA), m.kern.roundedToTF32(readB)
	}
	each := func(d int, atom func(c, x, y []ptx.Reg)) {
		for col := 0; col < acc.share.col; col += m.n {
			for row := 0; row < acc.share.row; row += m.m {
				atom(acc.atom(m.c, coord{row, col}), m.registers(readA, la, coord{row, d}), m.registers(readB, lb, coord{col, d}))
			}
		}
	}
	for d := 0; d < kSize; d += m.k {
		if then := m.kern.afterReads; then != nil && d+m.k >= kSize {
			m.kern.afterReads = nil
			each(d, func(_, _, _ []ptx.Reg) {}) // the readers keep what they load
			then()
		}
		each(d, func(c, x, y []ptx.Reg) { m.kern.MMA(p, c, x, y) })
	}
}

// registers returns one atom's worth of an operand.
func (m *MMA) registers(read reader, l layout, at coord) (regs []ptx.Reg) {
	for _, c := range l.registers(m.elem).all() {
		regs = append(regs, read(at.plus(c)))
	}
	return regs
}

// outerProducts is emitAtoms for CUDA cores, which take one column at a time.
func (m *MMA) outerProducts(acc *Frag, a, b reader, kSize int) {
	for d := range kSize {
		for i, row := range acc.V {
			for j := range row {
				if i%2 == 1 { // in serpentine order, so that each FMA reuses an operand of the one before
					j = len(row) - 1 - j
				}
				if x, y := a(coord{acc.RowAt[i], d}), b(coord{acc.ColAt[j], d}); m.elem == Int8x4 {
					m.addDot(row[j], x, y)
				} else {
					row[j].Assign(ptx.MulAdd, x, y, row[j])
				}
			}
		}
	}
}

// Team returns the index of this thread's team: its warp, or for wgmma its
// warpgroup.
func (m *MMA) Team() ptx.Reg { return m.warp.Shr(log2(m.team() / warp)) }

// Teams returns the number of teams in the grid.
func (m *MMA) Teams() int { return m.teams.row * m.teams.col }

// Publish waits for the block, after which its matmuls see what its threads have stored in shared memory.
func (m *MMA) Publish() {
	if m.kern.loop.Async() {
		m.kern.Do(ptx.FenceAsync)
	}
	m.kern.Do(ptx.SyncBlock)
}
