package tensor

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The values of the ops are tested in test/conformance, on every device.

func f32(shape ...int) *Tensor { return Placeholder(F32, shape...) }
func i32(shape ...int) *Tensor { return Placeholder(I32, shape...) }

func TestMisusePanics(t *testing.T) {
	m, key := f32(2, 3), i32()
	attend := func(q, k *Tensor) { Attention(q, k, k, AttentionOptions{}) }
	for message, call := range map[string]func(){
		"Add f32[2 3] and f32[2]: the shapes do not broadcast":                                 func() { m.Add(f32(2)) },
		"Add f32[2 3] and bf16[2 3]: the dtypes differ; cast one of them":                      func() { m.Add(m.Cast(BF16)) },
		"Exp i32[4]: the dtype must be f32 or bf16 or f16":                                     func() { i32(4).Exp() },
		"Where f32[2 3]: the dtype must be bool":                                               func() { Where(m, m, m) },
		"MulConst i32[4]: 0.5 is not a 32-bit integer; cast the tensor to a float":             func() { i32(4).MulConst(0.5) },
		"AddConst i32[4]: 3e+09 is not a 32-bit integer; cast the tensor to a float":           func() { i32(4).AddConst(3e9) },
		"Cast f32[2 3]: invalid dtype":                                                         func() { m.Cast(0) },
		"Bitcast f32[2 3]: it goes between f32 and i32, not to f16":                            func() { m.Bitcast(F16) },
		"expand f32[4294967296 1]: the result, of shape [4294967296 4294967296], is too large": func() { f32(1<<32, 1).Add(f32(1, 1<<32)) },
		"Dequantize f32[3 1 1] and f32[2 1]: the zeros must broadcast to the scales": func() {
			Quantized{Bits: 4, Codes: i32(2, 2), Scale: f32(2, 1), Zero: f32(3, 1, 1)}.Dequantize(F32)
		},
		"Full: invalid dtype":                                                            func() { Zeros(200) },
		"Full: shape [2 -1] is negative or too large":                                    func() { Zeros(F32, 2, -1) },
		"Full: shape [4294967296 0 4294967296] is negative or too large":                 func() { Zeros(F32, 1<<32, 0, 1<<32) },
		"Arange: 2147483648 does not fit i32":                                            func() { Arange(math.MaxInt32 + 1) },
		"FromSlice: 3 values do not fill shape [2 2]":                                    func() { FromSlice([]float32{1, 2, 3}, 2, 2) },
		"Dim f32[2 3]: there is no axis -3":                                              func() { m.Dim(-3) },
		"Reshape f32[2 3]: 6 elements do not fill shape [4 -1]":                          func() { m.Reshape(4, -1) },
		"Unsqueeze f32[2 3]: the result has no axis 3":                                   func() { m.Unsqueeze(3) },
		"Squeeze f32[2 3]: axis 1 does not have size 1":                                  func() { m.Squeeze(-1) },
		"Permute f32[2 3]: [1] does not name every axis":                                 func() { m.Permute(1) },
		"Sum f32[2 3]: [1 -1] names an axis twice":                                       func() { m.Sum(1, -1) },
		"Max f32[2 0]: an empty axis has no maximum or minimum":                          func() { f32(2, 0).Max(1) },
		"Expand f32[2 3]: it does not broadcast to [3]":                                  func() { m.Expand(3) },
		"Slice f32[2 3]: [2:4] is outside axis 1":                                        func() { m.Slice(1, 2, 4) },
		"Pad f32[2 3]: cannot add -1 and 0 zeros":                                        func() { m.Pad(0, -1, 0) },
		"Concat: there is nothing to join":                                               func() { Concat(0) },
		"Concat f32[2 3] and f32[3 2]: they differ in an axis other than 0":              func() { Concat(0, m, m.T()) },
		"MatMul f32[2 3] and f32[2 3]: inner sizes 3 and 2 differ":                       func() { m.MatMul(m) },
		"MatMul f32[2 3] and f32[]: a scalar is not a matrix":                            func() { m.MatMul(f32()) },
		"MatMul f32[2 1 1] and f32[3 1 1]: the leading axes do not broadcast":            func() { f32(2, 1, 1).MatMul(f32(3, 1, 1)) },
		"Gather f32[2 3] and i32[2]: the indices must have the tensor's rank":            func() { m.Gather(0, i32(2)) },
		"Gather f32[0] and i32[2]: no index is within the empty axis 0":                  func() { f32(0).Gather(0, i32(2)) },
		"Scatter i32[1 3] and f32[2 3]: the values do not broadcast to the indices":      func() { m.Scatter(0, i32(1, 1), m) },
		"CrossEntropy f32[2 3] and i32[3]: the labels must have all but the last axis":   func() { m.CrossEntropy(i32(3)) },
		"LinearCrossEntropy f32[2 3] and f32[3 2]: the head must be [classes, hidden]":   func() { m.LinearCrossEntropy(m.T(), i32(2), LossOptions{}) },
		"Attention f32[5 3 8] and f32[5 2 8]: the key heads must divide the query heads": func() { attend(f32(5, 3, 8), f32(5, 2, 8)) },
		"Attention f32[5 2 8] and f32[5 2 4]: the leading axes or the head sizes differ": func() { attend(f32(5, 2, 8), f32(5, 2, 4)) },
		"Dropout f32[2 3]: probability NaN is not in [0, 1)":                             func() { m.Dropout(math.NaN(), key) },
		"Dropout f32[2 3] and i32[3]: the key's axes must be the tensor's leading axes":  func() { m.Dropout(0.5, i32(3)) },
		"Unpack i32[4]: codes have 1, 2, 4 or 8 bits, not 3":                             func() { i32(4).Unpack(3) },
		"Pack i32[4]: the last axis does not divide into groups of 8":                    func() { i32(4).Pack(4) },
		"Set f32[2 3] and f32[3 2]: variable w keeps its shape and dtype":                func() { NewVar("w", m).Set(m.T()) },
	} {
		assert.PanicsWithError(t, "tensor: "+message, call)
	}
}

func TestScanMisusePanics(t *testing.T) {
	x, a, b := f32(4, 2), f32(2, 3), f32(4, 3)
	for message, call := range map[string]func(){
		"f32[4 2] and f32[4 3]: x and delta must both be [steps, channels]":                     func() { SelectiveScan(x, b, a, b, b, ScanOptions{}) },
		"f32[4 2] and f32[3 2]: a must be f32 [channels, states]":                               func() { SelectiveScan(x, x, a.T(), b, b, ScanOptions{}) },
		"f32[4 2] and f32[2 3] and f32[4 3] and f32[4 2]: b and c must both be [steps, states]": func() { SelectiveScan(x, x, a, b, x, ScanOptions{}) },
		"f32[4 2] and i32[4]: Restart must be bool [steps]":                                     func() { SelectiveScan(x, x, a, b, b, ScanOptions{Restart: i32(4)}) },
		"f32[2 3] and f32[3 2]: State must be like a":                                           func() { SelectiveScan(x, x, a, b, b, ScanOptions{State: a.T()}) },
	} {
		assert.PanicsWithError(t, "tensor: SelectiveScan "+message, call)
	}
}

func TestShapeErrorHasBothOperands(t *testing.T) {
	defer func() {
		err, ok := recover().(*ShapeError)
		require.True(t, ok)
		assert.Equal(t, "Mul", err.Op)
		assert.Equal(t, [][]int{{2, 3}, {4}}, err.Shapes)
		assert.Equal(t, []DType{F32, F32}, err.DTypes)
	}()
	f32(2, 3).Mul(f32(4))
}

func TestNegativeAxesCountFromTheEnd(t *testing.T) {
	x := f32(2, 3, 4)
	for want, got := range map[string]*Tensor{
		"f32[2 3]": x.Sum(-1), "f32[3]": x.Max(-1, 0), "i32[2 4]": x.ArgMax(-2), "f32[2 3 4 1]": x.Unsqueeze(-1),
		"f32[4 2 3]": x.Permute(-1, 0, -2), "f32[2 1 4]": x.Slice(-2, 1, 2), "f32[4 3 4]": Concat(-3, x, x),
		"f32[2 5 6 4]": x.Take(-2, i32(5, 6)), "f32[2 3 7]": x.Pad(-1, 1, 2), "f32[6 4]": x.Reshape(-1, 4),
	} {
		assert.Equal(t, want, got.String())
	}
}

func TestShapesAreCopied(t *testing.T) {
	shape := []int{2, 3}
	tensors := []*Tensor{Zeros(F32, shape...), f32(6).Reshape(shape...), f32().Expand(shape...)}
	shape[0] = 7
	for _, x := range tensors {
		x.Shape()[1] = 7
		assert.Equal(t, []int{2, 3}, x.Shape())
	}
}
