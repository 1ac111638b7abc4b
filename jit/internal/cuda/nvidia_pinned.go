package cuda

import (
	"cmp"
	"errors"
	"unsafe"
)

// allocHost registers large blocks that it has mapped itself. On an H200's host that pinned
// 23 GB a second, where the driver's own allocation pinned 3.
func (n *nvidia) allocHost(size int) (hostMemory, error) {
	const large = 1 << 20
	var sameAddress int32
	if size < large || n.cu.DeviceGetAttribute(&sameAddress, attrHostPointers, n.device) != success || sameAddress == 0 {
		return n.allocPinned(size)
	}
	memory, unmap, err := mapPages(size)
	if err != nil {
		return n.allocPinned(size)
	}
	p := &memory[0]
	if err := n.call("pinning memory", func() result { return n.cu.MemHostRegister(p, uintptr(size), registerDeviceMap) }); err != nil {
		return hostMemory{}, errors.Join(err, unmap())
	}
	return hostMemory{span{address(uintptr(unsafe.Pointer(p))), size}, func() error {
		return cmp.Or(n.sync(), n.call("freeing pinned memory", func() result { return n.cu.MemHostUnregister(p) }), unmap())
	}}, nil
}

func (n *nvidia) allocPinned(size int) (hostMemory, error) {
	var p *byte
	if err := n.call("pinning memory", func() result { return n.cu.MemHostAlloc(&p, uintptr(size), 0) }); err != nil {
		return hostMemory{}, err
	}
	return hostMemory{span{address(uintptr(unsafe.Pointer(p))), size}, func() error {
		return cmp.Or(n.sync(), n.call("freeing pinned memory", func() result { return n.cu.MemFreeHost(p) }))
	}}, nil
}

// pin falls back to pageable memory, with which copies are correct but synchronous.
func (n *nvidia) pin(size int) []byte {
	var p *byte
	if n.call("pinning memory", func() result { return n.cu.MemHostAlloc(&p, uintptr(size), 0) }) != nil {
		return make([]byte, size)
	}
	n.own(func() result { return n.cu.MemFreeHost(p) })
	return unsafe.Slice(p, size)
}
