package cuda

import (
	"cmp"
	"unsafe"
)

func (n *nvidia) allocHost(size int) (hostMemory, error) {
	var p *byte
	err := n.call("pinning memory", func() result { return n.cu.MemHostAlloc(&p, uintptr(size), 0) })
	return hostMemory{span{address(uintptr(unsafe.Pointer(p))), size}, func() error {
		return cmp.Or(n.sync(), n.call("freeing pinned memory", func() result { return n.cu.MemFreeHost(p) }))
	}}, err
}

func (n *nvidia) copyAside(dst, src address, size int) error {
	return n.call("copying between the card and the host", func() result {
		if n.aside == 0 {
			if r := n.cu.EventCreate(&n.turn, eventDisableTiming); r != success {
				return r
			}
			turn := n.turn
			n.own(func() result { return n.cu.EventDestroy(turn) })
			if r := n.cu.StreamCreate(&n.aside, streamNonBlocking); r != success {
				return r
			}
			n.own(func() result { return n.cu.StreamDestroy(n.aside) })
		}
		if r := n.order(n.stream, n.aside); r != success {
			return r
		}
		return n.cu.MemcpyAsync(dst, src, uintptr(size), n.aside)
	})
}

func (n *nvidia) join() error {
	if n.aside == 0 {
		return nil
	}
	return n.call("waiting for a copy", func() result { return n.order(n.aside, n.stream) })
}

// order makes what is queued on then from now on wait for what is on first.
func (n *nvidia) order(first, then handle) result {
	if r := n.cu.EventRecord(n.turn, first); r != success {
		return r
	}
	return n.cu.StreamWaitEvent(then, n.turn, 0)
}
