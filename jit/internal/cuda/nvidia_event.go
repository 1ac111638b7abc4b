package cuda

import "time"

type nvidiaEvent struct {
	*nvidia
	event handle
}

func (n *nvidia) newEvent(timed bool) (event, error) {
	flags := uint32(eventDisableTiming)
	if timed {
		flags = 0
	}
	e := &nvidiaEvent{nvidia: n}
	if err := n.call("making an event", func() result { return n.cu.EventCreate(&e.event, flags) }); err != nil {
		return nil, err
	}
	n.own(func() result { return n.cu.EventDestroy(e.event) })
	return e, nil
}

func (e *nvidiaEvent) record(s stream) error {
	return e.callOn(s, "recording an event", func(h handle) result { return e.cu.EventRecord(e.event, h) })
}

func (e *nvidiaEvent) precede(s stream) error {
	return e.callOn(s, "ordering a copy", func(h handle) result { return e.cu.StreamWaitEvent(h, e.event, 0) })
}

func (e *nvidiaEvent) wait() error {
	return e.call("waiting for the card", func() result { return e.cu.EventSynchronize(e.event) })
}

func (e *nvidiaEvent) since(earlier event) (time.Duration, error) {
	var ms float32
	err := e.call("timing a kernel", func() result { return e.cu.EventElapsedTime(&ms, earlier.(*nvidiaEvent).event, e.event) })
	return time.Duration(float64(ms) * float64(time.Millisecond)), err
}
