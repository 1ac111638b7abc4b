package weights_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/internal/safetensors"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/gguf"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// ggmlElement returns element i of a block.
func ggmlElement(kind gguf.Type, b []byte, i int) float32 {
	half := func(at int) float32 { return ir.FromF16(binary.LittleEndian.Uint16(b[at:])) }
	bits := func(at, shift, n int) int { return int(b[at]) >> shift & (1<<n - 1) }
	nibble := func(at int) int { return bits(at+i%16, i/16*4, 4) }
	twoBits := func(at int) int { return bits(at+i/128*32+i%32, i/32%4*2, 2) }
	sixBits := func(at, shift int) float32 { // a scale or a min of Q4_K
		if j := i / 32; j >= 4 {
			return float32(bits(8+j, shift, 4) | bits(at+j-4, 6, 2)<<4)
		}
		return float32(bits(at+i/32, 0, 6))
	}
	affine := func(q int) float32 { return float32(half(0)*sixBits(4, 0)*float32(q)) - float32(half(2)*sixBits(8, 4)) }
	switch kind {
	case gguf.Q4:
		return half(0) * float32(nibble(2)-8)
	case gguf.Q5Min:
		return float32(half(0)*float32(nibble(8)|bits(4+i/8, i%8, 1)<<4)) + half(2)
	case gguf.Q8:
		return half(0) * float32(int8(b[2+i]))
	case gguf.Q2K:
		return float32(half(80)*float32(bits(i/16, 0, 4))*float32(twoBits(16))) - float32(half(82)*float32(bits(i/16, 4, 4)))
	case gguf.Q3K:
		scale := bits(96+i/16%8, i/128*4, 4) | bits(104+i/16%4, i/64*2, 2)<<4
		return half(108) * float32(scale-32) * float32(twoBits(32)+4*bits(i%32, i/32, 1)-4)
	case gguf.Q4K:
		return affine(bits(16+i/64*32+i%32, i/32%2*4, 4))
	case gguf.Q5K:
		return affine(bits(48+i/64*32+i%32, i/32%2*4, 4) | bits(16+i%32, i/32, 1)<<4)
	case gguf.Q6K:
		return half(208) * float32(int8(b[192+i/16])) * float32(bits(i/128*64+i%64, i/64%2*4, 4)|twoBits(128)<<4-32)
	case gguf.MXFP4:
		return float32(math.Ldexp(e2m1(byte(nibble(1))), int(b[0])-127))
	default:
		panic(kind)
	}
}

// ggmlWeight returns a weight of random blocks, in which llama.cpp has swapped runs of 8
// inputs if swapped is set, and its values.
func ggmlWeight(t *testing.T, kind gguf.Type, out, in int, swapped bool) (*weights.Weight, []float32) {
	values, size := kind.Block()
	r := rand.New(rand.NewPCG(1, 2))
	raw := draw(out*in/values*size, func() byte { return byte(r.Uint32()) })
	for _, at := range map[gguf.Type][]int{gguf.Q2K: {81, 83}, gguf.Q3K: {109}, gguf.Q6K: {209}}[kind] {
		for ; at < len(raw); at += size {
			raw[at] &^= 0x60 // which keeps an F16 small
		}
	}
	for block := 0; block < len(raw); block += size {
		raw[block+1] &^= 0x60
		raw[block+3] &^= 0x60
		if kind == gguf.MXFP4 {
			raw[block] = 120 + raw[block]%8
		}
	}
	want, p := make([]float32, out*in), weights.GGUFLayout{Names: []string{"w"}, Shapes: [][]int{{out, in}}}
	for i := range want {
		at := i
		if swapped {
			at, p.Inputs = i/32*32+[]int{0, 2, 1, 3}[i/8%4]*8+i%8, weights.Swap{A: 2, B: 2, Run: 8}
		}
		want[at] = ggmlElement(kind, raw[i/values*size:], i%values)
	}
	info := safetensors.Info{Name: "w", DType: safetensors.DType(kind.String()), Shape: p.Shapes[0]}
	c := &weights.Checkpoint{Tensors: map[string]safetensors.Tensor{"w": {Info: info, Data: io.NewSectionReader(bytes.NewReader(raw), 0, int64(len(raw)))}}}
	m := &weights.Module{Path: "up_proj", Shape: info.Shape}
	require.NoError(t, (&weights.Modules{All: []*weights.Module{m}}).LoadGGUF(c, func(weights.Tensor) weights.GGUFLayout { return p }, weights.Options{}))
	return m.Weight, want
}

var ggmlKinds = []gguf.Type{gguf.Q4, gguf.Q5Min, gguf.Q8, gguf.Q2K, gguf.Q3K, gguf.Q4K, gguf.Q5K, gguf.Q6K, gguf.MXFP4}

func TestGGMLBlocksAreExact(t *testing.T) {
	dev := fixture.OpenCPU(t)
	for _, kind := range ggmlKinds {
		for _, swapped := range []bool{false, true} {
			w, want := ggmlWeight(t, kind, 3, 512, swapped)
			require.True(t, w.Packed())
			require.Equal(t, want, fixture.Values(t, dev, w.Floats()), "%v, swapped: %v", kind, swapped)
		}
	}
}

func TestDecodingDequantisesGGMLBlocksInRegisters(t *testing.T) {
	dev, err := jit.Open("sim", jit.Options{Target: "sm_75"})
	require.NoError(t, err)
	defer func() { require.NoError(t, dev.Close()) }()
	const out, in = 16, 512
	for _, kind := range []gguf.Type{gguf.Q4K, gguf.Q5K, gguf.MXFP4} {
		w, values := ggmlWeight(t, kind, out, in, false)
		x := tensor.Placeholder(tensor.F16, 1, in)
		program, err := dev.Compile([]*tensor.Tensor{x}, x.MatMul(w.Floats().Cast(tensor.F16).T()))
		require.NoError(t, err)
		require.Less(t, program.Memory().Workspace, out*in, kind)

		picked := tensor.Scalar[int32](301).OneHot(tensor.F16, in).Reshape(1, in).MatMul(w.Floats().Cast(tensor.F16).T())
		for row, got := range fixture.Values(t, dev, picked) {
			require.InDelta(t, ir.F16.Round(float64(values[row*in+301])), got, 0, kind)
		}
	}
}
