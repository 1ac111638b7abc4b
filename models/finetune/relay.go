package finetune

import (
	"bytes"
	"context"
	"io"
	"slices"
	"sync"

	"github.com/heddle-ml/heddle/jit/dist"
	"github.com/heddle-ml/heddle/tensor"
)

// Only rank 0 has files. This file carries tensors between those and the other ranks, a
// chunk at a time, so that no rank holds more than its own part of any.

// relayBytes is the size of a chunk.
const relayBytes = 8 << 20

// A request is what rank 0 asks of the other ranks. Broadcasts of the bytes follow it.
type request struct {
	Name string // of a checkpoint's tensor, or "" once rank 0 has no more requests
	// Load is set if rank 0 sends the whole tensor, of Size bytes. Otherwise it asks the rank Owner
	// for so many bytes of its shard, from Offset on.
	Load         bool
	Owner        int
	Offset, Size int64
}

// A relay carries out requests.
type relay struct {
	ctx   context.Context // for a reader, within one call of onRankZero
	world *dist.World

	mu    sync.Mutex // an upload may read from several goroutines
	chunk []byte
}

// next returns rank 0's request. The other ranks pass an empty one.
func (r *relay) next(q request) (request, error) { return fromRankZero(r.ctx, r.world, q) }

func (r *relay) buffer(size int64) []byte {
	r.chunk = slices.Grow(r.chunk[:0], int(size))
	return r.chunk[:size]
}

// onRankZero calls f on rank 0. Until it returns, the other ranks take part in its loads and reads.
// If f fails, they wait for this rank to leave the world.
func (p *parameters) onRankZero(ctx context.Context, f func() error) error {
	r := &relay{ctx: ctx, world: p.options.World}
	switch {
	case r.world.Size() == 1:
		return f()
	case r.world.Rank() > 0:
		return p.serve(r)
	}
	p.relay = r
	defer func() { p.relay = nil }()
	if err := f(); err != nil {
		return err
	}
	_, err := r.next(request{})
	return err
}

func (p *parameters) serve(r *relay) error {
	for {
		q, err := r.next(request{})
		switch {
		case err != nil || q.Name == "":
			return err
		case q.Load:
			err = p.receive(r, q)
		default:
			err = r.read(q, p.named(q.Name), r.buffer(q.Size))
		}
		if err != nil {
			return err
		}
	}
}

// read fills data, on every rank, with the range of the shard v that q asks for.
func (r *relay) read(q request, v *tensor.Var, data []byte) error {
	if q.Owner == r.world.Rank() {
		if _, err := v.Value().ReadAt(data, q.Offset); err != nil {
			return err
		}
	}
	return r.world.Broadcast(r.ctx, data, q.Owner)
}

// send loads a whole tensor into the other ranks' Vars of that name, within [parameters.onRankZero].
// Outside it, it does nothing.
func (p *parameters) send(name string, data *io.SectionReader) error {
	r := p.relay
	if r == nil {
		return nil
	}
	if _, err := r.next(request{Name: name, Load: true, Size: data.Size()}); err != nil {
		return err
	}
	for at := int64(0); at < data.Size(); at += relayBytes {
		chunk := r.buffer(min(data.Size()-at, relayBytes))
		if _, err := io.ReadFull(io.NewSectionReader(data, at, relayBytes), chunk); err != nil {
			return err
		}
		if err := r.world.Broadcast(r.ctx, chunk, 0); err != nil {
			return err
		}
	}
	return nil
}

// receive is the other ranks' side of [parameters.send]. Each keeps its own part.
func (p *parameters) receive(r *relay, q request) error {
	v := p.named(q.Name)
	own, first := make([]byte, bytesOf(v)), int64(0)
	if p.isShard(v) {
		first = int64(r.world.Rank()) * int64(len(own))
	}
	for at := int64(0); at < q.Size; at += relayBytes {
		chunk := r.buffer(min(q.Size-at, relayBytes))
		if err := r.world.Broadcast(r.ctx, chunk, 0); err != nil {
			return err
		}
		if start, end := max(at, first), min(at+int64(len(chunk)), first+int64(len(own))); start < end {
			copy(own[start-first:], chunk[start-at:end-at])
		}
	}
	return p.lora.WriteLocked(r.ctx, func() error { return p.set(r.ctx, v, bytes.NewReader(own)) })
}

// A stateReader reads the present bytes of the tensor that has a name in a checkpoint. If
// that is sharded, it must be read within [parameters.onRankZero].
type stateReader struct {
	*parameters
	name string
}

func (s stateReader) ReadAt(data []byte, offset int64) (n int, err error) {
	v := s.named(s.name)
	if !s.isShard(v) {
		return v.Value().ReadAt(data, offset)
	}
	for shard := int64(bytesOf(v)); n < len(data); {
		at := offset + int64(n)
		q := request{Name: s.name, Owner: int(at / shard), Offset: at % shard}
		q.Size = min(int64(len(data)-n), shard-q.Offset, relayBytes)
		if err := s.relay.fetch(q, v, data[n:][:q.Size]); err != nil {
			return n, err
		}
		n += int(q.Size)
	}
	return n, nil
}

// fetch is rank 0's side of [relay.read]. Its own shard needs no message.
func (r *relay) fetch(q request, v *tensor.Var, data []byte) error {
	if q.Owner == 0 {
		_, err := v.Value().ReadAt(data, q.Offset)
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, err := r.next(q); err != nil {
		return err
	}
	return r.read(q, v, data)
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
