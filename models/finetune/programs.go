package finetune

import (
	"context"
	"errors"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/tensor"
)

// programs keeps a program for each bucket that has been met.
type programs struct {
	compile  func(models.Bucket) (*jit.Program, error)
	byBucket map[models.Bucket]*jit.Program
	inOrder  []*jit.Program
}

func (ps *programs) get(b models.Bucket) (*jit.Program, error) {
	if p := ps.byBucket[b]; p != nil {
		return p, nil
	}
	p, err := ps.compile(b)
	if err != nil {
		return nil, err
	}
	if ps.byBucket == nil {
		ps.byBucket = map[models.Bucket]*jit.Program{}
	}
	ps.byBucket[b], ps.inOrder = p, append(ps.inOrder, p)
	return p, nil
}

// run queues the program of b on batch and more inputs, and returns its first
// output. It uses the batch up.
func (ps *programs) run(ctx context.Context, b models.Bucket, batch *models.Batch, more ...*tensor.Tensor) (*tensor.Tensor, error) {
	p, err := ps.get(b)
	if err != nil {
		return nil, err
	}
	outputs, err := p.Run(ctx, append(batch.Tensors(), more...)...)
	for _, t := range batch.Tensors() {
		t.Free() // a long one has been given device memory, which no plan lets pile up
	}
	if err != nil {
		return nil, err
	}
	return outputs[0], nil
}

// close forgets the programs so far.
func (ps *programs) close() (err error) {
	for _, p := range ps.inOrder {
		err = errors.Join(err, p.Close())
	}
	ps.byBucket, ps.inOrder = nil, nil
	return err
}

// take waits for a result, and frees its place on the device.
func take(t *tensor.Tensor) ([]float32, error) {
	defer t.Free()
	return tensor.ToSlice[float32](t)
}
