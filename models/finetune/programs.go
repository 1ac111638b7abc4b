package finetune

import (
	"context"
	"errors"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/tensor"
)

// programs caches one kind of program, for each bucket of micro-batch sizes that has occurred.
type programs struct {
	*lossGraph
	groups      dataset.Stats // that forward programs are run on
	pass        models.Pass   // the options of the forward pass in all of them
	compile     func(models.Bucket, models.Pass) (*jit.Program, error)
	byBucket    map[models.Bucket]*jit.Program
	inOrder     []*jit.Program
	interleaved interleaved
}

func (ps *programs) get(b models.Bucket) (*jit.Program, error) {
	if p := ps.byBucket[b]; p != nil {
		return p, nil
	}
	p, err := ps.compile(b, ps.pass)
	if err != nil {
		return nil, err
	}
	if ps.byBucket == nil {
		ps.byBucket = map[models.Bucket]*jit.Program{}
	}
	ps.byBucket[b], ps.inOrder = p, append(ps.inOrder, p)
	return p, nil
}

// run queues the program of a micro-batch on its tokens and more inputs. It returns the
// program's first output, and the batch with its tensors freed.
func (ps *programs) run(ctx context.Context, m microBatch, more ...*tensor.Tensor) (*tensor.Tensor, *models.Batch, error) {
	p, err := ps.get(m.bucket())
	if err != nil {
		return nil, nil, err
	}
	batch, inputs, err := ps.pack(m)
	if err != nil {
		return nil, nil, err
	}
	outputs, err := p.Run(ctx, append(inputs, more...)...)
	for _, t := range inputs {
		t.Free() // a large one has device memory, and the plan allows for only one batch
	}
	if err != nil {
		return nil, nil, err
	}
	return outputs[0], batch, nil
}

// close empties the cache.
func (ps *programs) close() (err error) {
	for _, p := range ps.inOrder {
		err = errors.Join(err, p.Close())
	}
	err = errors.Join(err, ps.interleaved.close())
	ps.byBucket, ps.inOrder, ps.interleaved = nil, nil, interleaved{}
	return err
}

// readAndFree waits for a result, and frees its device memory.
func readAndFree(t *tensor.Tensor) ([]float32, error) {
	defer t.Free()
	return tensor.ToSlice[float32](t)
}
