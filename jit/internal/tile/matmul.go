package tile

import (
	"cmp"
	"fmt"

	"github.com/heddle-ml/heddle/ptx"
)

// A Tiling gives the tile sizes, warps and stages of a matmul. See [Kernel.NewMMA] for the
// sizes that are legal.
type Tiling struct {
	Mainloop
	M, N, K        int // the block's tile, and K of one stage
	WarpsM, WarpsN int
	Stages         int // at least 2; more gain nothing if copies pass through registers
	BlocksPerSM    int // that must fit on a multiprocessor; 0 means 1
}

func (t Tiling) String() string {
	return fmt.Sprintf("%s, tiles of %d×%d×%d, %d×%d warps, %d stages", t.Mainloop, t.M, t.N, t.K, t.WarpsM, t.WarpsN, t.Stages)
}

// A MatMul is the main loop of a matmul.
type MatMul struct {
	Tiling
	k    *Kernel
	mma  *MMA
	ring *Ring
}

// NewMatMul prepares the kernel for matmuls, before Run.
func (k *Kernel) NewMatMul(t Tiling) *MatMul {
	mma := k.NewMMA(t.Mainloop, t.M, t.N, t.WarpsM, t.WarpsN)
	if t.Stages < 2 {
		k.Errorf("a matmul needs two stages, since one is still being read when the next starts")
	}
	return &MatMul{t, k, mma, k.NewRing(t.Stages, t.stageBytes())}
}

// mmaFor returns the MMA for terms of a type, which may be floats after int8.
func (p *MatMul) mmaFor(elem ptx.Type) *MMA {
	if elem == p.Elem {
		return p.mma
	}
	if p.Elem != Int8x4 || !CanContinue(p.k.Target(), elem) {
		p.k.Errorf("a matmul of %s cannot go on with %s", p.Elem, elem)
	}
	l, m := FastestMainloop(p.k.Target(), elem), *p.mma
	m.atom, m.unit, m.elem = p.k.findAtom(l, p.M, p.N, p.WarpsM, p.WarpsN), l.Unit, elem
	return &m
}

// A Term is one matmul of a sum: A·Bᵀ, for A of M×K and B of N×K, over a range of K.
type Term struct {
	A, B     Matrix
	From, To ptx.Reg // the range of K, in stages, never empty; what lies past a matrix's edge is zero
	K        int     // K of a stage, if not the Tiling's; the stage must hold it

	// Factors, if not nil, scale the sums after this term, and the terms that
	// follow have floats as operands. The function loads them while the last stages are multiplied.
	Factors func(sum *Frag) []Factor

	// NearEnd, if not nil, runs in the producer a few stages before the term's last. That is
	// early enough to prefetch what the epilogue reads, and too late for the term's own loads
	// to evict it.
	NearEnd func()

	// Overlapped has one function for each of the first stages, which Specialised consumers
	// run while that stage is multiplied. Only the first term may have any, and it needs more
	// stages than functions.
	Overlapped []func()
}

// nearEndStages take several microseconds, which is enough for a prefetch.
const nearEndStages = 12

// Tile sums the terms over the tile that starts at (row, col) and passes the
// sum to finish. It belongs inside Run.
func (p *MatMul) Tile(row, col ptx.Reg, terms []Term, finish func(sum *Frag)) {
	k := p.k
	var sum *Frag
	k.Compute(func() { sum = p.mma.Zeros(p.M, p.N) })
	holding := k.Var(ptx.Pred, false)
	for _, t := range terms {
		if t.A.elem != t.B.elem {
			k.Errorf("a matmul has operands of %s and %s", t.A.elem, t.B.elem)
		}
		mma, kSize := p.mmaFor(t.A.elem), cmp.Or(t.K, p.K)
		k.locateLines(t.A.Window(row, row, p.M, kSize)) // wherever along K
		k.locateLines(t.B.Window(col, col, p.N, kSize))
		overwrite := len(t.Overlapped) > 0 // the first stage has its own code, and needs no zeros
		step := Step{
			Load: func(i, _ ptx.Reg) []Window {
				if k.producing && t.NearEnd != nil {
					k.If(i.Eq(t.To.Sub(nearEndStages).Max(t.From)), t.NearEnd)
				}
				a, b := t.A.Window(row, i.Mul(kSize), p.M, kSize), t.B.Window(col, i.Mul(kSize), p.N, kSize)
				return []Window{a.AsOperand(), b.AsOperand()}
			},
			Use: func(_, _ ptx.Reg, tiles []Shared) {
				mma.multiply(sum, tiles[0], tiles[1], !overwrite)
				overwrite = false
			},
			oneMatMul: true,
		}
		if k.specialised() && !k.producing {
			p.overlap(t, step, holding)
		} else {
			p.ring.Loop(t.From, t.To, step)
		}
		if t.Factors != nil && !k.producing {
			factors := t.Factors(sum)
			p.drain(holding)
			sum = sum.ToFloats(factors)
		}
	}
	k.Compute(func() {
		p.drain(holding)
		if p.OnCUDACores() {
			sum.moveRegisters()
		}
		finish(sum)
	})
}

// drain waits for the matmuls that overlap has left in flight.
func (p *MatMul) drain(holding ptx.Reg) {
	if p.k.specialised() {
		p.mma.Wait(0)
		p.k.When(holding, p.ring.Release)
		holding.Set(false)
	}
}

// overlap is a consumer's Loop that starts each matmul before it waits for the one before, so
// that the tensor cores never idle. holding says that an earlier matmul still holds its stage.
func (p *MatMul) overlap(t Term, step Step, holding ptx.Reg) {
	i := p.k.Var(ptx.S32, t.From)
	stage := func() {
		step.Use(i, ptx.Reg{}, p.ring.Next(step.Load(i, ptx.Reg{})...))
		p.mma.Wait(1)
		p.k.When(holding, p.ring.Release)
		holding.Set(true)
		i.Assign(ptx.Add, i, 1)
	}
	for _, work := range t.Overlapped {
		stage()
		work()
	}
	// The loop runs at least once. If a branch could skip it, ptxas might move the
	// accumulators while a matmul is in flight, and would then serialise all the matmuls.
	p.k.Repeat(func() ptx.Reg {
		stage()
		return i.Lt(t.To)
	})
}
