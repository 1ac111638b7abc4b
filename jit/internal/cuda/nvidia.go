package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"unsafe"

	"github.com/heddle-ml/heddle/internal/bytesize"
	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/jit/internal/tile"
)

// nvidia is the driver of a real card. It works in the card's primary context, which it shares
// with the process's other users of CUDA, or in a context that the caller owns.
type nvidia struct {
	watermark watermark

	cu             *api
	device         int32
	context        handle
	borrowed       bool
	stream, reader handle
	sides          [streams]handle // 0 until their first use

	compilerLoaded sync.Once // see initCompiler

	mu    sync.Mutex
	owned []func() result // releases what lasts until close
}

func openNVIDIA(cu *api, device int32, context handle) (*nvidia, error) {
	n := &nvidia{cu: cu, device: device, context: context, borrowed: context != 0}
	if !n.borrowed {
		if err := cu.check("opening the card", cu.PrimaryCtxRetain(&n.context, device)); err != nil {
			return nil, err
		}
	}
	for _, stream := range []*handle{&n.stream, &n.reader} {
		if err := n.call("opening the card", func() result { return cu.StreamCreate(stream, streamNonBlocking) }); err != nil {
			return nil, errors.Join(err, n.close())
		}
		n.own(func() result { return cu.StreamDestroy(*stream) })
	}
	return n, nil
}

// call runs f with the context current. The current context belongs to the OS thread, so call
// restores it afterwards.
func (n *nvidia) call(doing string, f func() result) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r := n.cu.CtxPushCurrent(n.context)
	if r == success {
		r = cmp.Or(f(), n.cu.CtxPopCurrent(new(handle)))
	}
	return n.cu.check(doing, r)
}

// callOn is call for work on a stream. It makes a side stream at its first use.
func (n *nvidia) callOn(s stream, doing string, f func(handle) result) error {
	return n.call(doing, func() result {
		if s == mainStream {
			return f(n.stream)
		}
		side := &n.sides[s]
		if *side == 0 {
			if r := n.cu.StreamCreate(side, streamNonBlocking); r != success {
				return r
			}
			n.own(func() result { return n.cu.StreamDestroy(*side) })
		}
		return f(*side)
	})
}

func (n *nvidia) own(release func() result) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.owned = append(n.owned, release)
}

func (n *nvidia) close() error {
	var err error // the first, since after a kernel's fault every call fails alike
	if n.stream != 0 {
		err = n.sync()
	}
	for _, release := range slices.Backward(n.owned) {
		err = cmp.Or(err, n.call("closing the card", release))
	}
	if !n.borrowed {
		err = cmp.Or(err, n.cu.check("closing the card", n.cu.PrimaryCtxRelease(n.device)))
	}
	return err
}

func (n *nvidia) sync() error {
	return n.call("waiting for the card", func() result { return n.cu.StreamSynchronize(n.stream) })
}

func (n *nvidia) flush() error {
	return n.call("submitting work", func() result {
		if r := n.cu.StreamQuery(n.stream); r != errNotReady {
			return r
		}
		return success
	})
}

func (n *nvidia) memory() (free, total, taken int, err error) {
	var f, t uintptr
	err = n.call("asking for the free memory", func() result { return n.cu.MemGetInfo(&f, &t) })
	if err != nil {
		return 0, 0, 0, err
	}
	return int(f), int(t), n.watermark.note(int(f)), nil
}

func (n *nvidia) alloc(size int) (p address, err error) {
	err = n.call("allocating "+bytesize.Format(size), func() result { return n.cu.MemAlloc(&p, uintptr(size)) })
	if errors.Is(err, backend.ErrOutOfMemory) {
		if free, total, _, unknown := n.memory(); unknown == nil {
			err = fmt.Errorf("%w, with %s of %s free", err, bytesize.Format(free), bytesize.Format(total))
		}
	}
	return p, err
}

func (n *nvidia) free(p address) error {
	waited := n.sync()
	_, _, _, _ = n.memory() // for the watermark, since usage peaks just before a free
	return cmp.Or(waited, n.call("freeing memory", func() result { return n.cu.MemFree(p) }))
}

func (n *nvidia) read(dst []byte, src address) error {
	return n.call("copying from the card", func() result {
		if r := n.cu.MemcpyDtoHAsync(&dst[0], src, uintptr(len(dst)), n.reader); r != success {
			return r
		}
		return n.cu.StreamSynchronize(n.reader)
	})
}

func (n *nvidia) upload(s stream, dst address, src []byte) error {
	return n.callOn(s, "copying to the card", func(h handle) result { return n.cu.MemcpyHtoDAsync(dst, &src[0], uintptr(len(src)), h) })
}

func (n *nvidia) download(dst []byte, src address) error {
	return n.call("copying from the card", func() result { return n.cu.MemcpyDtoHAsync(&dst[0], src, uintptr(len(dst)), n.stream) })
}

func (n *nvidia) copy(dst, src address, size int) error {
	return n.call("copying on the card", func() result { return n.cu.MemcpyDtoDAsync(dst, src, uintptr(size), n.stream) })
}

func (n *nvidia) transfer(s stream, dst, src address, size int) error {
	return n.callOn(s, "copying between the card and the host", func(h handle) result { return n.cu.MemcpyAsync(dst, src, uintptr(size), h) })
}

func (n *nvidia) fill(dst address, value byte, size int) error {
	return n.call("filling memory", func() result { return n.cu.MemsetD8Async(dst, value, uintptr(size), n.stream) })
}

func (n *nvidia) allowShared(f function, size int) error {
	return n.call("asking for "+bytesize.Format(size)+" of shared memory", func() result {
		return n.cu.FuncSetAttribute(f, funcMaxDynamicShared, int32(size))
	})
}

func (n *nvidia) encodeMap(dst []byte, base address, m *tile.TensorMap) error {
	const maxRank = 5
	dtype, knownType := mapTypes[m.ElemBytes]
	swizzle, knownSwizzle := mapSwizzles[m.Swizzle]
	if n.cu.TensorMapEncodeTiled == nil || !knownType || !knownSwizzle || len(m.Dims) > maxRank {
		return fmt.Errorf("the driver cannot encode the tensor map %+v", *m)
	}
	var dims, strides [maxRank]uint64
	var box, steps [maxRank]uint32
	for i := range m.Dims {
		dims[i], box[i], steps[i] = uint64(m.Dims[i]), uint32(m.Box[i]), 1
	}
	for i, stride := range m.Strides {
		strides[i] = uint64(stride)
	}
	err := n.call("encoding a tensor map", func() result {
		const noInterleave, fillZeros = 0, 0
		return n.cu.TensorMapEncodeTiled(&dst[0], dtype, uint32(len(m.Dims)), base,
			&dims[0], &strides[0], &box[0], &steps[0], noInterleave, swizzle, promoteL2By256, fillZeros)
	})
	if err != nil {
		return fmt.Errorf("%w: %+v", err, *m)
	}
	return nil
}

func (l *launch) nodeParams() *nodeParams {
	return &nodeParams{
		function: l.function,
		grid:     [3]uint32{uint32(l.Grid[0]), uint32(l.Grid[1]), uint32(l.Grid[2])},
		block:    [3]uint32{uint32(l.Threads), 1, 1},
		shared:   uint32(l.Shared),
		params:   unsafe.SliceData(l.pointers),
	}
}

func (n *nvidia) launch(l *launch) error {
	p := l.nodeParams()
	return n.call("launching the kernel", func() result {
		return n.cu.LaunchKernel(p.function, p.grid[0], p.grid[1], p.grid[2], p.block[0], p.block[1], p.block[2],
			p.shared, n.stream, p.params, nil)
	})
}
