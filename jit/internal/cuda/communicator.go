package cuda

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// A Communicator runs collectives over the cards of several processes.
//
// Its sums are queued on the device's own stream, between runs and so outside any CUDA graph.
// They follow the kernels that were queued before, and the host does not wait. The collectives of
// a program have a side stream, and end within their run.
type Communicator struct {
	nccl   *NCCL
	comm   handle
	device *device
	stream handle
	// card has no streams. It keeps the context alive so that the device can be closed before
	// the communicator, whose closing waits for the other ranks.
	card *nvidia

	last  handle     // an event after the newest collective
	mu    sync.Mutex // guards ending, which a watchdog may do too
	ended atomic.Bool
}

// Connect joins d, a card that is not yet in use, to those of the other ranks, and
// checks a trial sum. NCCL connects and takes its memory only at the first sum, so
// this also makes it do so before anyone plans with the free memory.
//
// After each step, agree gets this rank's error or nil, and must return an error on
// every rank if any had one. So no rank waits for a sum that another could not start,
// as happens when NCCL has no code for one of the cards.
func (n *NCCL) Connect(d backend.Device, id NCCLID, rank, ranks int, agree func(error) error) (*Communicator, error) {
	own, ok := cardOf(d)
	if !ok {
		return nil, errors.New("NCCL needs a card")
	}
	c := &Communicator{nccl: n, device: d.(*device), stream: own.stream, card: &nvidia{cu: own.cu, device: own.device}}
	if err := own.cu.check("opening the card", own.cu.PrimaryCtxRetain(&c.card.context, own.device)); err != nil {
		return nil, err
	}
	last, err := c.card.newEvent(false)
	if err != nil {
		return nil, errors.Join(err, c.card.close())
	}
	c.last = last.(*nvidiaEvent).event
	trial, err := own.alloc(2 * trialBytes)
	if err != nil {
		return nil, errors.Join(err, c.card.close())
	}
	err = agree(c.call("connecting the cards", func() ncclResult { return n.commInitRank(&c.comm, int32(ranks), id, int32(rank)) }))
	if err == nil {
		err = agree(c.startTrial(own, trial))
	}
	if err == nil {
		err = agree(c.checkTrial(trial, ranks))
	}
	if err != nil {
		_ = c.Abort() // before free, which waits for the stream; err says more
		return nil, cmp.Or(own.free(trial), err)
	}
	c.device.communicator = c
	return c, own.free(trial)
}

// call runs f on one thread with the card's context current. NCCL finds its
// device by that context, and keeps an open group in the thread's own memory.
func (c *Communicator) call(doing string, f func() ncclResult) error {
	var failed error
	err := c.card.call(doing, func() result {
		failed = c.nccl.check(doing, f())
		return success
	})
	return cmp.Or(failed, err)
}

const (
	trialBytes = 8 << 20 // enough for every channel
	trialFill  = 0x40
)

// startTrial queues a sum of the first trialBytes at p into the next trialBytes.
func (c *Communicator) startTrial(own *nvidia, p address) error {
	if err := cmp.Or(own.fill(p, trialFill, trialBytes), own.fill(p+trialBytes, 0, trialBytes)); err != nil {
		return err
	}
	return c.call("trying a sum", func() ncclResult {
		return c.nccl.allReduce(p, p+trialBytes, trialBytes/4, ncclFloat32, ncclSum, c.comm, c.stream)
	})
}

// checkTrial waits for the trial sum, and checks its last element.
func (c *Communicator) checkTrial(p address, ranks int) error {
	var last [4]byte
	if err := c.device.staging.download(last[:], p+2*trialBytes-4); err != nil {
		return err
	}
	got, term := math.Float32frombits(binary.LittleEndian.Uint32(last[:])), math.Float32frombits(trialFill*0x01010101)
	if math.Round(float64(got/term)) != float64(ranks) {
		return fmt.Errorf("NCCL summed %d copies of %v to %v", ranks, term, got)
	}
	return nil
}

// Sum queues an all-reduce of blocks of fp32 values, in place. The caller must hold the
// device's lock.
func (c *Communicator) Sum(blocks []backend.Block) (backend.Await, error) {
	err := c.queueOn(c.stream, "summing", func() ncclResult {
		r := c.nccl.groupStart() // a group shares its launches
		if r != 0 {
			return r
		}
		for _, b := range blocks {
			if r == 0 && b.Size > 0 {
				r = c.nccl.allReduce(b.Addr, b.Addr, uintptr(b.Size/4), ncclFloat32, ncclSum, c.comm, c.stream)
			}
		}
		return cmp.Or(r, c.nccl.groupEnd())
	})
	if err != nil {
		return nil, err
	}
	slot, err := c.device.staging.take()
	if err != nil {
		return nil, err
	}
	return slot.finish(backend.Done(nil))
}

// queue starts a program's collective on its side stream, which must exist.
func (c *Communicator) queue(what backend.Collective, dst, src address) error {
	stream := c.device.driver.(*nvidia).sides[collectiveStream]
	if what.Route == plan.AllGather {
		return c.queueOn(stream, "gathering", func() ncclResult {
			return c.nccl.allGather(src, dst, uintptr(what.SrcBytes), ncclUint8, c.comm, stream)
		})
	}
	return c.queueOn(stream, "summing", func() ncclResult {
		return c.nccl.reduceScatter(src, dst, uintptr(what.DstBytes/4), ncclFloat32, ncclSum, c.comm, stream)
	})
}

// queueOn is call for a collective that f queues on a stream.
func (c *Communicator) queueOn(stream handle, doing string, f func() ncclResult) error {
	if c.ended.Load() {
		return errors.New("NCCL has been stopped, since a rank has failed or has not answered")
	}
	if err := c.call(doing, f); err != nil {
		return err
	}
	return c.card.call(doing, func() result { return c.card.cu.EventRecord(c.last, stream) })
}

// Busy reports whether a collective is still queued. Any goroutine may call it.
func (c *Communicator) Busy() (busy bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended.Load() {
		_ = c.card.call("asking about a collective", func() result { // whoever waits for the card gets its error
			busy = c.card.cu.EventQuery(c.last) == errNotReady
			return success
		})
	}
	return busy
}

// Close lets the queued sums finish, and waits for the machine's other ranks.
func (c *Communicator) Close() error { return c.end(c.nccl.commDestroy) }

// Abort is Close for sums that some rank may never join. It stops them, and
// leaves their results undefined. Any goroutine may call it.
func (c *Communicator) Abort() error { return c.end(c.nccl.commAbort) }

func (c *Communicator) end(how func(handle) ncclResult) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended.Swap(true) {
		return nil
	}
	if c.comm == 0 { // it never connected
		return c.card.close()
	}
	return cmp.Or(c.call("disconnecting the cards", func() ncclResult { return how(c.comm) }), c.card.close())
}
