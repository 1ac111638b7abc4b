package engine

import (
	"context"
	"slices"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/tensor"
)

// A storage is the cache on the device: an array of blocks for each state of a decoder.
type storage struct {
	states []*layers.State
	dtype  tensor.DType
	pools  []*pool
	poolOf map[*layers.State]int
	vars   map[*layers.State]*tensor.Var
}

// newStorage sorts states into pools, which are empty.
func newStorage(states []*layers.State, dtype tensor.DType, pageSize int) *storage {
	st := &storage{states: states, dtype: dtype, poolOf: map[*layers.State]int{}, vars: map[*layers.State]*tensor.Var{}}
	for _, perToken := range []bool{true, false} { // the scheduler wants a recurrent pool last
		for _, s := range states {
			if s.PerToken != perToken {
				continue
			}
			i := slices.IndexFunc(st.pools, func(p *pool) bool { return p.recurrent == !perToken && p.window == s.Window })
			if i < 0 {
				i, st.pools = len(st.pools), append(st.pools, &pool{recurrent: !perToken, window: s.Window, pageSize: pageSize})
				st.pools[i].reset(0)
			}
			st.poolOf[s] = i
			st.pools[i].bytes += bytesOf(st.zeros(s, 1))
		}
	}
	return st
}

// TextBytes returns the size of the states that a decoder keeps for a text of some length.
func TextBytes(d *layers.Decoder, dtype tensor.DType, length int) (bytes int) {
	for _, p := range newStorage(d.States, dtype, 1).pools {
		bytes += p.blocksFor(length) * p.bytes
	}
	return bytes
}

func (st *storage) zeros(s *layers.State, blocks int) *tensor.Tensor {
	if s.PerToken {
		return s.Zeros(st.dtype, blocks, st.pools[st.poolOf[s]].pageSize)
	}
	return s.Zeros(st.dtype, blocks)
}

// largest returns the bytes of the largest array.
func (st *storage) largest() (bytes int) {
	for _, v := range st.vars {
		bytes = max(bytes, bytesOf(v.Value()))
	}
	return bytes
}

func bytesOf(t *tensor.Tensor) int { return t.Size() * t.DType().Bytes() }

// replace gives each state a new array of zeros, which takes memory once a run needs it.
func (st *storage) replace(sizes []int) {
	st.free()
	for _, s := range st.states {
		st.vars[s] = tensor.NewVar("cache", st.zeros(s, sizes[st.poolOf[s]]))
	}
}

// grow moves the states into larger arrays. It copies one at a time, so the old cache and
// the new are never both held in full. After an error, only replace makes st usable again.
func (st *storage) grow(ctx context.Context, dev *jit.Device, sizes []int) error {
	for _, s := range st.states {
		old := st.vars[s]
		more := sizes[st.poolOf[s]] - old.Value().Dim(0)
		if more == 0 {
			continue
		}
		st.vars[s] = tensor.NewVar("cache", old.Value().Pad(0, 0, more))
		err := dev.Run(ctx, st.vars[s].Value())
		old.Free()
		if err != nil {
			return err
		}
	}
	return nil
}

// clear gives the memory back. The Vars stay, and so do the programs that name them.
func (st *storage) clear() {
	for s, v := range st.vars {
		v.Reset(st.zeros(s, v.Value().Dim(0)))
	}
}

func (st *storage) free() {
	for _, v := range st.vars {
		v.Free()
	}
}
