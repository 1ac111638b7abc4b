package layers

import (
	"math"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// NGramEmbedding describes the per-layer embedding of Qwen4's mixtures. The last 2, 3 and more
// tokens are hashed to rows of a table, once for each head. The streams gate what those rows
// hold, and a dilated convolution adds that of nearby tokens.
type NGramEmbedding struct {
	HyperConnections
	Size, Rows int // the width of all heads together, and the table's rows
	ConvKernel int
	EOS        int32 // no n-gram reaches back past it, and it stands for the tokens there

	// An n-gram's hash is the XOR of its ids, newest first, each times one of Multipliers.
	// A head has as many rows as its entry of Moduli, after those of the heads before it. The
	// heads of bigrams come first, and every order has equally many.
	Multipliers, Moduli []int64
}

// The hash has 63 bits, so it is computed in digits. A digit times an id, and a remainder
// with one more digit, must fit in an I32.
const (
	digitBits  = 6
	hashDigits = (63 + digitBits - 1) / digitBits
	// MaxModulus bounds [NGramEmbedding.Moduli].
	MaxModulus = 1 << (31 - digitBits)
)

// Offsets returns the first row of each head.
func (e NGramEmbedding) Offsets() []int64 {
	offsets := make([]int64, len(e.Moduli))
	for i, rows := range e.Moduli[:len(offsets)-1] {
		offsets[i+1] = offsets[i] + rows
	}
	return offsets
}

// New declares such a layer at s. Its state is the last ids, and that of the convolution.
func (e NGramEmbedding) New(s Scope) Layer {
	width, order := e.Streams*e.Hidden, len(e.Multipliers)
	table := Linear{s.In("ple_embedding").In("ngram_embedding").module(weights.Embedding, false, e.Rows, e.Size/len(e.Moduli))}
	keyProj, valueProj := NewLinear(s.In("key_proj"), e.Size, width, false), NewLinear(s.In("value_proj"), e.Size, e.Hidden, false)
	keyNorm, queryNorm, convNorm := e.newNorm(s.In("norm_key")), e.newNorm(s.In("norm_query")), e.newNorm(s.In("norm_conv"))
	conv := newDilatedConv(s.In("conv1d"), width, e.ConvKernel, order, false)
	history := s.state(State{Shape: []int{order - 1, 1}, FP32: true})

	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		embedded := table.Forward(p, e.rows(e.lastIDs(p, history)).Reshape(-1)).Reshape(x.Dim(0), e.Size)
		match := e.split(keyNorm(p, keyProj.Forward(p, embedded)).Mul(queryNorm(p, x))).Sum(2).MulConst(1 / math.Sqrt(float64(e.Hidden)))
		match = match.Cast(tensor.F32)
		root := match.Abs().Maximum(tensor.Full(tensor.F32, 1e-6)).Sqrt()
		gates := tensor.Where(match.Less(tensor.Zeros(tensor.F32)), root.Neg(), root).Sigmoid().Cast(p.DType)
		gated := gates.Unsqueeze(2).Mul(valueProj.Forward(p, embedded).Unsqueeze(1)).Reshape(x.Shape()...)
		return gated.Add(conv(p, convNorm(p, gated)).SiLU())
	}
}

// lastIDs returns each token's id, then that of the token before it, and so on. Each is [tokens, 1].
func (e NGramEmbedding) lastIDs(p *Pass, history *State) []*tensor.Tensor {
	ids, eos := []*tensor.Tensor{p.ids.Unsqueeze(1)}, i32(int(e.EOS))
	earlier := p.recent(history, ids[0].Cast(tensor.F32))
	for back := 1; back < len(e.Multipliers); back++ {
		reaches := p.Positions.GreaterEqual(i32(back)).Unsqueeze(1)
		if back > 1 {
			reaches = reaches.And(ids[back-1].NotEqual(eos))
		}
		ids = append(ids, tensor.Where(reaches, earlier(back).Cast(tensor.I32), eos))
	}
	return ids
}

// rows returns each token's row of the table for each head, [tokens, heads].
func (e NGramEmbedding) rows(ids []*tensor.Tensor) *tensor.Tensor {
	perOrder := len(e.Moduli) / (len(ids) - 1)
	hash, moduli := timesConstant(ids[0], e.Multipliers[0]), i32s(e.Moduli).Split(0, perOrder)
	var heads []*tensor.Tensor
	for back := 1; back < len(ids); back++ {
		for i, digit := range timesConstant(ids[back], e.Multipliers[back]) {
			hash[i] = hash[i].Xor(digit)
		}
		remainder := i32(0)
		for _, digit := range slices.Backward(hash) {
			remainder = remainder.ShiftLeft(i32(digitBits)).Add(digit).Rem(moduli[back-1])
		}
		heads = append(heads, remainder)
	}
	return tensor.Concat(1, heads...).Add(i32s(e.Offsets()))
}

// timesConstant returns the digits of x·c, lowest first.
func timesConstant(x *tensor.Tensor, c int64) (digits []*tensor.Tensor) {
	const digitMask = 1<<digitBits - 1
	carry := i32(0)
	for i := range hashDigits {
		sum := x.Mul(i32(int(c >> (i * digitBits) & digitMask))).Add(carry)
		digits, carry = append(digits, sum.And(i32(digitMask))), sum.ShiftRight(i32(digitBits))
	}
	return digits
}

// i32s returns a vector of constants, which unlike data needs no memory of its own.
func i32s(values []int64) *tensor.Tensor {
	elements := make([]*tensor.Tensor, len(values))
	for i, v := range values {
		elements[i] = i32(int(v))
	}
	return tensor.Stack(0, elements...)
}
