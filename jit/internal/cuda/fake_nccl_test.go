package cuda

import (
	"encoding/binary"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

// NCCL returns a library whose sums wait in f's stream like any other work. Every
// other rank is taken to hold what this one does.
func (f *Fake) NCCL() *NCCL {
	var ranks float32
	call := func(work func()) ncclResult {
		f.mu.Lock()
		defer f.mu.Unlock()
		assert.Positive(f.t, f.current, "NCCL without a context")
		work()
		return 0
	}
	nothing := func() ncclResult { return call(func() {}) }
	destroy := func(comm handle) ncclResult { return call(func() { f.destroy(comm) }) }
	return &NCCL{
		commInitRank: func(comm *handle, n int32, _ NCCLID, _ int32) ncclResult {
			return call(func() { ranks, _ = float32(n), f.make(comm, "communicator") })
		},
		commDestroy: destroy, commAbort: destroy,
		groupStart: nothing, groupEnd: nothing,
		allGather: func(src, dst address, count uintptr, _ int32, _, stream handle) ncclResult {
			return call(func() {
				for rank := range address(ranks) {
					f.transfer(dst+rank*address(count), src, count, stream)
				}
			})
		},
		allReduce: func(src, dst address, count uintptr, _, _ int32, _, stream handle) ncclResult {
			return call(func() {
				assert.Equal(f.t, "main", f.objects[stream])
				f.enqueue(func() error {
					data := make([]byte, 4*count)
					if err := f.machine.Read(src, data); err != nil {
						return err
					}
					for x := data; len(x) > 0; x = x[4:] {
						binary.LittleEndian.PutUint32(x, math.Float32bits(ranks*math.Float32frombits(binary.LittleEndian.Uint32(x))))
					}
					return f.machine.Write(dst, data)
				})
			})
		},
	}
}

func TestNCCLVersion(t *testing.T) {
	for code, want := range map[int32]string{2708: "2.7.8", 20906: "2.9.6", 22809: "2.28.9"} {
		assert.Equal(t, want, ncclVersion(code))
	}
}
