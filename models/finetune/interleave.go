package finetune

import (
	"context"
	"slices"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/tensor"
)

// interleaved is the program that has last run several micro-batches together. Only one is
// kept, since rows of varied lengths seldom give the same buckets again.
type interleaved struct {
	buckets []models.Bucket
	program *jit.Program
}

// together returns the program that interleaves micro-batches of the given buckets.
func (ps *programs) together(buckets []models.Bucket) (*jit.Program, error) {
	if len(buckets) == 1 {
		return ps.get(buckets[0])
	}
	if slices.Equal(buckets, ps.interleaved.buckets) {
		return ps.interleaved.program, nil
	}
	var parts []*jit.Program
	for _, b := range buckets {
		p, err := ps.get(b)
		if err != nil {
			return nil, err
		}
		parts = append(parts, p)
	}
	p, err := ps.dev.Interleave(parts...)
	if err != nil {
		return nil, err
	}
	err = ps.interleaved.close()
	ps.interleaved = interleaved{buckets, p}
	return p, err
}

func (i interleaved) close() error {
	if i.program == nil {
		return nil
	}
	return i.program.Close()
}

// runTogether is [programs.run] for micro-batches that pass through each block together. It returns
// the first output of each. It takes only the first few if all would need more memory than was planned.
func (ps *programs) runTogether(ctx context.Context, ms []microBatch, planned jit.Memory, more ...*tensor.Tensor) ([]*tensor.Tensor, error) {
	var buckets []models.Bucket
	for _, m := range ms {
		buckets = append(buckets, m.bucket())
	}
	p, err := ps.together(buckets)
	if err != nil {
		return nil, err
	}
	if m := p.Memory(); len(ms) > 1 && (m.Workspace > planned.Workspace || m.Host > planned.Host) {
		return ps.runTogether(ctx, ms[:len(ms)/2], planned, more...)
	}
	results, _, err := ps.queue(ctx, p, ms, more)
	return results, err
}
