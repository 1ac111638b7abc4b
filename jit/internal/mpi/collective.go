package mpi

import (
	"math"
	"runtime"
	"slices"
	"time"
)

// Each collective reports whether the other ranks have answered. It waits for each of its
// messages for at most timeout, unless that is 0. After a timeout, the Comm must not be used
// again.

// pieceBytes keeps counts within a C int, and MPI's own buffers small.
const pieceBytes = 16 << 20

// AllGather returns every rank's bytes, which must be equally many, in the order of the ranks.
func (c *Comm) AllGather(mine []byte, timeout time.Duration) (all []byte, answered bool) {
	all = make([]byte, c.Size*len(mine))
	return all, c.GatherParts(all, mine, timeout)
}

// GatherParts fills all with every rank's part, in the order of the ranks.
func (c *Comm) GatherParts(all, mine []byte, timeout time.Duration) bool {
	if len(all) <= math.MaxInt32 {
		return c.complete(timeout, func(request *handle) {
			c.iallgather(pin(mine), int32(len(mine)), c.byte, pin(all), int32(len(mine)), c.byte, c.world, request)
		})
	}
	copy(all[c.Rank*len(mine):], mine)
	for rank := range c.Size {
		if !c.Broadcast(all[rank*len(mine):][:len(mine)], rank, timeout) {
			return false
		}
	}
	return true
}

// Broadcast overwrites data with root's.
func (c *Comm) Broadcast(data []byte, root int, timeout time.Duration) bool {
	for piece := range slices.Chunk(data, pieceBytes) {
		start := func(request *handle) {
			c.ibcast(pin(piece), int32(len(piece)), c.byte, int32(root), c.world, request)
		}
		if !c.complete(timeout, start) {
			return false
		}
	}
	return true
}

// Sum overwrites values with their sums over the ranks.
func (c *Comm) Sum(values []float32, timeout time.Duration) bool {
	for piece := range slices.Chunk(values, pieceBytes/4) {
		start := func(request *handle) {
			c.iallreduce(c.inPlace, pin(piece), int32(len(piece)), c.float, c.sum, c.world, request)
		}
		if !c.complete(timeout, start) {
			return false
		}
	}
	return true
}

// SumParts fills mine with this rank's part of the sum of every rank's terms. It all-reduces them
// piece by piece, which sends twice the bytes that it must. But MPI_Ireduce_scatter_block may allocate
// a copy of all the terms, and Open MPI's MPI_Ireduce sends segments of 8 KiB, each of which waits for a poll.
func (c *Comm) SumParts(mine, terms []float32, timeout time.Duration) bool {
	sums := make([]float32, min(len(terms), pieceBytes/4))
	first := c.Rank * len(mine)
	for at := 0; at < len(terms); at += len(sums) {
		piece := sums[:copy(sums, terms[at:])]
		if !c.Sum(piece, timeout) {
			return false
		}
		if start, end := max(at, first), min(at+len(piece), first+len(mine)); start < end {
			copy(mine[start-first:], piece[start-at:end-at])
		}
	}
	return true
}

// pinned holds the buffers of a request in progress. It is global because a request that timed
// out stays pinned for ever, and a Pinner that is collected before Unpin panics.
var pinned runtime.Pinner

// pin returns the address of a buffer, which MPI may use until the request is complete.
func pin[T any](buffer []T) *T {
	pinned.Pin(&buffer[0])
	return &buffer[0]
}

// MPI's blocking calls spin, on a core that the awaited rank may need. Where ranks outnumber
// cores, each exchange within a collective would then cost a time slice of the scheduler. So a
// rank polls, and sleeps between bursts of polls. MPI moves data only while it is polled, so the
// sleep is a small part of the time that the request has taken so far.
const (
	pollsPerBurst = 100
	sleepDivisor  = 1000
	longestSleep  = 2 * time.Millisecond
)

// complete starts a request, and reports whether it has ended within timeout.
func (c *Comm) complete(timeout time.Duration, start func(request *handle)) bool {
	var done int32
	c.do(func() {
		var request handle
		start(&request)
		for began := time.Now(); ; {
			for range pollsPerBurst {
				c.test(&request, &done, c.statusIgnore)
				if done != 0 {
					pinned.Unpin()
					return
				}
			}
			waited := time.Since(began)
			if timeout > 0 && waited > timeout {
				return
			}
			sleep(min(waited/sleepDivisor, longestSleep))
		}
	})
	return done != 0
}
