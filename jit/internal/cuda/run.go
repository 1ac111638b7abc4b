package cuda

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"

	"github.com/heddle-ml/heddle/jit/internal/backend"
)

// minGraphLaunches is the number of launches from which a CUDA graph is cheaper.
const minGraphLaunches = 3

func (p *program) Run(ctx context.Context, args []backend.Arg) (backend.Await, error) {
	d, l := p.device, &p.layout
	p.files = map[int]io.ReaderAt{}
	defer clear(p.files)
	for i, a := range args {
		if a.Block.File != nil {
			p.files[i] = a.Block.File
		}
	}
	if d.Checked {
		return p.runChecked(ctx, args)
	}
	message, hostOffsets := l.packInputs(args)
	if err := d.reserve(l.fault + len(message)); err != nil {
		return nil, err
	}
	base := d.workspace.Addr
	if err := d.reserveHost(p.plan.HostArena); err != nil {
		return nil, err
	}
	if err := p.bind(l.addresses(base, d.hostArena.start, args, hostOffsets)); err != nil {
		return nil, err
	}
	if p.hasRun && p.replays {
		if err := p.buildGraphs(); err != nil {
			return nil, err
		}
	}
	p.hasRun = true
	if l.canFault || l.counterArea.peak > 0 || len(hostOffsets) > 0 {
		if _, err := d.staging.upload(ctx, base+address(l.fault), bytes.NewReader(message), len(message)); err != nil {
			return nil, err
		}
	}
	if err := p.launchAll(ctx); err != nil {
		return nil, err
	}
	await, err := p.fetchResults(args[p.plan.Params:])
	if err == nil && d.watchdog {
		err = d.driver.flush()
	}
	return await, unrecoverable(err)
}

// unrecoverable strips ErrOutOfMemory from an error that came after parameters may have been
// written, so that callers do not retry the run.
func unrecoverable(err error) error {
	if errors.Is(err, backend.ErrOutOfMemory) {
		return errors.New(err.Error())
	}
	return err
}

func (p *program) buildGraphs() (err error) {
	p.device.withGraphs[p] = true
	for i, b := range p.batches {
		if b.graph == nil && err == nil {
			p.batches[i].graph, err = p.device.driver.newGraph(p.launches[b.first:b.end])
		}
	}
	return err
}

func (p *program) launchAll(ctx context.Context) (err error) {
	d := p.device
	ctx, err = p.collectives.Begin(ctx, d.ranks)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, unrecoverable(d.abandonTransfers())) }()
	if d.Profile {
		return p.launchTimed(ctx)
	}
	for i, b := range p.batches {
		if i > 0 {
			if err := d.driver.flush(); err != nil {
				return unrecoverable(err)
			}
		}
		if len(p.files) > 0 && b.first <= p.committed && ctx.Err() != nil { // reading files can take minutes
			return ctx.Err()
		}
		if err := p.transfer(b.first); err != nil {
			return unrecoverable(err)
		}
		if b.graph != nil {
			if err := b.graph.replay(); err != nil {
				return unrecoverable(err)
			}
			continue
		}
		for step := b.first; step < b.end; step++ {
			if err := p.launch(ctx, step); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *program) launch(ctx context.Context, step int) error {
	if err := ctx.Err(); err != nil && step <= p.committed {
		return err
	}
	if err := p.device.driver.launch(p.launches[step]); err != nil {
		return unrecoverable(p.failed(step, err))
	}
	return nil
}

// fetchResults queues copies of the returned outputs to their own blocks and,
// with the fault word, to the host.
func (p *program) fetchResults(outputs []backend.Arg) (backend.Await, error) {
	d, l := p.device, &p.layout
	base := d.workspace.Addr
	for _, r := range l.returned {
		dst, src := outputs[r.output].Block.Addr, base+address(r.offset)
		var err error
		if _, onHost := d.pinned[dst]; onHost { // the first value of an offloaded Var
			err = d.driver.transfer(mainStream, dst, src, r.size)
		} else {
			err = d.driver.copy(dst, src, r.size)
		}
		if err != nil {
			return nil, err
		}
	}
	slot, err := d.staging.take()
	if err != nil {
		return nil, err
	}
	if !l.canFault && len(l.returned) == 0 {
		return slot.finish(backend.Done(nil))
	}
	results := slot.memory[:l.fault+faultBytes-l.results]
	if err := d.driver.download(results, base+address(l.results)); err != nil {
		return nil, err
	}
	return slot.finish(func() (map[int][]byte, error) {
		if err := indexError(results[l.fault-l.results:]); l.canFault && err != nil {
			return nil, err
		}
		copies := make(map[int][]byte, len(l.returned))
		for _, r := range l.returned {
			copies[r.output] = bytes.Clone(results[r.offset-l.results:][:r.size])
		}
		return copies, nil
	})
}

// indexError returns the error that kernels have reported in a fault word, or nil.
func indexError(fault []byte) error {
	if bound := binary.LittleEndian.Uint32(fault); bound != 0 {
		return backend.IndexError(bound)
	}
	return nil
}
