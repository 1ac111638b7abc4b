package finetune

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/internal/safetensors"
	"github.com/heddle-ml/heddle/models/internal/checkpoint"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// parameters are the weights that a job trains, with their gradients and optimisers.
// Each micro-batch adds its gradient into grads. The update clips that sum, moves the
// weights and zeroes grads. If a step is always one micro-batch, that overwrites grads
// instead, and nothing zeroes them. Only the update changes what a checkpoint holds.
type parameters struct {
	*boundModel
	options Options
	*layout // the one that the job's programs follow
	layouts map[storage]*layout

	shards *lora.Sharding // once a layout has needed it
	relay  *relay         // on rank 0, while the other ranks serve it
}

func newParameters(m *boundModel, o Options) *parameters {
	p := &parameters{boundModel: m, options: o, layouts: map[storage]*layout{}}
	p.layout = p.layoutFor(storage{})
	return p
}

func (p *parameters) layoutFor(s storage) *layout {
	if p.layouts[s] == nil {
		p.layouts[s] = p.newLayout(s)
	}
	return p.layouts[s]
}

// follow makes s the storage of programs that are compiled from now on, and starts to compile
// its update. It reports whether that is a change.
func (p *parameters) follow(s storage) (changed bool) {
	changed, p.layout = p.storage != s, p.layoutFor(s)
	p.lora.Shard(p.sharding)
	if p.compiling.Wait() == nil && p.update == nil {
		p.compileUpdate(p.layout)
	}
	return changed
}

// accumulate returns the updates that add the gradient of loss into grads.
func (p *parameters) accumulate(loss *tensor.Tensor) *tensor.Tensor {
	grads := autograd.Grad(loss, values(p.weights)...)
	for i, sum := range p.grads {
		grad := grads[i].Cast(sum.Value().DType())
		if !p.OneMicroBatch {
			grad = sum.Value().Add(grad)
		}
		grads[i] = sum.Set(grad)
	}
	return tensor.Group(grads...)
}

// completeGradient makes grads that of the whole step, after this rank's micro-batches. Each of
// those is weighted for the mean over the whole step, so the ranks' gradients just add up.
func (p *parameters) completeGradient(ctx context.Context, microBatches int) error {
	switch {
	case p.sharding != nil: // the backward pass has summed them
	case !p.OneMicroBatch && !p.HalfGradients:
		return p.options.World.SumVars(ctx, p.dev, p.grads...)
	case p.OneMicroBatch && microBatches == 0:
		return p.dev.Run(ctx, tensor.Group(p.zeroed()...))
	case p.OneMicroBatch && microBatches > 1:
		return errors.New("the step has more tokens than its objective said that it could")
	}
	return nil
}

// apply queues the update, and returns the gradient's norm.
func (p *parameters) apply(ctx context.Context, lr, scale float64) (*tensor.Tensor, error) {
	outputs, err := p.update.Run(ctx, tensor.Scalar(float32(lr)), tensor.Scalar(float32(1/scale)))
	if err != nil {
		return nil, err
	}
	return outputs[0], nil
}

// zeroGrad discards the gradient, by an update whose norm is sure to be NaN.
func (p *parameters) zeroGrad(ctx context.Context) error {
	norm, err := p.apply(ctx, 0, math.NaN())
	if err == nil {
		_, err = readAndFree(norm)
	}
	return err
}

// firstNotFinite returns the first weight with an element that is not finite and the sum of
// such elements, or nil. The device looks for them, so that no weight crosses the bus.
func (p *parameters) firstNotFinite(ctx context.Context) (*tensor.Var, float64, error) {
	var sums []*tensor.Tensor
	for _, w := range p.weights {
		x := w.Value().Cast(tensor.F32)
		x = tensor.Where(x.Abs().LessEqual(tensor.Full(tensor.F32, math.MaxFloat32)), tensor.Zeros(tensor.F32), x)
		sums = append(sums, x.Sum().Reshape(1))
	}
	all := tensor.Concat(0, sums...)
	if p.sharding != nil {
		all = p.options.World.AllGather(all.Unsqueeze(0)).Sum(0)
	}
	if err := p.dev.Run(ctx, all); err != nil {
		return nil, 0, err
	}
	found, err := readAndFree(all)
	if i := slices.IndexFunc(found, func(sum float32) bool { return sum != 0 }); i >= 0 {
		return p.weights[i], float64(found[i]), nil
	}
	return nil, 0, err
}

// tensors lists the Vars of a layout's state as a checkpoint does, with the weights first.
func (p *parameters) tensors(s storage) (list []checkpoint.Tensor) {
	l := p.layoutFor(s.Precision())
	for i, v := range l.state() {
		list = append(list, checkpoint.Tensor{Name: v.Name(), Bytes: int64(bytesOf(v))})
		if i < len(l.weights) {
			list[i].Shape, list[i].DType = v.Value().Shape(), string(safetensors.DTypeOf(ir.DType(v.Value().DType())))
		}
	}
	return list
}

// named returns the Var of state that has a name.
func (p *parameters) named(name string) *tensor.Var {
	vars := p.state()
	return vars[slices.IndexFunc(vars, func(v *tensor.Var) bool { return v.Name() == name })]
}

// load gives every rank its part of a checkpoint's tensor.
func (p *parameters) load(ctx context.Context, name string, data *io.SectionReader) error {
	if err := p.send(name, data); err != nil {
		return err
	}
	v, own := p.named(name), io.ReaderAt(data)
	if size := int64(bytesOf(v)); size > data.Size() { // a shard that ends in padding
		padded := make([]byte, size)
		if _, err := io.ReadFull(io.NewSectionReader(data, 0, data.Size()), padded[:data.Size()]); err != nil {
			return err
		}
		own = bytes.NewReader(padded)
	}
	return p.set(ctx, v, own)
}

// set gives one of the Vars of state the bytes of data, in no memory but its own.
func (p *parameters) set(ctx context.Context, v *tensor.Var, data io.ReaderAt) error {
	v.Reset(tensor.FromReader(v.Value().DType(), data, v.Value().Shape()...))
	return p.dev.Run(ctx, v.Value())
}

// restore loads a checkpoint's tensors. It finds them by name, since another version may have
// saved them in another order.
func (p *parameters) restore(ctx context.Context, file *checkpoint.File) error {
	return p.lora.WriteLocked(ctx, func() error {
		for i, data := range file.Data {
			if err := p.load(ctx, file.Tensors[i].Name, data); err != nil {
				return fmt.Errorf("loading the checkpoint: %w", err)
			}
		}
		return p.dev.Sync(ctx)
	})
}

func (p *parameters) close() (err error) {
	if p.sharding != nil && !weights.IsLoaded(p.weights[0]) { // the job has not run
		p.lora.Shard(nil)
	}
	for _, l := range p.layouts {
		err = errors.Join(err, l.close())
	}
	return err
}

func values(vars []*tensor.Var) []*tensor.Tensor {
	ts := make([]*tensor.Tensor, len(vars))
	for i, v := range vars {
		ts[i] = v.Value()
	}
	return ts
}

func bytesOf(v *tensor.Var) int { return weights.Group{v}.Bytes() }

func totalBytes(vars []*tensor.Var) int { return weights.Group(vars).Bytes() }
