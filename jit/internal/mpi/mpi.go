// Package mpi binds the few calls of MPI that ranks need, from whichever library
// belongs to their launcher.
//
// No call returns an MPI error. MPI's default handler stays in place, which prints the error
// and ends every rank. Nothing better can be done once a connection is lost.
package mpi

import (
	"fmt"
	"runtime"
	"time"
)

// A Comm is all the ranks of a launch. Each of them must make the same calls on
// it, in the same order.
type Comm struct {
	Rank, Size int
	Name       string // of the implementation

	*library
	calls     chan func()
	finalized bool
}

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

// do calls f on MPI's thread, and waits for it.
func (c *Comm) do(f func()) {
	done := make(chan struct{})
	c.calls <- func() {
		f()
		close(done)
	}
	<-done
}

// Finalize disconnects the ranks.
func (c *Comm) Finalize() {
	c.do(func() {
		defer keepSignals()()
		c.finalize()
		c.unload()
	})
	c.finalized = true
}

// Abort has the launcher end all ranks, and after Finalize does nothing. To exit without either is
// not enough: MPICH's launcher spares the others if it reaps a rank before it sees its socket close.
func (c *Comm) Abort(status int) {
	if !c.finalized {
		time.Sleep(time.Second) // on an abort, that launcher drops the output that it has not yet read
		c.do(func() { c.abort(c.world, int32(status)) })
	}
}
