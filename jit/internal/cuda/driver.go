// Package cuda runs plans on an NVIDIA card, or on a simulated one.
//
// All kernels go through one stream, so memory can be reused as soon as the last work that
// needs it is queued. Only reads by the host, and transfers that end within their run, use
// other streams.
//
// The tests need no card. They run against a fake driver on the simulator and, if there is a C
// compiler, against stub libraries that imitate the drivers of CUDA 10.2, 11.4 and 12.9. If
// HEDDLE_CUDA_H is the path of CUDA 12.9's cuda.h, as in ".ci/run gorgoniacu", the newest stub
// is compiled against NVIDIA's declarations and constants.
package cuda

import (
	"time"
	"unsafe"

	"github.com/heddle-ml/heddle/jit/internal/tile"
)

// A driver is a card with a main stream of work. It is safe for concurrent use.
type driver interface {
	// memory also returns the largest drop in free memory since the card was opened.
	memory() (free, total, taken int, err error)
	alloc(n int) (address, error)
	// free waits for queued work first.
	free(address) error
	// pin returns host memory, for upload and download, that lasts until close.
	pin(n int) []byte
	// allocHost returns host memory that kernels can reach.
	allocHost(n int) (hostMemory, error)
	// read copies immediately, without waiting for queued work.
	read(dst []byte, src address) error

	// These queue work, on the main stream unless they take another.
	upload(s stream, dst address, src []byte) error
	download(dst []byte, src address) error
	copy(dst, src address, n int) error
	fill(dst address, value byte, n int) error
	launch(*launch) error
	// transfer copies between any two of the card's and the host's memory.
	transfer(s stream, dst, src address, n int) error
	// flush submits the queued work to the card as a batch of its own.
	flush() error

	// newEvent returns an event that lasts until close.
	newEvent(timed bool) (event, error)
	newGraph([]*launch) (graph, error)

	// compile returns the image of a module for load.
	compile(ptx string) ([]byte, error)
	// load returns a kernel that lasts until close.
	load(image []byte, entry string) (function, error)
	// allowShared lets a kernel be launched with that much shared memory.
	allowShared(f function, bytes int) error
	// encodeMap fills dst, which is aligned to tensorMapAlignment.
	encodeMap(dst []byte, base address, m *tile.TensorMap) error

	close() error
}

type (
	address  = uint64
	function uintptr
)

const (
	tensorMapBytes     = 128
	tensorMapAlignment = 64
)

// A stream is a queue of work. Only events order the work of different streams.
type stream uint8

// Each kind of transfer has a stream of its own, so that none waits behind another.
const (
	mainStream stream = iota
	inboundStream
	outboundStream
	stagedStream // for copies from memory that is not pinned
	collectiveStream
	streams
)

// An event marks a position in a stream.
type event interface {
	record(stream) error
	// precede makes the work that is later queued on a stream wait for the event.
	precede(stream) error
	wait() error
	since(earlier event) (time.Duration, error)
}

// A graph is a CUDA graph, which replays a sequence of launches at the cost of one.
type graph interface {
	// update makes later replays use the current parameters of launch number i.
	update(i int) error
	replay() error
	// destroy lets queued replays finish.
	destroy() error
}

// A launch is a kernel with its arguments.
type launch struct {
	*tile.Launch
	function function
	params   [][]byte
	pointers []*byte // to each of params
}

func newLaunch(l *tile.Launch, f function) *launch {
	offsets, sizes, end := make([]int, len(l.Args)), make([]int, len(l.Args)), 0
	for i, a := range l.Args {
		size, alignment := 8, 8
		switch a.Kind {
		case tile.ArgInt:
			size = 4
		case tile.ArgTensorMap:
			size, alignment = tensorMapBytes, tensorMapAlignment
		default:
		}
		offsets[i], sizes[i] = (end+alignment-1)&-alignment, size
		end = offsets[i] + size
	}
	memory := make([]byte, end+tensorMapAlignment)
	memory = memory[-uintptr(unsafe.Pointer(&memory[0]))%tensorMapAlignment:]
	out := &launch{Launch: l, function: f}
	for i, at := range offsets {
		out.params, out.pointers = append(out.params, memory[at:][:sizes[i]]), append(out.pointers, &memory[at])
	}
	return out
}
