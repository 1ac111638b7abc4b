package weights

import (
	"hash/fnv"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/heddle-ml/heddle/tensor"
)

// This file draws the weights of a random model, as floats or in the quantised format that its config declares.

// Draw gives each module random weights, as transformers initialises them. Matrices
// have the standard deviation std. Nothing is drawn until a run needs it.
func (ms *Modules) Draw(seed uint64, std float64, o Options) {
	q := o.Declared
	if o.Quant != NoQuant || o.Trainable {
		q = nil
	} else if q != nil && q.Method == bitsAndBytesMethod {
		o.Quant = "nf4"
	}
	for _, t := range ms.Tensors() {
		key := func() *tensor.Tensor { return RandomKey(seed, t.Name) }
		*t.Weight = q.draw(t, key, std)
		if *t.Weight != nil {
			continue
		}
		dtype := o.storageType(t.Module)
		*t.Weight = o.newWeight(t, Stored{dtype, t.Shape, func(start, end int) *tensor.Tensor {
			return t.draw(key(), std).Slice(0, start, end).Cast(dtype)
		}})
	}
	ms.finish(o)
}

func (t Tensor) draw(key *tensor.Tensor, std float64) *tensor.Tensor {
	switch {
	case t.init != nil:
		return t.init(key, t.Shape...)
	case len(t.Shape) == 2, t.isStack():
		return tensor.Normal(key, t.Shape...).MulConst(std)
	}
	return tensor.Zeros(tensor.F32, t.Shape...)
}

// draw returns random values for t in the format that q asks for, or nil if it asks for floats or is nil.
func (q *Quantization) draw(t Tensor, key func() *tensor.Tensor, std float64) *Weight {
	if q == nil || !t.isMatrices() {
		return nil
	}
	i := slices.IndexFunc(q.schemes, func(s scheme) bool { return s.targets(t) })
	if i < 0 || q.ignores(t) {
		return nil
	}
	s := q.schemes[i]
	f := newScaledFormat(t.Shape, t.Shape[len(t.Shape)-2:], s.block, s.code)
	f.scale = s.scale
	return f.draw(t.Name, s.asymmetric, key, std)
}

// draw returns a weight that is about normally distributed.
func (f scaledFormat) draw(name string, asymmetric bool, key func() *tensor.Tensor, std float64) *Weight {
	step, spread := std/f.code.spread(), f.code.spread()
	exponent := min(max(math.Round(math.Log2(step)), 1-e8m0Bias), e8m0Bias)
	if f.scale == e8m0Scales {
		spread = std / math.Exp2(exponent)
	}
	return f.weight(name, tensor.BF16, func(start, end int) scaledArrays {
		down, across := f.grid()
		perBlock := func(dtype tensor.DType, v float64) *tensor.Tensor {
			return tensor.Full(dtype, v, end-start, down, across)
		}
		x := tensor.Normal(key(), f.matrices(), f.out*f.pitch).Slice(0, start, end).MulConst(spread)
		a := scaledArrays{codes: f.code.encode(x).Pack(f.code.bits).Reshape(-1), scales: perBlock(tensor.BF16, step)}
		switch f.scale {
		case e4m3Scales:
			a.scales, a.factors = perBlock(tensor.U8, e4m3One), tensor.Full(tensor.F32, step, end-start, 1, 1)
		case e8m0Scales:
			a.scales = perBlock(tensor.U8, exponent+e8m0Bias)
		case floatScales:
		}
		if asymmetric {
			a.zeros = perBlock(tensor.U8, float64(f.code.midpoint()))
		}
		return a
	})
}

// spread is a standard deviation at which normally distributed numbers use most codes of t.
func (t codeType) spread() float64 {
	switch t {
	case e4m3:
		return 64
	case e2m1:
		return 2
	}
	return float64(t.midpoint()) / 3
}

// encode returns I32 codes near the F32 x. It serves random weights, so it need not find the nearest.
func (t codeType) encode(x *tensor.Tensor) *tensor.Tensor {
	if !t.float {
		limit := float64(t.midpoint() - 1)
		return x.Clamp(-limit, limit).Round().Cast(tensor.I32).Add(i32(t.midpoint()))
	}
	a := x.Abs()
	codes := a.Clamp(e4m3MinNormal, e4m3Max).Bitcast(tensor.I32).Sub(i32(e4m3Rebias)).ShiftRight(i32(e4m3Shift))
	if t == e2m1 { // whose values are evenly spaced up to 2, from there to 4, and from there to 6
		codes = a.MulConst(2).Minimum(a.AddConst(2)).Minimum(a.MulConst(0.5).AddConst(4)).Clamp(0, 7).Round().Cast(tensor.I32)
	}
	return tensor.Where(x.Less(tensor.Zeros(tensor.F32)), codes.Or(i32(t.midpoint())), codes)
}

// RandomKey returns the key of a named stream of random numbers. The key is data and
// not a constant, so all tensors of one shape share the kernel that draws them.
func RandomKey(seed uint64, name string) *tensor.Tensor {
	h := fnv.New64a()
	h.Write([]byte(name))
	return tensor.Scalar(rand.New(rand.NewPCG(seed, h.Sum64())).Int32())
}

// Uniform returns an initialiser of values from lo to hi.
func Uniform(lo, hi float64) Initializer {
	return func(key *tensor.Tensor, shape ...int) *tensor.Tensor {
		return tensor.Uniform(key, shape...).MulConst(hi - lo).AddConst(lo)
	}
}

// FanInUniform is PyTorch's default initialiser: values within ±1/√n, where n is the last size.
func FanInUniform(key *tensor.Tensor, shape ...int) *tensor.Tensor {
	bound := 1 / math.Sqrt(float64(shape[len(shape)-1]))
	return Uniform(-bound, bound)(key, shape...)
}
