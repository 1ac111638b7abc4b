package weights

import (
	"regexp"
	"slices"

	"github.com/heddle-ml/heddle/internal/safetensors"
	"github.com/heddle-ml/heddle/tensor"
)

// A scheme is one way in which a checkpoint stores layers in a scaledFormat. A
// checkpoint of mixed precision has several.
type scheme struct {
	code       codeType
	block      [2]int // as for newScaledFormat
	scale      scaleType
	asymmetric bool
	// These are suffixes, as for sibling. factor is that of a scale for the whole matrix, or "".
	codes, scales, factor string
	divides               bool // by the factor
	// targets reports whether the config asks for this scheme on a weight.
	targets func(Tensor) bool
}

// The suffixes of compressed-tensors, of which other writers use some.
const (
	packedSuffix = "_packed"
	scaleSuffix  = "_scale"
	zeroSuffix   = "_zero_point"
	groupsSuffix = "_g_idx"
)

// format returns the format of r's weight, and what s stores for its codes and its scales.
func (s scheme) format(r *partReader) (f scaledFormat, codes, scales arraySpec) {
	f = newScaledFormat(r.m.Shape, r.matrix, s.block, s.code)
	f.scale = s.scale
	down, across := f.grid()
	bytes := func(dtype safetensors.DType, shape ...int) arraySpec {
		f.pitch = ceilDiv(f.in*s.code.bits, 8) * 8 / s.code.bits
		return arraySpec{s.codes, []safetensors.DType{dtype}, shape}
	}
	switch {
	case s.code == e4m3:
		codes = bytes("F8_E4M3", f.out, f.in)
	case s.codes == mxfp4Codes && f.in%s.block[1] == 0:
		codes = bytes("U8", f.out, across, s.block[1]/2)
	case s.code == e2m1:
		codes = bytes("U8", f.out, ceilDiv(f.in, 2))
	case s.codes == packedSuffix:
		codes = arraySpec{s.codes, []safetensors.DType{"I32"}, []int{f.out, f.words(f.in)}}
	default:
		codes = bytes("I8", f.out, f.in)
	}
	dtypes := [][]safetensors.DType{floatScales: floatTypes, e4m3Scales: {"F8_E4M3"}, e8m0Scales: {"U8", "F8_E8M0"}}
	return f, codes, arraySpec{s.scales, dtypes[s.scale], []int{down, across}}
}

// takeScaled reads a weight in the scheme that its tensors fit, or returns nil if it has
// no scales. The config's lists of layers only break ties: they spell the names of
// whichever class the quantiser loaded, which need not be those of the checkpoint.
func takeScaled(r *partReader, q *Quantization) (*Weight, error) {
	candidates := slices.DeleteFunc(slices.Clone(q.schemes), func(s scheme) bool { return !r.has(s.scales) })
	if len(candidates) == 0 {
		return nil, nil
	}
	fitting := slices.DeleteFunc(slices.Clone(candidates), func(s scheme) bool {
		_, codes, scales := s.format(r)
		return !r.fits(codes) || !r.fits(scales)
	})
	if len(fitting) > 0 { // otherwise take says what is wrong
		candidates = fitting
	}
	if len(candidates) == 1 {
		return candidates[0].take(r)
	}
	return candidates[max(slices.IndexFunc(candidates, func(s scheme) bool { return s.targets(r.m.Tensors()[0]) }), 0)].take(r)
}

func (s scheme) take(r *partReader) (*Weight, error) {
	f, codeSpec, scaleSpec := s.format(r)
	codes, scales, groups := r.take(codeSpec), r.take(scaleSpec), r.takeGroups(groupsSuffix, f)
	var zeros func(start, end int) *tensor.Tensor
	if s.asymmetric {
		zeros = r.takeZeros(f)
	}
	var factors partArray
	if s.factor != "" {
		factors = r.take(arraySpec{s.factor, floatTypes, []int{1, 1}})
	}
	r.drop(zeroSuffix) // which early versions of compressed-tensors saved for symmetric codes too
	r.drop("_shape")
	if r.err != nil {
		return nil, r.err
	}
	// It exports as BF16, which has the range of any scale.
	return f.weight(r.m.WeightName(), tensor.BF16, func(start, end int) scaledArrays {
		a := scaledArrays{codes: codes.words(start, end), scales: scales.read(start, end)}
		if codes.dtype == "I8" { // adding the midpoint to two's complement flips the top bit
			a.codes = a.codes.Xor(i32(-0x7f7f7f80))
		}
		if zeros != nil {
			a.zeros = zeros(start, end)
		}
		if groups != nil {
			a.groups = groups(start, end)
		}
		if s.factor != "" {
			a.factors = factors.read(start, end).Cast(tensor.F32)
		}
		if s.divides {
			a.factors = tensor.Full(tensor.F32, 1).Div(a.factors)
		}
		return a
	}), nil
}

// takeZeros removes compressed-tensors' zero points. They are signed bytes, or else codes
// that are packed along the outputs.
func (r *partReader) takeZeros(f scaledFormat) func(start, end int) *tensor.Tensor {
	down, across := f.grid()
	if bytes := (arraySpec{zeroSuffix, []safetensors.DType{"I8"}, []int{down, across}}); r.fits(bytes) {
		a := r.take(bytes)
		return func(start, end int) *tensor.Tensor {
			return a.read(start, end).Cast(tensor.I32).Add(i32(f.code.midpoint())).Cast(tensor.U8)
		}
	}
	a := r.take(arraySpec{zeroSuffix, []safetensors.DType{"I32"}, []int{f.words(down), across}})
	return func(start, end int) *tensor.Tensor {
		return a.read(start, end).T().Unpack(f.code.bits).Slice(2, 0, down).T().Cast(tensor.U8)
	}
}

// activationScale matches the tensors that say how a server would round activations, keys
// and values. Heddle does not round them.
var activationScale = regexp.MustCompile(`[._](input|output|activation)_(global_)?(scale|zero_point)$|\.(q|k|v|kv|prob)_(scale|zero_point)$|\.[kv]_proj\.[kv]_bias$`)
