// Package mpi binds the few calls of MPI that ranks need, from whichever library
// belongs to their launcher.
//
// No call returns an MPI error. MPI's default handler stays in place, which prints the error
// and ends every rank. Nothing better can be done once a connection is lost.
package mpi

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"
)

// A Comm is all the ranks of a launch. Each of them must make the same calls on
// it, in the same order.
type Comm struct {
	Rank, Size int
	Name       string // of the implementation

	*library
	calls chan func()
}

// pinned holds the buffers of a request in progress. It is global because a request that timed
// out stays pinned for ever, and a Pinner that is collected before Unpin panics.
var pinned runtime.Pinner

// Init loads MPI and connects the ranks. A process can do so once.
func (l Launch) Init() (*Comm, error) {
	c := &Comm{calls: make(chan func())}
	go func() {
		// Every call comes from one thread, as MPI_THREAD_FUNNELED requires. The thread never
		// ends, since that would run the destructors of an unloaded library.
		runtime.LockOSThread()
		for call := range c.calls {
			call()
		}
	}()
	var err error
	c.do(func() {
		defer keepSignals()()
		c.library, err = l.load()
		if err == nil {
			var rank, size int32
			c.initThread(0, 0, threadFunneled, new(int32))
			c.commRank(c.world, &rank)
			c.commSize(c.world, &size)
			c.Rank, c.Size, c.Name = int(rank), int(size), c.name
		}
	})
	if err != nil {
		return nil, err
	}
	if l.Size > 0 && c.Size != l.Size {
		c.Finalize()
		return nil, fmt.Errorf("the launcher started %d ranks, but %s sees %d; set %s to the library that belongs to the launcher, or give srun --mpi=pmix (Open MPI) or --mpi=pmi2 (MPICH)",
			l.Size, c.path, c.Size, libraryVariable)
	}
	return c, nil
}

func (c *Comm) do(f func()) { c.within(0, f) }

// within calls f on MPI's thread, and reports whether it has ended within timeout, which 0 makes
// unlimited. If not, the Comm must not be used again, and f may still write its buffers.
func (c *Comm) within(timeout time.Duration, f func()) bool {
	done := make(chan struct{})
	c.calls <- func() {
		f()
		close(done)
	}
	var expired <-chan time.Time
	if timeout > 0 {
		expired = time.After(timeout)
	}
	select {
	case <-done:
		return true
	case <-expired:
		return false
	}
}

// pollInterval is how long a rank polls without a pause, and then how long it sleeps between
// polls. MPI's own waits spin, on a core that the awaited rank may need.
const pollInterval = time.Millisecond

// AllGather returns every rank's bytes, which must be equally many, in the order of the ranks.
// It waits for at most timeout, unless that is 0. After a timeout, the Comm must not be used
// again.
func (c *Comm) AllGather(mine []byte, timeout time.Duration) (all []byte, answered bool) {
	mine, all = slices.Clone(mine), make([]byte, c.Size*len(mine))
	c.do(func() {
		pinned.Pin(&mine[0])
		pinned.Pin(&all[0])
		var request handle
		c.iallgather(&mine[0], int32(len(mine)), c.byte, &all[0], int32(len(mine)), c.byte, c.world, &request)
		for began := time.Now(); ; {
			var done int32
			c.test(&request, &done, c.statusIgnore)
			switch {
			case done != 0:
				pinned.Unpin()
				answered = true
				return
			case timeout > 0 && time.Since(began) > timeout:
				return
			case time.Since(began) > pollInterval:
				time.Sleep(pollInterval)
			}
		}
	})
	return all, answered
}

// pieceBytes keeps counts within a C int, and MPI's own buffers small.
const pieceBytes = 16 << 20

// The calls that follow are for ranks that are known to have arrived. Each reports whether it
// has ended within its timeout, as AllGather does.

// Broadcast overwrites data with root's.
func (c *Comm) Broadcast(data []byte, root int, timeout time.Duration) bool {
	return c.within(timeout, func() { c.broadcast(data, root) })
}

func (c *Comm) broadcast(data []byte, root int) {
	for piece := range slices.Chunk(data, pieceBytes) {
		c.bcast(&piece[0], int32(len(piece)), c.byte, int32(root), c.world)
	}
}

// Sum overwrites values with their sums over the ranks.
func (c *Comm) Sum(values []float32, timeout time.Duration) bool {
	return c.within(timeout, func() {
		for piece := range slices.Chunk(values, pieceBytes/4) {
			c.allreduce(c.inPlace, &piece[0], int32(len(piece)), c.float, c.sum, c.world)
		}
	})
}

// GatherParts fills all with every rank's part, in the order of the ranks.
func (c *Comm) GatherParts(all, mine []byte, timeout time.Duration) bool {
	return c.within(timeout, func() {
		if len(all) <= math.MaxInt32 {
			c.allgather(&mine[0], int32(len(mine)), c.byte, &all[0], int32(len(mine)), c.byte, c.world)
			return
		}
		copy(all[c.Rank*len(mine):], mine)
		for rank := range c.Size {
			c.broadcast(all[rank*len(mine):][:len(mine)], rank)
		}
	})
}

// SumParts fills mine with this rank's part of the sum of every rank's terms. It reduces piece by
// piece, since MPI_Reduce_scatter_block may allocate a copy of all the terms.
func (c *Comm) SumParts(mine, terms []float32, timeout time.Duration) bool {
	return c.within(timeout, func() {
		for rank := range c.Size {
			part := terms[rank*len(mine):][:len(mine)]
			for at := 0; at < len(part); at += pieceBytes / 4 {
				c.reduce(&part[at], &mine[at], int32(min(len(part)-at, pieceBytes/4)), c.float, c.sum, int32(rank), c.world)
			}
		}
	})
}

// Finalize disconnects the ranks. If one exits without it, the launcher kills the others.
func (c *Comm) Finalize() {
	c.do(func() {
		defer keepSignals()()
		c.finalize()
		c.unload()
	})
}
