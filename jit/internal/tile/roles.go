package tile

import (
	"github.com/heddle-ml/heddle/internal/ptxops"
	"github.com/heddle-ml/heddle/ptx"
)

const (
	warp      = 32
	warpgroup = 4 * warp
)

// roles is the state of a kernel with Specialised warps. Its last warpgroup is the producer.
type roles struct {
	producing    bool // whether the producer's code is being emitted
	viaRegisters bool // whether the producer's threads must copy some matrix, because the TMA cannot
	gathers      bool // whether they start the copies of a Gathered matrix instead
	copiers      int  // the producer's threads that take part; the others exit at once
	rings        []*Ring
	staging      *staging
}

func (k *Kernel) specialised() bool { return k.loop.Roles == Specialised }

// Run emits the body of a kernel that uses Rings, which must exist by now.
//
// If the warps are Specialised, it calls body twice: for the producer, in which Rings copy and
// nothing computes, and for the consumers, in which they wait. So body must do
// its loads, stores and arithmetic on tiles in a Step's Use or in Compute, and
// must not wait for the whole block.
func (k *Kernel) Run(body func()) {
	if !k.specialised() {
		body()
		return
	}
	k.viaRegisters = k.viaRegisters || k.loop.Copy != TMA
	k.copiers = warp
	if k.viaRegisters || k.gathers {
		k.copiers = warpgroup
	}
	for _, r := range k.rings { // last, since barriers between the aligned stages would leave gaps
		r.barriers = k.Shared(r.stages*stageBarrierBytes, barrierBytes)
	}
	k.If(k.Thread().Eq(0), func() {
		for _, r := range k.rings {
			r.initBarriers()
		}
		k.Do(ptx.FenceAsync)
	})
	k.Do(ptx.SyncBlock)

	low, high := k.registerSplit()
	k.IfElse(k.mma.warp.Ge(k.Threads/warp), func() {
		if low > 0 {
			k.Do(ptxops.LowerRegLimit, low)
		}
		k.If(k.mma.warp.Lt((k.Threads+k.copiers)/warp), func() {
			k.emitRole(true, body)
			if k.gathers {
				k.Do(ptx.CopyAsyncCommit)
				k.Do(ptx.CopyAsyncWait, 0)
			}
		})
	}, func() {
		if high > 0 {
			k.Do(ptxops.RaiseRegLimit, high)
		}
		k.emitRole(false, body)
		if k.staging != nil { // shared memory must outlive the stores that read it
			k.Do(ptxops.TensorWait, 0)
		}
	})
}

func (k *Kernel) emitRole(producer bool, body func()) {
	k.producing = producer
	for _, r := range k.rings {
		r.reset()
	}
	body()
	k.producing = false
}

// registerSplit returns the register limits of a producer's and of a consumer's thread, or
// zeros if equal limits are good enough.
func (k *Kernel) registerSplit() (producer, consumer int) {
	const registerFile, limit = 64 << 10, 240
	groups := k.Threads / warpgroup
	even := registerFile / k.Resident / (k.Threads + warpgroup) &^ 7
	switch {
	case k.viaRegisters:
		producer = 120
	case k.gathers:
		producer = 88
	case k.LeanProducer:
		producer = 24
	default:
		producer = 40
	}
	consumer = min(limit, (even*(groups+1)-producer)/groups&^7)
	if even >= limit || consumer <= even {
		return 0, 0
	}
	return producer, consumer
}

// Compute emits f for the threads that compute, and not for a producer.
func (k *Kernel) Compute(f func()) {
	if !k.producing {
		f()
	}
}

// Produce emits f for a producer alone.
func (k *Kernel) Produce(f func()) {
	if k.producing {
		f()
	}
}
