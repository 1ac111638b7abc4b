package tensor

import (
	"math"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// LinearAttentionOptions holds the choices of [LinearAttention]. With the zero value there is
// no delta rule, and the tokens are one sequence, which starts from a state of zeros.
type LinearAttentionOptions struct {
	// Scale multiplies the outputs; 0 means 1/sqrt(key size).
	Scale float64
	// Beta, if not nil, selects the delta rule, and is how strongly each token writes. It is of
	// any floats, [..., tokens, heads].
	Beta *Tensor
	// Restart, if not nil, is a Bool that broadcasts to [..., tokens]: whether the state is reset
	// to zero before the token. That describes packed sequences.
	Restart *Tensor
	// State, if not nil, is the state before the first token: F32 [..., heads, keySize, valueSize].
	State *Tensor

	_ [0]func() // not comparable, so that it can gain any field
}

// LinearAttention runs gated linear attention: that of Mamba-2, or with a Beta that of gated
// DeltaNet. Each head has a state S of keySize×valueSize, and each token computes
//
//	S = exp(logDecay)·S
//	u = v, or with the delta rule Beta·(v - kᵀ·S)
//	S = S + k·uᵀ
//	out = Scale·qᵀ·S
//
// It returns the outputs, and the last state in F32. Like out, v is [..., tokens, heads,
// valueSize]; q and k are [..., tokens, keyHeads, keySize], where keyHeads divides heads and each
// serves a run of consecutive heads. logDecay is of any floats, [..., tokens, heads], and is at
// most 0. The delta rule is stable if Beta·|k|² is between 0 and 2. A decay below e⁻⁶⁰ may count
// as 0, and a state that is reset must still be finite.
//
// Tokens are taken 64 at a time, in matmuls whose operands are rounded to the dtype of v. There
// is no second derivative. A single token takes plain ops, which fuse with their neighbours. So
// does each chunk if keySize is above 128, and the graph then grows with the number of tokens.
func LinearAttention(q, k, v, logDecay *Tensor, o LinearAttentionOptions) (out, state *Tensor) {
	stateShape := o.check(q, k, v, logDecay)
	if o.State == nil {
		o.State = Zeros(F32, stateShape...)
	}
	if v.Size() == 0 || k.Size() == 0 {
		return Zeros(v.DType(), v.shape()...), o.State
	}
	if o.Scale == 0 {
		o.Scale = 1 / math.Sqrt(float64(k.Dim(-1)))
	}
	if o.Restart == nil {
		o.Restart = Zeros(Bool)
	}
	lead := v.Rank() - 3
	flat := func(t *Tensor) *Tensor {
		return t.reshape(append([]int{ir.Size(v.shape()[:lead])}, t.shape()[lead:]...))
	}
	o.Restart, o.State = flat(o.Restart.expand(v.shape()[:lead+1])), flat(o.State)
	if o.Beta != nil {
		o.Beta = flat(o.Beta).Cast(F32)
	}
	run := o.byChunks
	if v.Dim(lead) == 1 {
		run = o.oneToken
	}
	out, state = run(flat(q), flat(k), flat(v), flat(logDecay).Cast(F32))
	return out.reshape(v.shape()), state.reshape(stateShape)
}

// check panics unless the operands fit, and returns the shape of the state.
func (o LinearAttentionOptions) check(q, k, v, logDecay *Tensor) []int {
	const op = "LinearAttention"
	floats.require(op, q, k, v)
	lead := v.Rank() - 3
	perHead := func(t *Tensor) bool { return t.DType().IsFloat() && slices.Equal(t.shape(), v.shape()[:lead+2]) }
	switch {
	case lead < 0 || k.Rank() != v.Rank() || !slices.Equal(q.shape(), k.shape()):
		panic(misuse(op, "they must be [..., tokens, heads, size], with q and k alike", q, k, v))
	case !slices.Equal(k.shape()[:lead+1], v.shape()[:lead+1]):
		panic(misuse(op, "the leading axes or the numbers of tokens differ", k, v))
	case k.Dim(-2) == 0 || v.Dim(-2)%k.Dim(-2) != 0:
		panic(misuse(op, "the key heads must divide the value heads", k, v))
	case !perHead(logDecay):
		panic(misuse(op, "logDecay must be floats [..., tokens, heads]", v, logDecay))
	case o.Beta != nil && !perHead(o.Beta):
		panic(misuse(op, "Beta must be floats [..., tokens, heads]", v, o.Beta))
	case o.Restart != nil && (o.Restart.DType() != Bool || !o.Restart.broadcastsTo(v.shape()[:lead+1])):
		panic(misuse(op, "Restart must be bool and broadcast to [..., tokens]", v, o.Restart))
	}
	state := slices.Concat(v.shape()[:lead], []int{v.Dim(-2), k.Dim(-1), v.Dim(-1)})
	if o.State != nil && (o.State.DType() != F32 || !slices.Equal(o.State.shape(), state)) {
		panic(misuse(op, "State must be f32 [..., heads, keySize, valueSize]", k, v, o.State))
	}
	return state
}

// oneToken is the recurrence itself, for operands with one leading axis.
func (o LinearAttentionOptions) oneToken(q, k, v, logDecay *Tensor) (out, state *Tensor) {
	batch, keyHeads, group := k.Dim(0), k.Dim(2), v.Dim(2)/k.Dim(2)
	byHead := func(t *Tensor, rows, cols int) *Tensor {
		return t.Cast(F32).Reshape(batch, keyHeads, group, rows, cols)
	}
	column := func(t *Tensor) *Tensor { return t.Cast(F32).Reshape(batch, keyHeads, 1, k.Dim(3), 1) }
	dot := func(a, b *Tensor) *Tensor { return a.Mul(b).Sum(3).Unsqueeze(3) }
	decay := byHead(Where(o.Restart.Unsqueeze(2), Zeros(F32), logDecay.Exp()), 1, 1)
	q, k, state, u := column(q), column(k), byHead(o.State, k.Dim(3), v.Dim(3)), byHead(v, 1, v.Dim(3))
	read := dot(q, state)
	if o.Beta != nil {
		// One sum for both keeps their reads of a head's state together, so the second comes from the cache.
		both := Concat(3, q.Unsqueeze(3), k.Unsqueeze(3)).Mul(state.Unsqueeze(3)).Sum(4).Split(3, 1)
		read, u = both[0], u.Sub(both[1].Mul(decay)).Mul(byHead(o.Beta, 1, 1))
	}
	out = read.Mul(decay).Add(dot(q, k).Mul(u)).MulConst(o.Scale)
	return out.Cast(v.DType()), state.Mul(decay).Add(k.Mul(u))
}

// byChunks computes, for all chunks side by side, the operands of ir.OpChunkScan that say how
// the tokens of one chunk act on each other. Its operands have one leading axis.
func (o LinearAttentionOptions) byChunks(q, k, v, logDecay *Tensor) (out, state *Tensor) {
	const c = ir.ChunkTokens
	dtype, tokens, heads, keySize, valueSize := v.DType(), v.Dim(1), v.Dim(2), k.Dim(3), v.Dim(3)
	// Tokens and columns of zeros change nothing.
	chunks := func(t *Tensor) *Tensor {
		return t.Pad(1, 0, -tokens&(c-1)).Reshape(append([]int{-1, c}, t.shape()[2:]...)...)
	}
	aligned := func(t *Tensor, axis int) *Tensor { return t.Pad(axis, 0, -t.Dim(axis)&(ir.ChunkAlign-1)) }
	s := chunkScan{q: chunks(aligned(q, 3)), k: chunks(aligned(k, 3)), scale: o.Scale}
	coarse, fine := runningLogDecays(chunks(logDecay).T(), chunks(o.Restart), dtype == F32)
	beta := Full(F32, 1, fine.shape()...)
	if o.Beta != nil {
		beta = chunks(o.Beta).T()
	}
	// decay returns how much is left at each of some tokens of what each token wrote. A token's decay
	// to itself is the constant 1, or its gradient would be two large terms that cancel.
	decay := func(from, to int) *Tensor {
		difference := func(sums *Tensor) *Tensor { return sums.Slice(2, from, to).Unsqueeze(3).Sub(sums.Unsqueeze(2)) }
		i, j := Arange(c).Slice(0, from, to).Unsqueeze(1), Arange(c)
		log := Where(i.Greater(j), difference(coarse).Add(difference(fine)), Where(i.Equal(j), Zeros(F32), Full(F32, math.Inf(-1))))
		return expOrZero(log).Mul(beta.Unsqueeze(2))
	}
	within, fromStart := decay(0, c), expOrZero(coarse.Add(fine))
	scores := func(x *Tensor) *Tensor {
		dots := x.Transpose(1, 2).MatMul(s.k.Permute(0, 2, 3, 1)).Cast(F32)
		return dots.Unsqueeze(2).Mul(s.grouped(within)).reshape(within.shape())
	}
	s.p = scores(s.q).MulConst(o.Scale).Cast(dtype)
	if o.Beta != nil {
		s.t = Where(within.positions(2).Greater(within.positions(3)), scores(s.k).Neg(), Zeros(F32)).inverse(dtype)
	}
	s.factors = [...]*Tensor{
		ir.ChunkQuery: fromStart.MulConst(o.Scale), ir.ChunkErase: fromStart.Neg(),
		ir.ChunkWrite: decay(c-1, c).Squeeze(2), ir.ChunkCarry: fromStart.Slice(2, c-1, c),
		ir.ChunkCoarse: coarse, ir.ChunkFine: fine, ir.ChunkBeta: beta,
	}
	out, state = s.differentiable(chunks(aligned(v, 3)), aligned(aligned(o.State, 2), 3))
	out = out.Reshape(v.Dim(0), -1, heads, out.Dim(3))
	return out.Slice(1, 0, tokens).Slice(3, 0, valueSize), state.Slice(2, 0, keySize).Slice(3, 0, valueSize)
}

// expOrZero is Exp, but 0 below e⁻⁶⁰, which keeps subnormal numbers out of a CPU's matmuls.
func expOrZero(x *Tensor) *Tensor {
	return Where(x.Less(Full(F32, -60)), Full(F32, math.Inf(-1)), x).Exp()
}

// runningLogDecays returns the running sums of logDecay, [chunks, heads, tokens], as two terms.
// restart is [chunks, tokens].
//
// A difference of running sums loses the digits that a large early term takes. So the coarse
// term holds what adds up exactly: a step for each restart, which no decay survives, and if
// precise is set the whole sixteenths of logDecay. The fine term has the rest, and the gradient.
// Its sums start anew at a restart, so that not even a rounding crosses one.
func runningLogDecays(logDecay, restart *Tensor, precise bool) (coarse, fine *Tensor) {
	const least = -64 // of a token's logDecay, which may be -Inf
	i, j := Arange(ir.ChunkTokens).Unsqueeze(1), Arange(ir.ChunkTokens)
	restarts := restart.Unsqueeze(1).And(i.GreaterEqual(j)).Cast(F32).Sum(2).Unsqueeze(1) // up to each token
	included := restarts.T().Equal(restarts).And(i.LessEqual(j)).Cast(F32)
	coarse = restarts.MulConst(2 * least * ir.ChunkTokens)
	logDecay = Where(restart.Unsqueeze(1), Zeros(F32), logDecay.Maximum(Full(F32, least)))
	if precise {
		sixteenths := logDecay.MulConst(16).Round().MulConst(1.0 / 16)
		coarse, logDecay = coarse.Add(sixteenths.MatMul(included)), logDecay.Sub(sixteenths)
	}
	return coarse, logDecay.MatMul(included)
}
