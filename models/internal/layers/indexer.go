package layers

import (
	"cmp"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/tensor"
)

// An Indexer describes Qwen4's sparse attention. A sequence's tokens form consecutive groups.
// Each query sees the complete groups that the indexer scores highest, up to Budget tokens,
// and the incomplete group that it is in. The choice has no gradient.
type Indexer struct {
	Heads, HeadSize   int
	Budget, GroupSize int
	Norm              RMSNorm // of its queries and keys, whatever its Size
}

// An attendFunc is [Pass.attend] for a layer whose input is x.
type attendFunc func(p *Pass, x, q, k, v *tensor.Tensor, o tensor.AttentionOptions) *tensor.Tensor

// declare declares the indexer of a at s. Its state is one more key for each token.
func (ix Indexer) declare(s Scope, a Attention) attendFunc {
	qkProj := NewLinear(s.In("index_qk_proj"), a.Hidden, (ix.Heads+1)*ix.HeadSize, false)
	qkProj.Gate, qkProj.Frozen = true, true
	ix.Norm.Size = ix.HeadSize
	qNorm, kNorm := ix.Norm.New(s.In("q_layernorm")), ix.Norm.New(s.In("k_layernorm"))
	state := s.state(State{Shape: []int{ix.HeadSize}, PerToken: true})

	return func(p *Pass, x, q, k, v *tensor.Tensor, o tensor.AttentionOptions) *tensor.Tensor {
		qk := qkProj.Forward(p, x).Split(1, ix.Heads*ix.HeadSize, ix.HeadSize)
		tokenKeys, keys := p.remember(state, qk[1]), k.Dim(1)
		longest := min(keys, cmp.Or(p.MaxLength, keys))
		if longest < ix.Budget+ix.GroupSize { // no query has more groups than it may see
			return p.attend(q, k, v, 0, o)
		}
		sel := selection{Indexer: ix, positions: p.Positions}
		if p.Cache != nil {
			sel.positions = tensor.Arange(keys)
		}
		sel.queries = p.byRow(p.rotations[a.RoPE].apply(qNorm(p, qk[0].Reshape(x.Dim(0), ix.Heads, ix.HeadSize))))
		means, firsts := sel.pool(tokenKeys)
		sel.groups = a.RoPE.at(firsts, firsts, p.DType).apply(kNorm(p, means).Transpose(0, 1)).Transpose(0, 1)
		sel.start, sel.end = p.visible(0)
		sel.start = sel.start.Expand(sel.end.Shape()...)
		return byToken(sel.attend(p.byRow(q), k, v, o, longest, p.Cache == nil))
	}
}

// A selection is what an indexer knows in one pass. It numbers a group by the index of its
// last token among the keys, divided by the size of groups. Packed sequences start anywhere,
// but their complete groups end at least that size apart, so no two get one number.
type selection struct {
	Indexer
	positions  *tensor.Tensor // of each key in its sequence
	queries    *tensor.Tensor // the indexer's, [rows, length, heads, size]
	groups     *tensor.Tensor // their keys, [rows, groups, size]
	start, end *tensor.Tensor // the keys that each query would see without the indexer, [rows, length]
}

// pool returns the mean of each group's keys, and the position of its first token. Both mean
// nothing for a number that no group has.
func (s selection) pool(keys *tensor.Tensor) (means, firsts *tensor.Tensor) {
	n := s.GroupSize
	groups := (keys.Dim(1) + n - 1) / n
	isLast := s.positions.Rem(i32(n)).Equal(i32(n-1)).Cast(tensor.I32).Pad(0, 0, groups*n-keys.Dim(1))
	last := isLast.Reshape(groups, n).ArgMax(1).Add(tensor.Arange(groups).Mul(i32(n)))
	members := last.Unsqueeze(1).Sub(tensor.Arange(n)).Maximum(i32(0))
	return keys.Take(1, members).Cast(tensor.F32).Mean(2).Cast(keys.DType()), s.positions.Take(0, last).Sub(i32(n - 1))
}

// attend is masked attention, which stores its scores. So it takes the queries in chunks, and
// recomputes each in the backward pass. If packed is set, the queries are at the keys' own
// indices, and a chunk needs no key that lies more than longest before it.
func (s selection) attend(q, k, v *tensor.Tensor, o tensor.AttentionOptions, longest int, packed bool) *tensor.Tensor {
	const leastQueries, mostChunks = 512, 32 // more chunks would take longer to compile than they save
	length := q.Dim(1)
	size := max(leastQueries, (length+mostChunks-1)/mostChunks)
	var results []*tensor.Tensor
	for first := 0; first < length; first += size {
		queries, keys := span{first, min(first+size, length)}, span{0, k.Dim(1)}
		if packed {
			keys = span{max(first-longest, 0) / s.GroupSize * s.GroupSize, queries.to}
		}
		results = append(results, autograd.Recompute(func(q *tensor.Tensor) *tensor.Tensor {
			o.Mask = s.mask(queries, keys).Unsqueeze(1)
			o.Start, o.End = queries.of(s.start).Sub(i32(keys.from)), queries.of(s.end).Sub(i32(keys.from))
			return tensor.Attention(q, keys.of(k), keys.of(v), o)
		}, queries.of(q)))
	}
	return tensor.Concat(1, results...)
}

// A span is an interval of the second axis.
type span struct{ from, to int }

func (s span) of(t *tensor.Tensor) *tensor.Tensor { return t.Slice(1, s.from, s.to) }

// mask returns which of some keys each of some queries sees, [rows, queries, keys]. It means
// nothing for the keys of other sequences and for later ones. keys starts at a multiple of GroupSize.
func (s selection) mask(queries, keys span) *tensor.Tensor {
	n := i32(s.GroupSize)
	groups := span{keys.from / s.GroupSize, (keys.to + s.GroupSize - 1) / s.GroupSize}
	firstGroup := func(start *tensor.Tensor) *tensor.Tensor { // of a sequence, counted from groups.from
		return start.Add(i32(s.GroupSize - 1)).Div(n).Sub(i32(groups.from))
	}
	start := queries.of(s.start).Unsqueeze(2)
	complete := queries.of(s.end).Unsqueeze(2).Sub(start).Div(n)

	q := queries.of(s.queries).Cast(tensor.F32)
	scores := q.Reshape(q.Dim(0), -1, s.HeadSize).MatMul(groups.of(s.groups).Cast(tensor.F32).T())
	scores = scores.Reshape(q.Dim(0), q.Dim(1), s.Heads, -1).ReLU().Sum(2)
	number := tensor.Arange(scores.Dim(2))
	own := number.Sub(firstGroup(start))
	scores = tensor.Where(own.GreaterEqual(i32(0)).And(own.Less(complete)), scores, tensor.Full(tensor.F32, -1))

	// TopK prefers the earlier of equal scores, so its last choice tells which others it made.
	count := min(s.Budget/s.GroupSize, scores.Dim(2))
	best, at := scores.TopK(2, count)
	worst, worstAt := best.Slice(2, count-1, count), at.Slice(2, count-1, count)
	chosen := scores.Greater(worst).Or(scores.Equal(worst).And(number.LessEqual(worstAt)))

	index, position := tensor.Arange(keys.to-keys.from).Add(i32(keys.from)), s.positions.Slice(0, keys.from, keys.to)
	groupOfKey := firstGroup(index.Sub(position)).Add(position.Div(n)).Maximum(i32(0)).Minimum(i32(scores.Dim(2) - 1))
	return chosen.Take(2, groupOfKey).Or(position.GreaterEqual(complete.Mul(n)))
}
