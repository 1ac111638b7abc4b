package models

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/tensor"
)

// A groupFormat is what GPTQ and AWQ have in common. An element is
// scale·(code - zero), with a scale and a zero for each output and group of inputs.
//
// The arrays are the codes, [out, words], the scales and the U8 zeros, [out,
// groups], and, unless the groups are runs of neighbours, each input's group.
type groupFormat struct {
	bits, group int
	out, in     int
}

func newGroupFormat(mod *module, q *quantizationFile) groupFormat {
	f := groupFormat{bits: q.Bits, group: q.Group, out: mod.shape[0], in: mod.shape[1]}
	if f.group < 0 || f.group > f.in {
		f.group = f.in
	}
	return f
}

func (f groupFormat) groups() int { return ceilDiv(f.in, f.group) }

// words returns how many hold n codes.
func (f groupFormat) words(n int) int { return ceilDiv(n*f.bits, 32) }

func (f groupFormat) unpack(arrays []*tensor.Tensor) *tensor.Tensor {
	ofEachInput := func(t *tensor.Tensor) *tensor.Tensor {
		if len(arrays) > 3 {
			return t.Take(1, arrays[3])
		}
		return spread(t, f.group, f.in)
	}
	codes, scales, zeros := arrays[0].Unpack(f.bits).Slice(1, 0, f.in), ofEachInput(arrays[1]), ofEachInput(arrays[2])
	return codes.Sub(zeros.Cast(tensor.I32)).Cast(tensor.F32).Mul(scales.Cast(tensor.F32))
}

// take removes the tensors that both methods have. Only the shape of their codes differs.
func (f groupFormat) take(c *checkpoint, mod *module, codeShape ...int) (codes, scales, zeros stored, err error) {
	codes, err1 := c.takeArray(mod.path+".qweight", tensor.I32, codeShape...)
	scales, err2 := c.take(mod.path+".scales", f.groups(), f.out)
	zeros, err3 := c.takeArray(mod.path+".qzeros", tensor.I32, f.groups(), f.words(f.out))
	return codes, scales, zeros, cmp.Or(err1, err2, err3, c.dropZeroBias(mod))
}

// dropZeroBias removes the bias that early versions of AutoGPTQ saved with every
// layer, whether or not the architecture has one.
func (c *checkpoint) dropZeroBias(mod *module) error {
	name := mod.biasName()
	if mod.biased || !c.has(name) {
		return nil
	}
	bias, err := c.take(name, mod.shape[0])
	if err != nil {
		return err
	}
	values, err := tensor.ToSlice[float32](bias.whole())
	if slices.ContainsFunc(values, func(v float32) bool { return v != 0 }) {
		return c.fault(c.file, fmt.Errorf("tensor %q is not zero, and this model has no such bias", name))
	}
	return err
}

// The values of GPTQ's checkpoint_format.
const (
	gptqV1 = "gptq" // which stores each zero less 1
	gptqV2 = "gptq_v2"
)

func (q *quantizationFile) format(otherwise string) string {
	return strings.ToLower(cmp.Or(q.CheckpointFormat, q.Version, q.Format, otherwise))
}

func (q *quantizationFile) checkGroup() error {
	if q.Group < 1 && q.Group != -1 {
		return fmt.Errorf("group_size is %d; it must be positive, or -1 for whole rows", q.Group)
	}
	return nil
}

func checkGPTQ(q *quantizationFile) error {
	switch format := q.format(gptqV1); {
	case q.Bits != 2 && q.Bits != 4 && q.Bits != 8:
		return fmt.Errorf("bits is %d; it must be 2, 4 or 8", q.Bits)
	case format != gptqV1 && format != gptqV2:
		return fmt.Errorf("the format %.50q is not supported; these are: %s, %s", format, gptqV1, gptqV2)
	case q.Rotation != "":
		return fmt.Errorf("the rotation %.50q is not supported", q.Rotation)
	}
	return q.checkGroup()
}

// takeGPTQ reads a layer whose words run along the inputs already, but for its
// zeros, whose words run along the outputs.
func (c *checkpoint) takeGPTQ(mod *module, q *quantizationFile) (*weight, error) {
	if !c.has(mod.path + ".qweight") {
		return nil, nil
	}
	f := newGroupFormat(mod, q)
	codes, scales, zeros, err := f.take(c, mod, f.words(f.in), f.out)
	if err != nil {
		return nil, err
	}
	groupOf, err := c.takeGroups(mod.path+".g_idx", f)
	if err != nil {
		return nil, err
	}
	arrays := func() []*tensor.Tensor {
		words := zeros.whole()
		if q.format(gptqV1) == gptqV1 { // GPTQModel subtracts from whole words, so a zero of 0 borrows from the next
			words = words.Add(i32(int32(math.MaxUint32 / (uint32(1)<<f.bits - 1)))) //nolint:gosec // a 1 in each field
		}
		arrays := []*tensor.Tensor{codes.whole().T(), scales.whole().T(), words.Unpack(f.bits).Slice(1, 0, f.out).T().Cast(tensor.U8)}
		if groupOf != nil {
			arrays = append(arrays, tensor.FromSlice(groupOf))
		}
		return arrays
	}
	return packedWeight(mod.weightName(), packing{arrays, f.unpack}, scales.dtype, mod.shape), nil
}

// takeGroups returns each input's group, or nil if the groups are runs of
// neighbours, as they are without desc_act.
func (c *checkpoint) takeGroups(name string, f groupFormat) ([]int32, error) {
	if !c.has(name) {
		return nil, nil
	}
	s, err := c.takeArray(name, tensor.I32, f.in)
	if err != nil {
		return nil, err
	}
	groupOf, err := tensor.ToSlice[int32](s.whole())
	inRuns := true
	for i, g := range groupOf {
		if g < 0 || int(g) >= f.groups() {
			return nil, c.fault(c.file, fmt.Errorf("tensor %q puts input %d into group %d of %d", name, i, g, f.groups()))
		}
		inRuns = inRuns && int(g) == i/f.group
	}
	if inRuns {
		return nil, err
	}
	return groupOf, nil
}

func checkAWQ(q *quantizationFile) error {
	switch format := q.format("gemm"); {
	case q.Bits != 4:
		return fmt.Errorf("bits is %d; it must be 4", q.Bits)
	case format != "gemm":
		return fmt.Errorf("the version %.50q is not supported; only gemm is", format)
	case !valueOr(q.ZeroPoint, true):
		return errors.New("zero_point must be true")
	}
	return q.checkGroup()
}

// takeAWQ reads a layer whose words run along the outputs, and hold four even
// ones and then four odd ones.
func (c *checkpoint) takeAWQ(mod *module, q *quantizationFile) (*weight, error) {
	if !c.has(mod.path + ".qweight") {
		return nil, nil
	}
	f := newGroupFormat(mod, q)
	codes, scales, zeros, err := f.take(c, mod, f.in, f.words(f.out))
	if err != nil {
		return nil, err
	}
	byOutput := func(s stored) *tensor.Tensor {
		rows := s.shape[0]
		return s.whole().Unpack(f.bits).Reshape(rows, -1, 2, 4).Transpose(2, 3).Reshape(rows, -1).Slice(1, 0, f.out).T()
	}
	arrays := func() []*tensor.Tensor {
		padded := byOutput(codes).Pad(1, 0, roundUp(f.in, 32/f.bits)-f.in)
		return []*tensor.Tensor{padded.Pack(f.bits), scales.whole().T(), byOutput(zeros).Cast(tensor.U8)}
	}
	return packedWeight(mod.weightName(), packing{arrays, f.unpack}, scales.dtype, mod.shape), nil
}
