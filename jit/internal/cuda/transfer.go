package cuda

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"maps"
	"slices"

	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// A transfer is a plan's Transfer that has started and is not joined yet. It runs on a side stream.
// Its event first marks where it starts in the main stream, and then where it ends in its own.
type transfer struct {
	event  event
	stream stream
	// onHost, if not nil, is the work of a transfer in which the host takes part. That blocks, so
	// it is left until the Join: the kernels that it overlaps are then in the card's queue.
	onHost func() error
}

// transfers holds those of the run that is being queued.
type transfers struct {
	running  map[int]transfer // by their tags
	idle     []event
	staging  staging // of stagedStream
	exchange []byte  // for collectives through the host
}

// transfer queues the transfers and joins that come before a step.
func (p *program) transfer(step int) error {
	for _, k := range p.transfers[step] {
		var err error
		if k.Kind == plan.Transfer {
			err = p.start(k)
		} else {
			err = p.device.join(k.Buffers[1])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *program) start(k *plan.Kernel) error {
	d, tag := p.device, k.Buffers[1]
	e, err := d.markStart()
	if err != nil {
		return err
	}
	t, src, dst := transfer{event: e, stream: stagedStream}, p.bound[k.Buffers[0]], p.bound[tag]
	bytes := min(p.plan.Buffers[k.Buffers[0]].Bytes(), p.plan.Buffers[tag].Bytes())
	switch file := p.files[k.Buffers[0]]; {
	case file != nil:
		t.onHost = func() error { return d.uploadAfter(e, dst, file, bytes) }
	case k.IsCollective() && d.communicator == nil:
		t.onHost = func() error { return d.exchange(e, backend.CollectiveOf(p.plan, k), dst, src) }
	case k.IsCollective():
		t.stream = collectiveStream
		err = cmp.Or(e.precede(t.stream), d.communicator.queue(backend.CollectiveOf(p.plan, k), dst, src), e.record(t.stream))
	default:
		t.stream = inboundStream
		if k.Route == plan.ToHost {
			t.stream = outboundStream
		}
		err = cmp.Or(e.precede(t.stream), d.driver.transfer(t.stream, dst, src, bytes), e.record(t.stream))
	}
	d.transfers.running[tag] = t
	return err
}

// markStart returns an event that follows the work that is queued on the main stream.
func (d *device) markStart() (e event, err error) {
	if idle := d.transfers.idle; len(idle) > 0 {
		e, d.transfers.idle = idle[len(idle)-1], idle[:len(idle)-1]
	} else if e, err = d.driver.newEvent(false); err != nil {
		return nil, err
	}
	return e, e.record(mainStream)
}

// join makes the main stream wait for a transfer. A wait that is queued is not affected by
// later records of its event, so the event is free at once.
func (d *device) join(tag int) (err error) {
	t := d.transfers.running[tag]
	delete(d.transfers.running, tag)
	d.transfers.idle = append(d.transfers.idle, t.event)
	if t.onHost != nil {
		err = cmp.Or(t.onHost(), t.event.record(t.stream))
	}
	return cmp.Or(err, t.event.precede(mainStream))
}

// abandonTransfers ends those of a run that has stopped early, so that later work does not overtake them.
func (d *device) abandonTransfers() (err error) {
	for _, tag := range slices.Sorted(maps.Keys(d.transfers.running)) {
		t := d.transfers.running[tag]
		t.onHost = nil
		d.transfers.running[tag] = t
		err = cmp.Or(err, d.join(tag))
	}
	return err
}

// uploadAfter queues a copy from memory that is not pinned, which starts after an event.
func (d *device) uploadAfter(start event, dst address, src io.ReaderAt, n int) error {
	if err := cmp.Or(start.precede(stagedStream), d.driver.flush()); err != nil {
		return err
	}
	_, err := d.transfers.staging.upload(context.Background(), dst, src, n)
	return err
}

// exchange runs a collective through the host's memory.
func (d *device) exchange(start event, c backend.Collective, dst, src address) error {
	d.transfers.exchange = slices.Grow(d.transfers.exchange[:0], c.SrcBytes+c.DstBytes)
	both := d.transfers.exchange[:c.SrcBytes+c.DstBytes]
	mine, all := both[:c.SrcBytes], both[c.SrcBytes:]
	if err := start.wait(); err != nil {
		return err
	}
	if err := d.driver.read(mine, src); err != nil {
		return err
	}
	if err := d.ranks.Exchange(c.Route, all, mine); err != nil {
		return err
	}
	return d.uploadAfter(start, dst, bytes.NewReader(all), len(all))
}
