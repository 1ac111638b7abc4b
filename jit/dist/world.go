// Package dist joins the processes that mpirun or srun has started, which are
// called ranks, and sums and gathers tensors over them: on the cards through NCCL, or else
// through MPI. Both are loaded at run time, and a single process needs neither.
//
// Every rank must make the same calls on its [World], in the same order. A rank
// that fails skips to [World.Close], and the call that the others are in, or make
// next, returns its error. So no rank waits for one that will not come.
package dist

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/jit/internal/cuda"
	"github.com/heddle-ml/heddle/jit/internal/mpi"
)

// A World is all the ranks, as one of them sees it. It is not safe for concurrent
// use. A nil *World is a process by itself.
type World struct {
	comm  *mpi.Comm // nil for a single rank
	hosts []string  // of each rank
	// ended is the error that all further calls return. All ranks learn it in one round.
	ended error

	cards   map[*jit.Device]*cuda.Communicator
	summary string    // the end of String: what sums for the device that was opened last
	staged  []float32 // the host buffer of a sum through MPI

	timeout  time.Duration // for which a rank waits for the others; 0 is for ever
	watchdog *time.Timer
	stalled  atomic.Bool // whether the watchdog has aborted NCCL
}

var joined atomic.Bool

// Join connects the ranks, and returns nil if no launcher has started the process
// or HEDDLE_MPI is "off". A process can join once.
func Join() (*World, error) {
	launch, ok := mpi.Launched()
	if !ok {
		return nil, nil
	}
	if joined.Swap(true) {
		return nil, errors.New("dist: the process has joined its ranks before")
	}
	host, err := os.Hostname()
	if err != nil {
		return nil, fmt.Errorf("dist: %w", err)
	}
	w := &World{cards: map[*jit.Device]*cuda.Communicator{}}
	w.timeout, err = timeoutFromEnv()
	if err != nil {
		return nil, err
	}
	if launch.Size != 1 {
		w.comm, err = launch.Init()
		if err != nil {
			return nil, fmt.Errorf("dist: %w", err)
		}
	}
	w.hosts, err = Gather(context.Background(), w, host)
	if err != nil {
		return nil, err
	}
	return w, nil
}

// Rank returns the number of this process, from 0 to Size-1.
func (w *World) Rank() int {
	if w == nil || w.comm == nil {
		return 0
	}
	return w.comm.Rank
}

// Size returns the number of ranks.
func (w *World) Size() int {
	if w == nil || w.comm == nil {
		return 1
	}
	return w.comm.Size
}

// String counts the ranks and their machines and, after [World.Open], says what
// sums for that device and why.
func (w *World) String() string {
	if w == nil {
		return "a single process"
	}
	machines := slices.Compact(slices.Sorted(slices.Values(w.hosts)))
	return count(w.Size(), "rank") + " on " + count(len(machines), "machine") + w.summary
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// usable returns an error if the world has ended or ctx is done.
func (w *World) usable(ctx context.Context) error {
	if w != nil && w.ended != nil {
		return w.ended
	}
	return ctx.Err()
}

// name returns the name of a rank in messages.
func (w *World) name(rank int) string {
	if rank >= len(w.hosts) {
		return fmt.Sprint("rank ", rank)
	}
	return fmt.Sprintf("rank %d on %s", rank, w.hosts[rank])
}
