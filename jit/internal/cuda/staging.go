package cuda

import (
	"context"
	"io"
	"sync"

	"github.com/heddle-ml/heddle/jit/internal/backend"
)

// stagingSlots bounds the copies in flight. A run takes one slot for its inputs
// and one for its results, so the host gets eight runs ahead before it waits.
const stagingSlots = 16

// staging is the ring of pinned memory that queued copies pass through.
type staging struct {
	driver driver
	stream stream
	chunk  int // bytes in a slot

	slots []*slot
	next  int
}

// A slot is in use until the stream reaches its event.
type slot struct {
	stream stream
	memory []byte
	event  event
	await  backend.Await
}

// take returns the slot that has been in use longest, once it is free.
func (s *staging) take() (*slot, error) {
	if s.slots == nil {
		var slots []*slot
		for range stagingSlots {
			e, err := s.driver.newEvent(false)
			if err != nil {
				return nil, err
			}
			slots = append(slots, &slot{stream: s.stream, event: e, await: backend.Done(nil)})
		}
		memory := s.driver.pin(stagingSlots * s.chunk)
		for i, slot := range slots {
			slot.memory = memory[i*s.chunk:][:s.chunk]
		}
		s.slots = slots
	}
	slot := s.slots[s.next]
	s.next = (s.next + 1) % stagingSlots
	_, _ = slot.await() // its error is kept for whoever queued that work
	return slot, nil
}

// finish marks the end of the queued work that uses the slot. collect reads its contents,
// after that work is done and before the slot is reused.
func (s *slot) finish(collect backend.Await) (backend.Await, error) {
	if err := s.event.record(s.stream); err != nil {
		return nil, err
	}
	s.await = sync.OnceValues(func() (map[int][]byte, error) {
		if err := s.event.wait(); err != nil {
			return nil, err
		}
		return collect()
	})
	return s.await, nil
}

// upload queues a copy of n > 0 bytes. It fills one half of the ring while the card reads the
// other. It fills the slots in parallel, since one thread reads a file more slowly than PCIe
// carries it.
func (s *staging) upload(ctx context.Context, dst address, src io.ReaderAt, n int) (await backend.Await, err error) {
	type piece struct {
		*slot
		data []byte
		at   int
	}
	for at := 0; at < n; {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		var pieces []piece
		for ; at < n && len(pieces) < stagingSlots/2; at += s.chunk {
			slot, err := s.take()
			if err != nil {
				return nil, err
			}
			pieces = append(pieces, piece{slot, slot.memory[:min(s.chunk, n-at)], at})
		}
		if err := inParallel(pieces, func(p piece) error { return backend.Fill(p.data, src, p.at) }); err != nil {
			return nil, err
		}
		for _, p := range pieces {
			if err := s.driver.upload(s.stream, dst+address(p.at), p.data); err != nil {
				return nil, err
			}
			await, err = p.finish(backend.Done(nil))
			if err != nil {
				return nil, err
			}
		}
	}
	return await, nil
}

// download waits for queued work, and then fills dst.
func (s *staging) download(dst []byte, src address) error {
	if len(dst) == 0 {
		return nil
	}
	if err := s.wait(); err != nil {
		return err
	}
	return s.driver.read(dst, src)
}

// wait returns once queued work is done.
func (s *staging) wait() error {
	slot, err := s.take()
	if err != nil {
		return err
	}
	await, err := slot.finish(backend.Done(nil))
	if err == nil {
		_, err = await()
	}
	return err
}

// drain frees every slot, so that no Await needs the driver any more.
func (s *staging) drain() {
	for _, slot := range s.slots {
		_, _ = slot.await() // as in take
	}
}
