package finetune

import (
	"bytes"
	"context"
	"io"
	"sync"

	"github.com/heddle-ml/heddle/jit/dist"
	"github.com/heddle-ml/heddle/tensor"
)

// Only rank 0 has files. This file carries tensors between those and the other ranks, a
// chunk at a time, so that no rank holds more than its own part of any.

// relayBytes is the most that one message holds.
const relayBytes = 8 << 20

// A message is a request of rank 0 about a range of a checkpoint's tensor, or a rank's answer.
type message struct {
	Name       string // or "" once rank 0 has no more requests
	Start, End int64
	// Load is set if Data is to be loaded, and Last if it ends the tensor. Otherwise rank 0 asks for the bytes.
	Load, Last bool
	Data       []byte
}

// A relay is rank 0's side of those messages.
type relay struct {
	sync.Mutex // an upload may read from several goroutines
	exchange   func(message) ([]message, error)
}

// onRankZero calls f on rank 0. Until it returns, the other ranks take part in its loads and reads.
// If f fails, they wait for this rank to leave the world.
func (p *parameters) onRankZero(ctx context.Context, f func() error) error {
	w := p.options.World
	exchange := func(m message) ([]message, error) { return dist.Gather(ctx, w, m) }
	switch {
	case w.Size() == 1:
		return f()
	case w.Rank() > 0:
		return p.serve(ctx, exchange)
	}
	p.relay = &relay{exchange: exchange}
	defer func() { p.relay = nil }()
	if err := f(); err != nil {
		return err
	}
	_, err := exchange(message{})
	return err
}

func (p *parameters) serve(ctx context.Context, exchange func(message) ([]message, error)) error {
	var own []byte // of the tensor that is being loaded
	for {
		messages, err := exchange(message{})
		if err != nil || messages[0].Name == "" {
			return err
		}
		m, v := messages[0], p.named(messages[0].Name)
		if !m.Load {
			if _, err := p.answer(m, exchange); err != nil {
				return err
			}
			continue
		}
		if m.Start == 0 {
			own = make([]byte, bytesOf(v))
		}
		if first, start, end := p.overlap(v, m); start < end {
			copy(own[start-first:], m.Data[start-m.Start:end-m.Start])
		}
		if m.Last {
			if err := p.lora.WriteLocked(ctx, func() error { return p.set(ctx, v, bytes.NewReader(own)) }); err != nil {
				return err
			}
		}
	}
}

// overlap returns the offset of this rank's v in the whole tensor, and the part of m's range that it holds.
func (p *parameters) overlap(v *tensor.Var, m message) (first, start, end int64) {
	size := int64(bytesOf(v))
	if p.isShard(v) {
		first = int64(p.options.World.Rank()) * size
	}
	return first, max(m.Start, first), min(m.End, first+size)
}

// answer gives the bytes that this rank has of a request's range, and returns those of every rank.
func (p *parameters) answer(m message, exchange func(message) ([]message, error)) ([]message, error) {
	v := p.named(m.Name)
	first, start, end := p.overlap(v, m)
	data := make([]byte, max(end-start, 0))
	if len(data) > 0 {
		if _, err := v.Value().ReadAt(data, start-first); err != nil {
			return nil, err
		}
	}
	return exchange(message{Data: data})
}

// send loads a whole tensor into the other ranks' Vars of that name, within [parameters.onRankZero].
// Outside it, it does nothing.
func (p *parameters) send(name string, data *io.SectionReader) error {
	for start := int64(0); p.relay != nil && start < data.Size(); start += relayBytes {
		end := min(start+relayBytes, data.Size())
		m := message{Name: name, Start: start, End: end, Load: true, Last: end == data.Size(), Data: make([]byte, end-start)}
		if _, err := io.ReadFull(io.NewSectionReader(data, start, end-start), m.Data); err != nil {
			return err
		}
		if _, err := p.relay.exchange(m); err != nil {
			return err
		}
	}
	return nil
}

// A stateReader reads the present bytes of the tensor that has a name in a checkpoint. If
// that is sharded, it must be read within [parameters.onRankZero].
type stateReader struct {
	*parameters
	name string
}

func (r stateReader) ReadAt(data []byte, offset int64) (n int, err error) {
	if v := r.named(r.name); !r.isShard(v) {
		return v.Value().ReadAt(data, offset)
	}
	r.relay.Lock()
	defer r.relay.Unlock()
	for end := offset + int64(len(data)); offset < end; offset += relayBytes {
		m := message{Name: r.name, Start: offset, End: min(offset+relayBytes, end)}
		if _, err := r.relay.exchange(m); err != nil {
			return n, err
		}
		answers, err := r.answer(m, r.relay.exchange)
		if err != nil {
			return n, err
		}
		for _, a := range answers {
			n += copy(data[n:], a.Data)
		}
	}
	return n, nil
}

// initialiseWeights gives an adapter its first values, for [parameters.shareWeights]. Every rank
// does so, since LoftQ computes them from weights that the ranks may have to gather.
func (p *parameters) initialiseWeights(ctx context.Context) error {
	if p.options.World == nil || p.lora.IsFull() {
		return nil
	}
	return p.dev.Run(ctx, values(p.weights)...)
}

// shareWeights gives every rank the weights with which rank 0 begins a run, within [parameters.onRankZero].
// For a full adapter the settings have shown that they start from the same files.
func (p *parameters) shareWeights() error {
	if p.relay == nil || p.lora.IsFull() {
		return nil
	}
	for _, w := range p.weights {
		if err := p.send(w.Name(), io.NewSectionReader(w.Value(), 0, int64(bytesOf(w)))); err != nil {
			return err
		}
	}
	return nil
}
