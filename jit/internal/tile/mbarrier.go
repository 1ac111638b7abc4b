package tile

import (
	"github.com/heddle-ml/heddle/internal/ptxops"
	"github.com/heddle-ml/heddle/ptx"
)

// pipelineState synchronises the stages of a Ring between a producer and its consumers. Each
// stage has two mbarriers: full completes when its bytes have arrived, and empty when every
// consumer warp has released it.
type pipelineState struct {
	barriers ptx.Reg

	// Vars of the role being emitted.
	next, parity ptx.Reg // the stage to wait for, and the phase of that wait
	oldest       ptx.Reg // the stage to release
}

const (
	barrierBytes      = 8
	stageBarrierBytes = 2 * barrierBytes
)

func (r *Ring) full(stage ptx.Reg) ptx.Addr { return r.barriers.Index(stage, barrierBytes).At(0) }

func (r *Ring) empty(stage ptx.Reg) ptx.Addr { return r.full(stage).Plus(r.stages * barrierBytes) }

func (r *Ring) initBarriers() {
	k, arrivals := r.k, 1
	if k.copiers == warpgroup {
		arrivals += warpgroup
	}
	for i := range r.stages {
		stage := k.Const(ptx.S32, i)
		k.Do(ptx.BarrierInit, r.full(stage), arrivals)
		k.Do(ptx.BarrierInit, r.empty(stage), k.Threads/warp)
	}
}

// reset starts a role at stage 0. A new barrier counts as having completed a phase of parity
// 1, so the producer finds every stage empty.
func (r *Ring) reset() {
	k := r.k
	r.next, r.oldest, r.parity = k.Var(ptx.S32, 0), k.Var(ptx.S32, 0), k.Var(ptx.S32, 0)
	if k.producing {
		r.parity.Set(1)
	}
}

// await waits until the role may use the next stage, and returns its index.
func (r *Ring) await() ptx.Reg {
	k := r.k
	stage := k.Const(ptx.S32, r.next)
	barrier := r.full(stage)
	if k.producing {
		barrier = r.empty(stage)
	}
	k.Repeat(func() ptx.Reg { return k.Do(ptx.BarrierTry, barrier, r.parity).Not() })
	r.parity.Assign(ptx.Xor, r.parity, r.advance(r.next).To(ptx.S32))
	return stage
}

// Next is for schedules that Loop cannot express, in kernels with a producer.
// The producer copies the windows into the next stage; a consumer waits for them.
func (r *Ring) Next(windows ...Window) []Shared {
	stage := r.await()
	tiles := r.tiles(stage, windows)
	if r.k.producing {
		r.fill(r.full(stage), tiles, windows)
	} else if r.k.gathers {
		r.k.Do(ptx.FenceAsync) // the producer did not wait for its copies, so it could not
	}
	return tiles
}

// Oldest returns the tiles that Next gave for the oldest stage that a consumer holds.
func (r *Ring) Oldest(windows ...Window) []Shared { return r.tiles(r.oldest, windows) }

// Release gives the oldest stage that a consumer holds back to the producer.
// The matmuls that read it must be complete.
func (r *Ring) Release() {
	k := r.k
	if k.producing {
		return
	}
	k.Do(ptx.SyncWarp)
	k.When(k.Lane().Eq(0), func() { k.Do(ptx.BarrierArrive, r.empty(r.oldest)) })
	r.advance(r.oldest)
}

func (w Window) byTMA() bool { return w.m.direct && w.m.k.loop.Copy == TMA }

func (r *Ring) fill(full ptx.Addr, tiles []Shared, windows []Window) {
	k := r.k
	thread := k.Thread().Sub(k.Threads)
	bytes := 0
	for i, w := range windows {
		if w.byTMA() {
			bytes += tiles[i].bytes()
		} else if k.copiers != warpgroup {
			k.Errorf("a matrix that the TMA cannot copy was declared after Run")
		}
	}
	k.Do(ptx.SyncWarp) // no lane may fall a whole phase behind the one that copies
	k.If(thread.Eq(0), func() {
		k.Do(ptxops.BarrierExpect, full, bytes)
		for i, w := range windows {
			s := tiles[i]
			for col := 0; col < s.cols && w.byTMA(); col += s.span / s.elem.Size() {
				k.Do(ptxops.TensorLoad, s.base.At(s.offset(coord{col: col})), w.m.box(s, w.row, w.col.Add(col)), full)
			}
		}
	})
	if k.copiers != warpgroup {
		return
	}
	c := copier{k: k, thread: thread, threads: warpgroup, limit: chunksInFlight}
	for i, w := range windows {
		if !w.byTMA() {
			c.start(tiles[i], w)
		}
	}
	if k.gathers {
		k.Do(ptxops.CopyAsyncArrive, full)
		return
	}
	c.flush()
	k.Do(ptx.FenceAsync)
	k.Do(ptx.BarrierArrive, full)
}

// broadcast copies up to four Vars of the producer into the same Vars of the consumers.
func (r *Ring) broadcast(vars ...ptx.Reg) {
	k := r.k
	stage := r.await()
	slot := r.base.Index(stage, r.bytes).At(0)
	if k.producing {
		k.Do(ptx.SyncWarp)
		k.When(k.Lane().Eq(0), func() {
			for i, v := range vars {
				k.Store(slot.Plus(4*i), v)
			}
			k.Do(ptx.BarrierArrive, r.full(stage))
		})
		return
	}
	for i, v := range vars {
		v.Set(k.uniform(k.Load(ptx.S32, slot.Plus(4*i))))
	}
	r.Release()
}

// uniform returns x, which must be equal in all lanes, in a way that lets ptxas prove that.
// What derives from it can then live in the warp's uniform registers, where wgmma and the TMA
// need their operands.
func (k *Kernel) uniform(x ptx.Reg) ptx.Reg { return k.Do(ptx.Shuffle, x, 0) }
