package tile

import "github.com/heddle-ml/heddle/ptx"

// A prefetcher is a Ring's Loop for Uniform warps. One barrier in each step ensures that this
// step's stage is full and the previous step's is free.
type prefetcher struct {
	*Ring
	steps []Step
	end   ptx.Reg

	copier      copier
	read, write ptx.Reg // Vars: the stages to use and to fill next
}

func (p *prefetcher) ahead() int { return p.stages - 1 }

func (p *prefetcher) loop(from ptx.Reg) {
	k := p.k
	if p.stages < 2 {
		k.Errorf("a loop needs a ring of two stages or more")
	}
	p.copier = copier{k: k, thread: k.Thread(), threads: k.Threads}
	p.read, p.write = k.Var(ptx.S32, 0), k.Var(ptx.S32, 0)
	zero := k.Const(ptx.S32, 0)

	k.Do(ptx.SyncBlock) // an earlier loop may still be reading
	rotates := p.steps[0].oneMatMul && k.loop.Copy == CopyAsync && !k.loop.OnCUDACores() && !k.loop.Async()
	for n := range p.ahead() {
		p.fetch(n, from, zero)
		rotates = rotates && len(p.copier.pending) == 0
		p.copier.flush()
	}
	if rotates {
		p.rotatedLoop(from)
		return
	}
	k.For(from, p.end, 1, func(i ptx.Reg) {
		for n, s := range p.steps {
			if s.Start != nil {
				s.Start()
			}
			last := max(1, s.Times) - 1
			if last > 0 {
				if p.ahead() > 1 {
					k.Errorf("a step that repeats cannot be fetched %d stages ahead", p.ahead())
				}
				k.For(0, last, 1, func(j ptx.Reg) { p.step(s, i, j, func() { p.fetch(n, i, j.Add(1)) }) })
			}
			p.step(s, i, k.Const(ptx.S32, last), func() { p.fetch(n+p.ahead(), i, zero) })
		}
	})
	if k.loop.Copy == CopyAsync {
		k.Do(ptx.CopyAsyncWait, 0)
	}
}

// rotatedLoop is the rest of loop for a matmul whose copies are all asynchronous. The barrier comes as
// soon as a stage has been read into registers, so that its last atoms keep the tensor cores busy while
// the copies that refill it are started.
func (p *prefetcher) rotatedLoop(from ptx.Reg) {
	k, s, zero := p.k, p.steps[0], p.k.Const(ptx.S32, 0)
	refill := func(n int, i ptx.Reg) {
		k.Do(ptx.CopyAsyncWait, p.ahead()-1)
		k.Do(ptx.SyncBlock)
		p.fetch(n, i, zero)
	}
	refill(p.ahead(), from)
	k.For(from, p.end, 1, func(i ptx.Reg) {
		k.afterReads = func() { refill(p.stages, i) }
		s.Use(i, zero, p.tiles(p.read, s.Load(i, zero)))
		p.advance(p.read)
	})
	k.Do(ptx.CopyAsyncWait, 0)
}

// step uses one stage while fetch fills another.
func (p *prefetcher) step(s Step, i, j ptx.Reg, fetch func()) {
	k := p.k
	if k.loop.Copy == CopyAsync {
		k.Do(ptx.CopyAsyncWait, p.ahead()-1)
	}
	k.mma.Publish()
	fetch()
	s.Use(i, j, p.tiles(p.read, s.Load(i, j)))
	k.mma.Wait(0) // the next step overwrites this stage
	p.advance(p.read)
	p.copier.flush()
}

// fetch starts the copies for step n, counted from the first of iteration i.
func (p *prefetcher) fetch(n int, i, j ptx.Reg) {
	k := p.k
	i = i.Add(n / len(p.steps))
	p.copier.live = i.Lt(p.end)
	if len(p.steps) > 1 {
		// ptxas would keep the addresses of every step's windows in registers, and spill.
		// XORing in a zero that it cannot prove to be zero makes it recompute them.
		p.copier.thread = k.Thread().Xor(p.write.Shr(16))
	}
	windows := p.steps[n%len(p.steps)].Load(i, j)
	for w, tile := range p.tiles(p.write, windows) {
		p.copier.start(tile, windows[w])
	}
	if k.loop.Copy == CopyAsync {
		k.Do(ptx.CopyAsyncCommit)
	}
	p.advance(p.write)
}
