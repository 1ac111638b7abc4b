package dist

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"unsafe"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/tensor"
)

// Sum computes tensors of floats on dev, and returns for each its sum over the
// ranks, in fp32. With NCCL it returns when the work is queued, as
// [jit.Device.Run] does. ctx is checked only before waiting for the other ranks.
func (w *World) Sum(ctx context.Context, dev *jit.Device, ts ...*tensor.Tensor) ([]*tensor.Tensor, error) {
	sums, nodes := make([]*tensor.Tensor, len(ts)), make([]*ir.Node, len(ts))
	for i, t := range ts {
		if t == nil || !t.DType().IsFloat() {
			return nil, fmt.Errorf("dist: tensor %d is not one of floats", i)
		}
		sums[i] = autograd.StopGradient(t.Cast(tensor.F32)) // a new node, so a copy that may be overwritten
		nodes[i] = (*ir.Node)(sums[i])
	}
	if err := dev.Run(ctx, sums...); err != nil {
		return nil, err
	}
	if err := w.sum(ctx, dev, nodes); err != nil {
		return nil, err
	}
	return sums, nil
}

// SumVars sets distinct fp32 Vars to their sums over the ranks. It is [World.Sum]
// without the copies.
func (w *World) SumVars(ctx context.Context, dev *jit.Device, vars ...*tensor.Var) error {
	nodes, seen := make([]*ir.Node, len(vars)), make(map[*tensor.Var]bool, len(vars))
	for i, v := range vars {
		if v == nil || v.Value().DType() != tensor.F32 || seen[v] {
			return fmt.Errorf("dist: variable %d is not one of fp32, or is given twice", i)
		}
		nodes[i], seen[v] = (*ir.Node)(v.Value()), true
	}
	return w.sum(ctx, dev, nodes)
}

// sum does everything that can fail on one rank alone before the round. After it, the other
// ranks rely on this one to take part.
func (w *World) sum(ctx context.Context, dev *jit.Device, nodes []*ir.Node) error {
	if w == nil || w.comm == nil && w.cards[dev] == nil {
		return w.usable(ctx)
	}
	inside, card := backend.AccessTo(dev), w.cards[dev]
	return inside.Overwrite(ctx, nodes, func(blocks []backend.Block, written func() error) (backend.Await, error) {
		sizes := make([]int, len(blocks))
		for i, b := range blocks {
			sizes[i] = b.Size
		}
		agree := func() error {
			_, err := w.round(summing, []any{card != nil, sizes}, nil, nil)
			return err
		}
		if card != nil {
			if err := agree(); err != nil {
				return nil, err
			}
			return card.Sum(blocks)
		}
		if err := written(); err != nil {
			return nil, err
		}
		return w.sumOnHost(context.WithoutCancel(ctx), inside.Device, blocks, agree)
	})
}

// sumOnHost all-reduces the blocks through host memory, as one message.
func (w *World) sumOnHost(ctx context.Context, dev backend.Device, blocks []backend.Block, agree func() error) (backend.Await, error) {
	blocks = slices.DeleteFunc(blocks, func(b backend.Block) bool { return b.Size == 0 })
	size := 0
	for _, b := range blocks {
		size += b.Size
	}
	w.staged = slices.Grow(w.staged[:0], size/4)[:size/4]
	rest := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(w.staged))), size)
	parts := make([][]byte, len(blocks))
	for i, b := range blocks {
		parts[i], rest = rest[:b.Size], rest[b.Size:]
		if err := dev.Read(parts[i], b, 0); err != nil {
			return nil, err
		}
	}
	err := agree()
	if err != nil {
		return nil, err
	}
	if err := w.answered(w.comm.Sum(w.staged, w.timeout)); err != nil {
		return nil, err
	}
	await := backend.Done(nil)
	for i, b := range blocks {
		await, err = dev.Write(ctx, b, bytes.NewReader(parts[i]))
		if err != nil {
			return nil, err
		}
	}
	return await, nil
}
