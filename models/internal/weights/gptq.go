package weights

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/internal/safetensors"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/tensor"
)

// This file reads GPTQ and AWQ. Both have a scale and a zero point for each output and
// group of inputs, in arrays of [groups, out].

const groupCodes = ".qweight"

var wordType = []safetensors.DType{"I32"}

// takeGroupArrays removes the tensors that both methods have. Only the shape of their codes differs.
func (r *partReader) takeGroupArrays(f scaledFormat, codeShape ...int) (codes, scales, zeros partArray) {
	_, groups := f.grid()
	codes = r.take(arraySpec{groupCodes, wordType, codeShape})
	scales = r.take(arraySpec{".scales", floatTypes, []int{groups, f.out}})
	zeros = r.take(arraySpec{".qzeros", wordType, []int{groups, f.words(f.out)}})
	r.dropZeroBias()
	return codes, scales, zeros
}

// dropZeroBias removes the bias that early versions of AutoGPTQ saved with every
// layer, whether or not the architecture has one.
func (r *partReader) dropZeroBias() {
	if r.m.Biased || !r.has(".bias") {
		return
	}
	bias := r.take(arraySpec{".bias", floatTypes, r.matrix[:1]})
	if r.err != nil {
		return
	}
	var values []float32
	values, r.err = tensor.ToSlice[float32](bias.read(0, len(r.names)))
	if i := slices.IndexFunc(values, func(v float32) bool { return v != 0 }); i >= 0 {
		r.err = r.c.Errorf("tensor %q is not zero, and this model has no such bias", sibling(r.names[i/r.matrix[0]], ".bias"))
	}
}

// The values of GPTQ's checkpoint_format.
const (
	gptqV1 = "gptq" // which stores each zero point minus 1
	gptqV2 = "gptq_v2"
)

func (q *Quantization) format(otherwise string) string {
	return strings.ToLower(cmp.Or(q.CheckpointFormat, q.Version, q.Format, otherwise))
}

func (q *Quantization) parseGroup() error {
	if q.Group < 1 && q.Group != -1 {
		return fmt.Errorf("group_size is %d; it must be positive, or -1 for whole rows", q.Group)
	}
	q.schemes = []scheme{{code: codeType{bits: q.Bits}, block: [2]int{1, max(q.Group, 0)}, asymmetric: true, targets: Tensor.isQuantizable}}
	return nil
}

func (q *Quantization) groupFormat(r *partReader) scaledFormat {
	return newScaledFormat(r.m.Shape, r.matrix, q.schemes[0].block, q.schemes[0].code)
}

func parseGPTQ(q *Quantization) error {
	switch format := q.format(gptqV1); {
	case q.Bits != 2 && q.Bits != 4 && q.Bits != 8:
		return fmt.Errorf("bits is %d; it must be 2, 4 or 8", q.Bits)
	case format != gptqV1 && format != gptqV2:
		return fmt.Errorf("the format %.50q is not supported; these are: %s, %s", format, gptqV1, gptqV2)
	case q.Rotation != "":
		return fmt.Errorf("the rotation %.50q is not supported", q.Rotation)
	}
	return q.parseGroup()
}

// takeGPTQ reads a layer whose codes are packed along the inputs, as heddle's are,
// and whose zeros are packed along the outputs.
func takeGPTQ(r *partReader, q *Quantization) (*Weight, error) {
	if !r.has(groupCodes) {
		return nil, nil
	}
	f := q.groupFormat(r)
	codes, scales, zeros := r.takeGroupArrays(f, f.words(f.in), f.out)
	groups := r.takeGroups(".g_idx", f)
	if r.err != nil {
		return nil, r.err
	}
	return f.weight(r.m.WeightName(), scales.element(), func(start, end int) scaledArrays {
		words := zeros.read(start, end)
		if q.format(gptqV1) == gptqV1 { // GPTQModel subtracts from whole words, so a zero of 0 borrows from the next
			words = words.Add(i32(int32(math.MaxUint32 / (uint32(1)<<q.Bits - 1)))) // a 1 in each field
		}
		a := scaledArrays{
			codes: codes.read(start, end).T().Reshape(-1), scales: scales.read(start, end).T(),
			zeros: words.Unpack(q.Bits).Slice(2, 0, f.out).T().Cast(tensor.U8),
		}
		if groups != nil {
			a.groups = groups(start, end)
		}
		return a
	}), nil
}

func parseAWQ(q *Quantization) error {
	switch format := q.format("gemm"); {
	case q.Bits != 4:
		return fmt.Errorf("bits is %d; it must be 4", q.Bits)
	case format != "gemm":
		return fmt.Errorf("the version %.50q is not supported; only gemm is", format)
	case !pyjson.ValueOr(q.ZeroPoint, true):
		return errors.New("zero_point must be true")
	}
	return q.parseGroup()
}

// takeAWQ reads a layer that is packed along the outputs. Each word holds four even
// outputs and then four odd ones.
func takeAWQ(r *partReader, q *Quantization) (*Weight, error) {
	if !r.has(groupCodes) {
		return nil, nil
	}
	f := q.groupFormat(r)
	codes, scales, zeros := r.takeGroupArrays(f, f.in, f.words(f.out))
	if r.err != nil {
		return nil, r.err
	}
	return f.weight(r.m.WeightName(), scales.element(), func(start, end int) scaledArrays {
		byOutput := func(a partArray) *tensor.Tensor {
			fields := a.read(start, end).Unpack(q.Bits).Reshape(-1, 2, 4).T()
			return fields.Reshape(end-start, a.shape[0], -1).Slice(2, 0, f.out).T()
		}
		return scaledArrays{
			codes:  byOutput(codes).Pad(2, 0, f.pitch-f.in).Pack(q.Bits).Reshape(-1),
			scales: scales.read(start, end).T(), zeros: byOutput(zeros).Cast(tensor.U8),
		}
	}), nil
}
