package main

import (
	"math"

	"github.com/heddle-ml/heddle/tensor"
)

const (
	rank, alpha       = 16, 16
	ropeBase, epsilon = 10000, 1e-5
)

// A linear layer is a frozen weight with a low-rank correction, B·A.
type linear struct{ weight, a, b *tensor.Var }

func newLinear(name string, key *tensor.Tensor, dtype tensor.DType, in, out int) linear {
	random := func(stream int32, rows int) *tensor.Tensor {
		return tensor.Normal(key.Mix(tensor.Scalar(stream)), rows, in).MulConst(1 / math.Sqrt(float64(in)))
	}
	return linear{
		weight: tensor.NewVar(name, random(0, out).Cast(dtype)),
		// What is trained stays in fp32, which is precise enough for small updates.
		a: tensor.NewVar(name+".a", random(1, rank)),
		b: tensor.NewVar(name+".b", tensor.Zeros(tensor.F32, out, rank)),
	}
}

// project applies each of the layers to x. It multiplies by all their As at once, which reads x once.
func project(x *tensor.Tensor, layers ...linear) (ys []*tensor.Tensor) {
	var as []*tensor.Tensor
	for _, l := range layers {
		as = append(as, l.a.Value())
	}
	lows := x.MatMul(tensor.Concat(0, as...).Cast(x.DType()).T()).MulConst(float64(alpha) / rank)
	for i, l := range layers {
		low, b := lows.Slice(-1, i*rank, (i+1)*rank), l.b.Value().Cast(x.DType())
		ys = append(ys, x.MatMul(l.weight.Value().T()).Add(low.MatMul(b.T()))) // one kernel, with one accumulator
	}
	return ys
}

// A block is one layer of a Llama.
type block struct {
	headSize                     int
	attentionNorm, mlpNorm       *tensor.Var
	q, k, v, out, gate, up, down linear
}

func newBlock(seed *tensor.Tensor, dtype tensor.DType, heads, kvHeads, headSize, inner int) block {
	var count int32
	layer := func(name string, in, out int) linear {
		count++
		return newLinear(name, seed.Mix(tensor.Scalar(count)), dtype, in, out)
	}
	hidden, keys := heads*headSize, kvHeads*headSize
	ones := tensor.Full(dtype, 1, hidden)
	return block{
		headSize, tensor.NewVar("attention norm", ones), tensor.NewVar("mlp norm", ones),
		layer("q", hidden, hidden), layer("k", hidden, keys), layer("v", hidden, keys), layer("out", hidden, hidden),
		layer("gate", hidden, inner), layer("up", hidden, inner), layer("down", inner, hidden),
	}
}

// adapter returns the Vars to train.
func (b block) adapter() (vars []*tensor.Var) {
	for _, l := range []linear{b.q, b.k, b.v, b.out, b.gate, b.up, b.down} {
		vars = append(vars, l.a, l.b)
	}
	return vars
}

// apply takes and returns [batch, length, hidden].
func (b block) apply(x *tensor.Tensor) *tensor.Tensor {
	byHead := func(t *tensor.Tensor) *tensor.Tensor { return t.Reshape(x.Dim(0), x.Dim(1), -1, b.headSize) }
	qkv := project(norm(x, b.attentionNorm), b.q, b.k, b.v)
	mixed := tensor.Attention(rope(byHead(qkv[0])), rope(byHead(qkv[1])), byHead(qkv[2]), tensor.AttentionOptions{Causal: true})
	x = x.Add(project(mixed.Reshape(x.Shape()...), b.out)[0])
	gateUp := project(norm(x, b.mlpNorm), b.gate, b.up)
	return x.Add(project(gateUp[0].SiLU().Mul(gateUp[1]), b.down)[0])
}

func norm(x *tensor.Tensor, weight *tensor.Var) *tensor.Tensor {
	return x.RMSNorm(epsilon).Mul(weight.Value())
}

// rope applies RoPE to x, [batch, length, heads, size]: it rotates the two halves of each
// head by angles that grow with the position.
func rope(x *tensor.Tensor) *tensor.Tensor {
	half := x.Dim(-1) / 2
	rates := tensor.Arange(half).Cast(tensor.F32).MulConst(-math.Log(ropeBase) / float64(half)).Exp()
	angles := tensor.Arange(x.Dim(1)).Cast(tensor.F32).Reshape(-1, 1, 1).Mul(rates)
	cos, sin := angles.Cos().Cast(x.DType()), angles.Sin().Cast(x.DType())
	a, b := x.Slice(-1, 0, half), x.Slice(-1, half, 2*half)
	return tensor.Concat(-1, a.Mul(cos).Sub(b.Mul(sin)), b.Mul(cos).Add(a.Mul(sin)))
}
