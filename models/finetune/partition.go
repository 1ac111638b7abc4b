package finetune

import (
	"context"
	"slices"

	"github.com/heddle-ml/heddle/autograd/optim"
	"github.com/heddle-ml/heddle/internal/codebook"
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/dist"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/tensor"
)

// A sharded full fine-tune gives each rank an equal range of the flat elements of every weight,
// with its gradient and the optimiser's state. A pass all-gathers a weight where it uses it, and
// the gradient of that is a reduce-scatter.
//
// The ranges are whole blocks of 8-bit moments. So the ranks' Vars, end to end and less their
// padding, are the bytes of one process's, and a checkpoint suits any number of ranks.

// newSharding returns this rank's shards, which start from the adapter's weights.
func (p *parameters) newSharding() *lora.Sharding {
	w := p.options.World
	s := &lora.Sharding{Shards: map[*tensor.Var]*tensor.Var{}, Gather: w.AllGather}
	for _, v := range p.adapter.Vars() {
		whole := v.Value()
		if _, init := (*ir.Var)(v).Storage(); init != nil { // so that v never gets memory
			whole = (*tensor.Tensor)(init)
		}
		size := ceilDiv(whole.Size(), w.Size()*codebook.MomentBlock) * codebook.MomentBlock
		if whole.Size() >= codebook.MinCodedSize {
			size = max(size, codebook.MinCodedSize)
		}
		padded := whole.Reshape(-1).Pad(0, 0, w.Size()*size-whole.Size())
		s.Shards[v] = tensor.NewVar(v.Name(), padded.Slice(0, w.Rank()*size, (w.Rank()+1)*size))
	}
	return s
}

// shardingFor returns the shards under a storage, or nil. All layouts share them.
func (p *parameters) shardingFor(s storage) *lora.Sharding {
	if !s.Sharded || !p.lora.IsFull() {
		return nil
	}
	if p.shards == nil {
		p.shards = p.newSharding()
	}
	return p.shards
}

// isShard reports whether each rank has another part of a Var of state. Counts of steps are the same on all.
func (p *parameters) isShard(v *tensor.Var) bool { return p.sharding != nil && v.Value().Rank() > 0 }

// otherNorms returns the norm of each other rank's gradients, and 0 for this one's. With
// it, this rank's gradients have the norm of the whole.
func (p *parameters) otherNorms(grads []*tensor.Tensor) *tensor.Tensor {
	w := p.options.World
	_, own := optim.ClipNorm(grads, 0)
	isOwn := tensor.Arange(w.Size()).Equal(tensor.Full(tensor.I32, float64(w.Rank())))
	return tensor.Where(isOwn, tensor.Zeros(tensor.F32), w.AllGather(own.Reshape(1)))
}

// readOnRankZero calls f, which may read the state on rank 0, and does nothing on other ranks.
func (p *parameters) readOnRankZero(ctx context.Context, f func() error) error {
	if p.sharding == nil {
		return f()
	}
	return p.onRankZero(ctx, f)
}

// anyRank reports whether any rank says yes, if the ranks must save together. Otherwise each has its own way.
func (p *parameters) anyRank(ctx context.Context, yes bool) (bool, error) {
	if p.sharding == nil {
		return yes, nil
	}
	votes, err := dist.Gather(ctx, p.options.World, yes)
	return slices.Contains(votes, true), err
}
