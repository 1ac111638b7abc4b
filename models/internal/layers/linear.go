package layers

import (
	"slices"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// This file, input.go, stacked.go and absorb.go are the only ones that know about adapters and about how weights
// are stored. Other layers get their matmuls from Linear, and any other tensor from [Pass.weight] and [Pass.bias].

// A Linear is x·Wᵀ + b, plus what the pass's adapter adds. An embedding is one too,
// whose input is one-hot and given as ids, so that its matmuls are lookups.
type Linear struct{ *weights.Module }

// NewLinear declares a linear layer at s.
func NewLinear(s Scope, in, out int, biased bool) Linear {
	return Linear{s.module(weights.Linear, biased, out, in)}
}

// Forward is a [Layer].
func (l Linear) Forward(p *Pass, x *tensor.Tensor) *tensor.Tensor { return l.forward(p, &input{x: x}) }

func (l Linear) forward(p *Pass, in *input) *tensor.Tensor {
	x := in.x
	if p.Stack != nil {
		return l.stacked(p, x)
	}
	// LoRA's first matmul comes before the base's, so that its second can continue in
	// the accumulator of the base's.
	pair, lowRank := p.Adapter.Pair(l.Module), in.lowRank[l.Module]
	if lowRank == nil {
		_, lowRank = l.lora(p, x)
	}
	y := l.base(p, in)
	if pair != nil {
		y = y.Add(lowRank.MatMul(pair.B.Value().Cast(p.DType).T()))
	}
	if pair != nil && pair.Magnitude != nil {
		y = l.dora(p, pair, x, y)
	}
	return l.addBias(p, y)
}

// base returns x·Wᵀ, with whatever the adapter has in place of W or of its rows.
func (l Linear) base(p *Pass, in *input) *tensor.Tensor {
	x, rows := in.x, p.Adapter.TokenRows(l.Module)
	if l.Kind == weights.Embedding {
		return l.detachPadding(x, rows.Embed(p.Adapter.Weight(l.Module).Floats(), x, p.DType))
	}
	return rows.Logits(x, in.times(p, l.Module))
}

// detachPadding returns the rows that were looked up for ids, with no gradient through those of the
// padding token. PEFT passes padding_idx on to its own lookups, of LoRA's A and of trained rows.
func (l Linear) detachPadding(ids, rows *tensor.Tensor) *tensor.Tensor {
	if l.Padding == nil {
		return rows
	}
	return tensor.Where(ids.Equal(i32(*l.Padding)).Unsqueeze(1), autograd.StopGradient(rows), rows)
}

func (l Linear) addBias(p *Pass, y *tensor.Tensor) *tensor.Tensor {
	if !l.Biased {
		return y
	}
	return y.Add(p.bias(l.Module))
}

// lora returns l's LoRA pair and scale·dropout(x)·Aᵀ, which is [tokens, rank]. Both
// are nil if l has no pair. As in PEFT, an embedding has no dropout.
func (l Linear) lora(p *Pass, x *tensor.Tensor) (*lora.Pair, *tensor.Tensor) {
	pair := p.Adapter.Pair(l.Module)
	if pair == nil {
		return nil, nil
	}
	return pair, l.project(p, l.dropout(p, pair, x), pair.A.Value()).MulConst(pair.Scale)
}

// loraTogether is [Linear.lora] for layers that read one x. It multiplies by all their As at once, so
// that x is read once in each direction. It returns nil if that does not suit their pairs.
func loraTogether(p *Pass, x *tensor.Tensor, linears []Linear) map[*weights.Module]*tensor.Tensor {
	linears = slices.DeleteFunc(slices.Clone(linears), func(l Linear) bool { return p.Adapter.Pair(l.Module) == nil })
	if len(linears) < 2 || p.Stack != nil {
		return nil
	}
	var as []*tensor.Tensor
	var ranks []int
	scale := p.Adapter.Pair(linears[0].Module).Scale
	for _, l := range linears {
		pair := p.Adapter.Pair(l.Module)
		a := pair.A.Value()
		if p.DropoutKeys != nil && pair.Dropout > 0 || pair.Scale != scale {
			return nil
		}
		as, ranks = append(as, a), append(ranks, a.Dim(0))
	}
	lowRank := map[*weights.Module]*tensor.Tensor{}
	for i, part := range linears[0].project(p, x, tensor.Concat(0, as...)).MulConst(scale).Split(1, ranks...) {
		lowRank[linears[i].Module] = part
	}
	return lowRank
}

// project returns x·aᵀ for the A of a pair.
func (l Linear) project(p *Pass, x, a *tensor.Tensor) *tensor.Tensor {
	if l.Kind == weights.Embedding {
		return l.detachPadding(x, a.T().Take(0, x).Cast(p.DType))
	}
	return x.MatMul(a.Cast(p.DType).T())
}

// dropout returns the input of l's pair, which is x itself if nothing is dropped.
func (l Linear) dropout(p *Pass, pair *lora.Pair, x *tensor.Tensor) *tensor.Tensor {
	if p.DropoutKeys == nil || l.Kind == weights.Embedding {
		return x
	}
	keys := p.DropoutKeys.Mix(i32(l.Index))
	if pair.Dropout == 0 || x.Dim(1)%32 != 0 || l.Block < p.Recompute {
		return x.Dropout(pair.Dropout, keys)
	}
	// Three kernels need the mask, and drawing it takes far longer than reading x. So it is drawn
	// once and kept, a bit for each element, unless the block is to keep nothing.
	kept := tensor.Uniform(keys, x.Dim(1)).GreaterEqual(tensor.Full(tensor.F32, pair.Dropout)).Cast(tensor.I32).Pack(1)
	return tensor.Where(kept.Unpack(1).Cast(tensor.Bool), x.MulConst(1/(1-pair.Dropout)), tensor.Zeros(x.DType()))
}

// dora applies DoRA's gain to y, the sum of the base's output and the pair's. With dropout,
// PEFT gives all that the gain changes the dropped input, at the cost of a second matmul.
func (l Linear) dora(p *Pass, pair *lora.Pair, x, y *tensor.Tensor) *tensor.Tensor {
	w := p.weight(l.Module, p.DType)
	gain := pair.Gain(l.Module, w)
	y = y.Cast(tensor.F32).Mul(gain)
	if dropped := l.dropout(p, pair, x); dropped != x {
		y = y.Add(dropped.Sub(x).MatMul(w.T()).Cast(tensor.F32).Mul(gain.AddConst(-1)))
	}
	return y.Cast(p.DType)
}

// operands returns two matrices for which left·rightᵀ is l.Forward(p, x), without a
// bias. A fused loss takes a single matmul, so LoRA joins it as more columns along K.
// Adding B·A into the weight instead would round a small update away, and leave no
// place for dropout.
func (l Linear) operands(p *Pass, x *tensor.Tensor) (left, right *tensor.Tensor) {
	pair, lowRank := l.lora(p, x)
	w := p.weight(l.Module, p.DType)
	switch {
	case pair == nil:
		return p.Adapter.TokenRows(l.Module).Operands(x, w)
	case pair.Magnitude == nil:
		return tensor.Concat(1, x, lowRank), tensor.Concat(1, w, pair.B.Value().Cast(p.DType))
	}
	gain := pair.Gain(l.Module, w).Unsqueeze(1)
	change := w.Cast(tensor.F32).Mul(gain.AddConst(-1)).Cast(p.DType)
	return tensor.Concat(1, x, l.dropout(p, pair, x), lowRank), tensor.Concat(1, w, change, pair.B.Value().Mul(gain).Cast(p.DType))
}

// An expertLinear is a matrix for each of some experts. Their biases, if any, are added by [newMixer].
type expertLinear struct{ *weights.Module }

// newExpertLinear declares one at s. parts are as in [weights.Module].
func newExpertLinear(s Scope, experts, in, out int, parts ...string) expertLinear {
	m := s.module(weights.Experts, false, experts, out, in)
	m.Parts = parts
	return expertLinear{m}
}

// forward applies to each block of x, [blocks, rows, in], the expert that the I32 vector
// experts gives it. The matmuls read the picked matrices in place.
func (l expertLinear) forward(p *Pass, x, experts *tensor.Tensor) *tensor.Tensor {
	apply := func(x, w *tensor.Tensor) *tensor.Tensor { return x.MatMul(w.Cast(p.DType).Take(0, experts).T()) }
	in := &input{x: x, experts: experts}
	var a, b, lowRank *tensor.Tensor // which comes first, as in [Linear.Forward]
	switch pair, stacked := p.Adapter.Pair(l.Module), p.Stack.Pair(l.Module); {
	case pair != nil:
		a, b = pair.PerExpert(l.Shape[0])
		lowRank = apply(x, a).MulConst(pair.Scale)
	case stacked != nil:
		a, b = stacked.Matrices()
		lowRank = stacked.Select(apply(x, a), p.Slots)
	default:
		return in.times(p, l.Module)
	}
	return in.times(p, l.Module).Add(apply(lowRank, b))
}

// weight returns the adapter's copy of a module's weight, or else the base's, dequantised.
func (p *Pass) weight(m *weights.Module, dtype tensor.DType) *tensor.Tensor {
	return p.Adapter.Weight(m).Floats().Cast(dtype)
}

func (p *Pass) bias(m *weights.Module) *tensor.Tensor {
	return p.Adapter.Resolve(m.BiasName(), m.Bias).Floats().Cast(p.DType)
}

// newProjections declares linear layers that all read one input, with the given names
// and numbers of outputs. If fused is not "", the checkpoint stacks them under that
// name instead. The returned function gives their results in order.
func newProjections(s Scope, in int, biased bool, fused string, names []string, outs ...int) func(*Pass, *tensor.Tensor) []*tensor.Tensor {
	if fused != "" {
		total := 0
		for _, out := range outs {
			total += out
		}
		stacked := NewLinear(s.In(fused), in, total, biased)
		return func(p *Pass, x *tensor.Tensor) []*tensor.Tensor { return stacked.Forward(p, x).Split(1, outs...) }
	}
	var linears []Linear
	for i, name := range names {
		linears = append(linears, NewLinear(s.In(name), in, outs[i], biased))
	}
	return func(p *Pass, x *tensor.Tensor) (ys []*tensor.Tensor) {
		shared := &input{x: x, lowRank: loraTogether(p, x, linears)}
		for _, l := range linears {
			ys = append(ys, l.forward(p, shared))
		}
		return ys
	}
}
