package cuda

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/heddle-ml/heddle/jit/internal/backend"
)

// runChecked gives every region a block of its own, and waits for the run.
func (p *program) runChecked(ctx context.Context, args []backend.Arg) (_ backend.Await, err error) {
	d := p.device
	var addresses []address
	var blocks []backend.Block
	defer func() {
		for _, b := range blocks {
			err = cmp.Or(err, d.Free(b))
		}
	}()
	// place appends a region, with the given contents if they are not nil.
	place := func(size int, contents []byte) {
		var b backend.Block
		if err == nil && size > 0 {
			b, err = d.Alloc(size)
			if err == nil && contents != nil {
				_, err = d.Write(ctx, b, bytes.NewReader(contents))
			}
		}
		addresses, blocks = append(addresses, b.Addr), append(blocks, b)
	}
	for _, a := range args {
		if a.Host == nil {
			addresses = append(addresses, a.Block.Addr)
		} else {
			place(len(a.Host), a.Host)
		}
	}
	for _, b := range backend.Temporaries(p.plan) {
		place(b.Bytes(), nil)
	}
	fault := make([]byte, faultBytes)
	place(len(fault), fault)
	for _, e := range p.layout.extras {
		if e.counters {
			place(e.size, make([]byte, e.size))
		} else {
			place(e.size, nil)
		}
	}
	if err != nil {
		return nil, err
	}
	if err := p.bind(addresses); err != nil {
		return nil, err
	}
	if err := p.launchAll(ctx); err != nil {
		return nil, err
	}
	addresses = addresses[len(p.plan.Buffers):]
	for i, e := range p.layout.extras {
		if !e.counters {
			continue
		}
		counters := make([]byte, e.size)
		if err := d.staging.download(counters, addresses[1+i]); err != nil {
			return nil, unrecoverable(err)
		}
		if slices.Max(counters) > 0 {
			return nil, errors.New("a bug in heddle left a kernel's counters above zero")
		}
	}
	if err := d.staging.download(fault, addresses[0]); err != nil {
		return nil, unrecoverable(err)
	}
	return backend.Done(indexError(fault)), nil
}
