package gen

import (
	"fmt"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// A selective scan has too few channels to fill a GPU, so its chunks of steps run in parallel. A chunk
// maps a state h to decay·h + sum. The first kernel computes decay and sum for each chunk. The second
// applies them in order, to find the state at the start of each chunk. The third runs each chunk again
// from that state. The backward pass is the same recurrence from the last step to the first.

const (
	scanThreads = 128
	scanUnroll  = 16 // chunks whose loads the second kernel issues together
)

func scan(pk *plan.Kernel, t ptx.Target) ([]*tile.Launch, error) {
	stages := []func(*plan.Kernel, ptx.Target) (*tile.Launch, error){scanSummary, scanCarry, scanOutput}
	if pk.Kind == plan.ScanGrad {
		stages[2] = scanGradients
	}
	launches := make([]*tile.Launch, len(stages))
	for i, stage := range stages {
		var err error
		launches[i], err = stage(pk, t)
		if err != nil {
			return nil, err
		}
	}
	return launches, nil
}

// A scanKernel is one stage of a scan.
type scanKernel struct {
	*kernel
	*plan.ScanSpec
	backward bool
}

func newScanKernel(stage string, pk *plan.Kernel, t ptx.Target) scanKernel {
	k := scanKernel{newKernel(stage, pk, t), pk.Scan, pk.Kind == plan.ScanGrad}
	k.Threads = scanThreads
	return k
}

// each runs body in n threads. No warp diverges, since n is a multiple of ir.ScanGroup.
func (k scanKernel) each(n int, body func(thread ptx.Reg)) (*tile.Launch, error) {
	thread := k.Block(0).MulAdd(scanThreads, k.Thread()).As(ptx.U32)
	k.If(thread.Lt(k.Int(n).As(ptx.U32)), func() { body(thread) })
	return k.Finish(ceilDiv(n, scanThreads))
}

// chunkBytes is the size of one chunk's states.
func (k scanKernel) chunkBytes() int { return k.States * k.Channels * wordBytes }

// decays returns the address of the chunks' decays, which have the same layout as their sums.
func (k scanKernel) decays() ptx.Reg { return k.Scratch(k.Chunks() * k.chunkBytes()) }

// sums returns the address of the chunks' sums. The second kernel replaces each by the chunk's initial
// state.
func (k scanKernel) sums() ptx.Reg { return k.slot(k.Result(ir.ScanChunks)) }

// A scanChunk is the steps of one channel that a thread holds in registers, while it
// goes through the states one at a time.
type scanChunk struct {
	scanKernel
	number, channel ptx.Reg
	delta, cut      []ptx.Reg
}

func (k scanKernel) eachChunk(body func(c scanChunk)) (*tile.Launch, error) {
	return k.each(k.Chunks()*k.Channels, func(thread ptx.Reg) {
		c := scanChunk{scanKernel: k, number: quotient(thread, k.Channels), channel: remainder(thread, k.Channels)}
		c.delta, c.cut = c.column(ir.ScanDelta), c.row(ir.ScanCut, k.Const(ptx.S32, 0))
		body(c)
	})
}

// steps returns the thread's addresses in a slot of [steps, channels].
func (c scanChunk) steps(slot int) []ptx.Addr {
	size := c.plan.Slots[slot].DType.Bytes()
	first := c.slot(slot).Index(c.number, ir.ScanChunk*c.Channels*size).Index(c.channel, size)
	return perStep(func(t int) ptx.Addr { return first.At(t * c.Channels * size) })
}

// column loads the thread's elements from a slot of [steps, channels].
func (c scanChunk) column(slot int) []ptx.Reg {
	at := c.steps(slot)
	return perStep(func(t int) ptx.Reg { return c.read(c.plan.Slots[slot].DType, 1, at[t].ReadOnly())[0] })
}

// setColumn stores the thread's elements of a result of [steps, channels].
func (c scanChunk) setColumn(result int, values []ptx.Reg) {
	slot := c.Result(result)
	for t, at := range c.steps(slot) {
		c.write(c.plan.Slots[slot].DType, at, values[t:t+1])
	}
}

// rowAt returns the address of the chunk in one row of a slot of [rows, steps].
func (c scanChunk) rowAt(slot int, row ptx.Reg) ptx.Reg {
	return c.slot(slot).Index(c.number, ir.ScanChunk*wordBytes).Index(row, c.Long(c.Steps*wordBytes))
}

// row loads the chunk's steps at rowAt. All threads of a warp read the same elements.
func (c scanChunk) row(slot int, row ptx.Reg) []ptx.Reg {
	return c.LoadFloats(ptx.F32, ir.ScanChunk, c.rowAt(slot, row).At(0).ReadOnly())
}

// state returns the thread's address in an array of [chunks, states, channels].
func (c scanChunk) state(array, s ptx.Reg) ptx.Addr {
	return array.Index(c.number, c.chunkBytes()).Index(s.MulAdd(c.Channels, c.channel), wordBytes).At(0)
}

// inputs returns delta·x.
func (c scanChunk) inputs() []ptx.Reg {
	x := c.column(ir.ScanX)
	return perStep(func(t int) ptx.Reg { return c.delta[t].Mul(x[t]) })
}

// eachState loops over the states. It passes body the state's index, its entry of A, and its decay at
// each step.
func (c scanChunk) eachState(body func(s, a ptx.Reg, decay []ptx.Reg)) {
	c.For(0, c.States, 1, func(s ptx.Reg) {
		a := c.Load(ptx.F32, c.slot(ir.ScanA).Index(s.MulAdd(c.Channels, c.channel), wordBytes).At(0).ReadOnly())
		rate := a.Mul(math.Log2E)
		body(s, a, perStep(func(t int) ptx.Reg { return c.Do(ptx.FastExp2, c.delta[t].MulAdd(rate, c.cut[t])) }))
	})
}

func perStep[T any](f func(t int) T) []T {
	values := make([]T, ir.ScanChunk)
	for t := range values {
		values[t] = f(t)
	}
	return values
}

func scanSummary(pk *plan.Kernel, t ptx.Target) (*tile.Launch, error) {
	k := newScanKernel("summary", pk, t)
	k.Why = fmt.Sprintf("computes the decay and the sum of each chunk of %d steps, with a thread for each channel", ir.ScanChunk)
	return k.eachChunk(func(c scanChunk) {
		var feed []ptx.Reg
		if c.backward {
			feed = c.column(ir.ScanDY)
		} else {
			feed = c.inputs()
		}
		c.eachState(func(s, _ ptx.Reg, decay []ptx.Reg) {
			sum, chunkDecay := c.Const(ptx.F32, 0), decay[0]
			if c.backward {
				for t, weight := range slices.Backward(c.row(ir.ScanC, s)) {
					sum = feed[t].MulAdd(weight, sum).Mul(decay[t])
				}
			} else {
				for t, weight := range c.row(ir.ScanB, s) {
					sum = sum.MulAdd(decay[t], feed[t].Mul(weight))
				}
			}
			for _, d := range decay[1:] {
				chunkDecay = chunkDecay.Mul(d)
			}
			c.Store(c.state(c.sums(), s), sum)
			c.Store(c.state(c.decays(), s), chunkDecay)
		})
	})
}

func scanCarry(pk *plan.Kernel, t ptx.Target) (*tile.Launch, error) {
	k := newScanKernel("carry", pk, t)
	k.Why = "computes the initial state of each chunk"
	return k.each(k.States*k.Channels, func(thread ptx.Reg) {
		own := func(array ptx.Reg) ptx.Reg { return array.Index(thread, wordBytes) }
		sums, decays, chunks := own(k.sums()), own(k.decays()), k.Int(k.Chunks())
		h := k.Var(ptx.F32, k.Load(ptx.F32, own(k.slot(ir.ScanSeed)).At(0)))
		k.For(0, chunks, scanUnroll, func(done ptx.Reg) {
			var advances []func() // every load comes before the first store
			for i := range scanUnroll {
				number := done.Add(i)
				exists := number.Lt(chunks)
				if k.backward {
					number = chunks.Sub(number).Sub(1)
				}
				at := sums.Index(number, k.chunkBytes()).At(0)
				var sum, decay ptx.Reg
				k.When(exists, func() {
					sum, decay = k.Load(ptx.F32, at), k.Load(ptx.F32, decays.Index(number, k.chunkBytes()).At(0))
				})
				advances = append(advances, func() {
					k.When(exists, func() {
						k.Store(at, h)
						h.Assign(ptx.MulAdd, h, decay, sum)
					})
				})
			}
			for _, advance := range advances {
				advance()
			}
		})
		k.Store(own(k.slot(k.Result(ir.ScanEnd))).At(0), h)
	})
}

func scanOutput(pk *plan.Kernel, t ptx.Target) (*tile.Launch, error) {
	k := newScanKernel("output", pk, t)
	k.Why = "runs each chunk from its initial state"
	return k.eachChunk(func(c scanChunk) {
		u, y := c.inputs(), c.zeros(ptx.F32, ir.ScanChunk)
		c.eachState(func(s, _ ptx.Reg, decay []ptx.Reg) {
			h, in, out := c.Load(ptx.F32, c.state(c.sums(), s)), c.row(ir.ScanB, s), c.row(ir.ScanC, s)
			for t := range ir.ScanChunk {
				h = h.MulAdd(decay[t], u[t].Mul(in[t]))
				y[t].Assign(ptx.MulAdd, h, out[t], y[t])
			}
		})
		c.setColumn(ir.ScanY, y)
	})
}
