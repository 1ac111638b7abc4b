package layers

import (
	"slices"

	"github.com/heddle-ml/heddle/tensor"
)

// A routerLoad adds up how a pass's softmax routers have used the experts, for the loss that balances them.
type routerLoad struct {
	counted *tensor.Tensor // F32 [tokens, 1]: 1, or 0 for padding
	sums    *tensor.Tensor // [2, experts]: how often each was chosen, and its probabilities; or nil
}

// CountRouting makes p record what [Pass.RouterLoad] returns, for the tokens at which counted is true.
func (p *Pass) CountRouting(counted *tensor.Tensor) {
	p.routers = &routerLoad{counted: counted.Cast(tensor.F32).Unsqueeze(1)}
}

// RouterLoad returns how often each expert was chosen and the sum of its probabilities, over
// all blocks so far. Both are F32 [experts], or nil if p has counted no router.
func (p *Pass) RouterLoad() (choices, probabilities *tensor.Tensor) {
	if p.routers == nil || p.routers.sums == nil {
		return nil, nil
	}
	return p.routers.sums.Slice(0, 0, 1).Squeeze(0), p.routers.sums.Slice(0, 1, 2).Squeeze(0)
}

// record adds one router's probabilities, [tokens, experts], and choices. l may be nil.
func (l *routerLoad) record(probabilities, chosen *tensor.Tensor) {
	if l != nil {
		choices := chosen.OneHot(tensor.F32, probabilities.Dim(1)).Sum(1)
		l.add(tensor.Stack(0, choices.Mul(l.counted).Sum(0), probabilities.Mul(l.counted).Sum(0)))
	}
}

func (l *routerLoad) add(sums *tensor.Tensor) {
	if l.sums != nil {
		sums = l.sums.Add(sums)
	}
	l.sums = sums
}

// A recomputer is [autograd.RecomputeAll] or [autograd.OffloadAll].
type recomputer func(f func([]*tensor.Tensor) []*tensor.Tensor, xs []*tensor.Tensor) []*tensor.Tensor

// recompute runs block in inner, which is p or a pass for some of its tokens, so that the
// backward pass runs it again. No gradient reaches a tensor that such a block has made unless
// it is a result, so the load of its routers leaves it as one, and is added to p's.
func (p *Pass) recompute(how recomputer, inner *Pass, block Block, xs []*tensor.Tensor) []*tensor.Tensor {
	if p.routers == nil {
		return how(func(xs []*tensor.Tensor) []*tensor.Tensor { return block(inner, xs) }, xs)
	}
	routes := false
	ys := how(func(xs []*tensor.Tensor) []*tensor.Tensor {
		own := *inner
		own.routers = &routerLoad{counted: inner.routers.counted}
		ys := block(&own, xs)
		routes = own.routers.sums != nil
		if routes {
			return append(slices.Clip(ys), own.routers.sums)
		}
		return ys
	}, xs)
	if !routes {
		return ys
	}
	p.routers.add(ys[len(ys)-1])
	return ys[:len(ys)-1]
}
