// Package mpi binds the few calls of MPI that ranks need, from whichever library
// belongs to their launcher.
//
// No call returns an error of MPI's. Its default handler, which stays in place,
// prints one and ends every rank: all that can be done once a connection is lost.
package mpi

import (
	"fmt"
	"runtime"
	"slices"
	"time"
	"unsafe"
)

// A Comm is all the ranks of a launch. Each of them must make the same calls on
// it, in the same order.
type Comm struct {
	Rank, Size int
	Name       string // of the implementation

	*library
	calls chan func()
}

// pinned holds the buffers of a request that is under way. One that was given up
// stays so for good, and a Pinner that is collected before Unpin panics.
var pinned runtime.Pinner

// Init loads MPI and connects the ranks. A process can do so once.
func (l Launch) Init() (*Comm, error) {
	c := &Comm{calls: make(chan func())}
	go func() {
		// Every call comes from one thread, as MPI_THREAD_FUNNELED says. It never ends,
		// since that would run destructors of a library that is gone.
		runtime.LockOSThread()
		for call := range c.calls {
			call()
		}
	}()
	var err error
	c.do(func() {
		defer keepSignals()()
		if c.library, err = l.load(); err == nil {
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

func (c *Comm) do(f func()) {
	done := make(chan struct{})
	c.calls <- func() {
		f()
		close(done)
	}
	<-done
}

// nap is how long a rank that has waited for as long sleeps between polls. MPI's
// own waits spin, on a core that the rank they wait for may need.
const nap = time.Millisecond

// AllGather returns every rank's bytes, which are equally many, in the order of
// the ranks. It waits for no longer than patience, unless that is 0. A Comm whose
// ranks have not answered takes no further call.
func (c *Comm) AllGather(mine []byte, patience time.Duration) (all []byte, answered bool) {
	mine, all = slices.Clone(mine), make([]byte, c.Size*len(mine))
	c.do(func() {
		pinned.Pin(&mine[0])
		pinned.Pin(&all[0])
		var request handle
		c.iallgather(&mine[0], int32(len(mine)), c.byte, &all[0], int32(len(mine)), c.byte, c.world, &request)
		for began := time.Now(); ; {
			var done int32
			switch c.test(&request, &done, c.statusIgnore); {
			case done != 0:
				pinned.Unpin()
				answered = true
				return
			case patience > 0 && time.Since(began) > patience:
				return
			case time.Since(began) > nap:
				time.Sleep(nap)
			}
		}
	})
	return all, answered
}

// pieceBytes keeps counts within a C int, and MPI's own buffers small.
const pieceBytes = 16 << 20

// Broadcast overwrites data with root's.
func (c *Comm) Broadcast(data []byte, root int) {
	c.do(func() {
		for piece := range slices.Chunk(data, pieceBytes) {
			c.bcast(&piece[0], int32(len(piece)), c.byte, int32(root), c.world)
		}
	})
}

// Sum overwrites values with their sums over the ranks.
func (c *Comm) Sum(values []float32) {
	c.do(func() {
		for piece := range slices.Chunk(values, pieceBytes/int(unsafe.Sizeof(values[0]))) {
			c.allreduce(c.inPlace, &piece[0], int32(len(piece)), c.float, c.sum, c.world)
		}
	})
}

// Finalize disconnects the ranks. A launcher ends them all if one exits before.
func (c *Comm) Finalize() {
	c.do(func() {
		defer keepSignals()()
		c.finalize()
		c.unload()
	})
}
