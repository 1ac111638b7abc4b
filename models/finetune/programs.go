package finetune

import (
	"context"
	"errors"
	"slices"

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
	results, batches, err := ps.queue(ctx, p, []microBatch{m}, more)
	if err != nil {
		return nil, nil, err
	}
	return results[0], batches[0], nil
}

// queue is [programs.run] for the program p of one or more micro-batches, which all get the further inputs.
func (ps *programs) queue(ctx context.Context, p *jit.Program, ms []microBatch, more []*tensor.Tensor) (results []*tensor.Tensor, batches []*models.Batch, _ error) {
	var inputs, packed []*tensor.Tensor
	defer func() {
		for _, t := range packed {
			t.Free() // a large one has device memory, and the plan allows for only one run's
		}
	}()
	for _, m := range ms {
		batch, tensors, err := ps.pack(m)
		if err != nil {
			return nil, nil, err
		}
		inputs, packed, batches = slices.Concat(inputs, tensors, more), append(packed, tensors...), append(batches, batch)
	}
	outputs, err := p.Run(ctx, inputs...)
	if err != nil {
		return nil, nil, err
	}
	for own := range slices.Chunk(outputs, len(outputs)/len(ms)) {
		results = append(results, own[0])
	}
	return results, batches, nil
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
