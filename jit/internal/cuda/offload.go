package cuda

import (
	"runtime"
	"unsafe"

	"github.com/heddle-ml/heddle/jit/internal/backend"
)

// hostMemory is host memory that is used like the card's. On every 64-bit system the two share
// one address space.
type hostMemory struct {
	span
	free func() error // waits for queued work first
}

func (d *device) AllocHost(n int) (backend.Block, bool) {
	if d.driver == nil {
		return backend.Block{}, false
	}
	m, err := d.driver.allocHost(n)
	if err != nil {
		return backend.Block{}, false
	}
	d.pinned[m.start] = m
	return backend.Block{Addr: m.start, Size: n}, true
}

// hostBytes returns memory of this process, given as an address of the card.
func hostBytes(p address, n int) []byte { return unsafe.Slice(*(**byte)(unsafe.Pointer(&p)), n) }

// reserveHost makes the host's arena hold n bytes. If they cannot be pinned, as under WSL, it
// uses pageable memory, with which copies overlap less.
func (d *device) reserveHost(n int) error {
	if n <= d.hostArena.size {
		return nil
	}
	if err := d.freeHostArena(); err != nil {
		return err
	}
	m, err := d.driver.allocHost(n)
	if err != nil {
		pageable, pinner := make([]byte, n), new(runtime.Pinner)
		pinner.Pin(&pageable[0])
		m = hostMemory{span{address(uintptr(unsafe.Pointer(&pageable[0]))), n}, func() error {
			d.staging.drain()
			pinner.Unpin()
			return nil
		}}
	}
	d.hostArena = m
	return nil
}

func (d *device) freeHostArena() error {
	m := d.hostArena
	d.hostArena = hostMemory{}
	if m.free == nil {
		return nil
	}
	return m.free()
}
