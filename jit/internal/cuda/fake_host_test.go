package cuda

import (
	"encoding/binary"
	"errors"
	"slices"
	"unsafe"

	"github.com/stretchr/testify/assert"
)

// A fakeSideStream is a stream that has waited for the main one. Its copies are slow copies: each
// starts when the main stream gets to what it has waited for, and ends only when something waits for it.
type fakeSideStream struct {
	after  int // how much of the main queue it has waited for
	copies []fakeCopy
}

type fakeCopy struct {
	*slowCopy
	after int
}

func (f *Fake) transfer(dst, src address, n uintptr, stream handle) result {
	c := &slowCopy{memory: f, dst: dst, src: src, size: int(n)}
	if f.objects[stream] == "main" {
		return f.enqueue(c.end)
	}
	side := f.sides[stream]
	if assert.NotNil(f.t, side, "a copy may overtake the kernels before it") && !f.Idle {
		side.copies = append(slices.DeleteFunc(side.copies, func(c fakeCopy) bool { return c.ended }), fakeCopy{c, side.after})
	}
	f.Sent += c.size
	return f.broken
}

// startCopies starts those that wait for nothing more.
func (f *Fake) startCopies() {
	for _, side := range f.sides {
		for _, c := range side.copies {
			if c.after <= f.done {
				assert.NoError(f.t, c.start())
			}
		}
	}
}

func (f *Fake) record(e, stream handle) result {
	event := fakeEvent{place: len(f.queue)}
	if side := f.sides[stream]; side != nil {
		event = fakeEvent{place: side.after, copies: slices.Clone(side.copies)}
	}
	*f.objects[e].(*fakeEvent) = event
	return f.broken
}

func (e fakeEvent) endCopies() (err error) {
	for _, c := range e.copies {
		err = errors.Join(err, c.end())
	}
	return err
}

func (f *Fake) waitEvent(stream, e handle, _ uint32) result {
	event := *f.objects[e].(*fakeEvent)
	if f.objects[stream] == "main" {
		return f.enqueue(event.endCopies)
	}
	if f.sides[stream] == nil {
		f.sides[stream] = &fakeSideStream{}
	}
	f.sides[stream].after = max(f.sides[stream].after, event.place)
	return f.broken
}

func (f *Fake) syncEvent(e handle) result {
	event := f.objects[e].(*fakeEvent)
	if r := f.advance(event.place); r != success {
		return r
	}
	assert.NoError(f.t, event.endCopies())
	return success
}

func (f *Fake) onCard(p address) bool {
	for start, size := range f.blocks {
		if start <= p && p < start+address(size) {
			return true
		}
	}
	return false
}

// pinnedAt returns the rest of the pinned block that p points into, or nil.
func (f *Fake) pinnedAt(p address) []byte {
	for first, memory := range f.pinned {
		if offset := p - address(uintptr(unsafe.Pointer(first))); offset < address(len(memory)) {
			return memory[offset:]
		}
	}
	return nil
}

func (f *Fake) read(dst []byte, src address) error {
	if f.onCard(src) {
		return f.machine.Read(src, dst)
	}
	copy(dst, hostBytes(src, len(dst)))
	return nil
}

func (f *Fake) write(dst address, src []byte) error {
	if f.onCard(dst) {
		return f.machine.Write(dst, src)
	}
	copy(hostBytes(dst, len(src)), src)
	return nil
}

// mapPinned lets a kernel reach pinned memory, through a copy on the simulated card.
func (f *Fake) mapPinned(params [][]byte, launch func([][]byte) error) error {
	for i, param := range params {
		if len(param) != 8 {
			continue
		}
		memory := f.pinnedAt(binary.LittleEndian.Uint64(param))
		if memory == nil {
			continue
		}
		p, err := f.machine.Alloc(len(memory))
		if err != nil {
			return err
		}
		params = slices.Clone(params)
		params[i] = binary.LittleEndian.AppendUint64(nil, p)
		return errors.Join(f.machine.Write(p, memory), f.mapPinned(params, launch), f.machine.Read(p, memory), f.machine.Free(p))
	}
	return launch(params)
}
