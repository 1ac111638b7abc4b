package gguf

import (
	"bytes"
	"io"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/ir"
)

func TestLayout(t *testing.T) {
	data := func(s string) func(io.Writer) error {
		return func(w io.Writer) error {
			_, err := io.WriteString(w, s)
			return err
		}
	}
	var f File
	f.Set("k", []string{"ab"})
	f.Add("a", F16, []int{1, 2}, data("wxyz"))
	f.Add("b", F32, []int{1}, data("1234"))
	var got bytes.Buffer
	require.NoError(t, f.Write(&got))

	u32 := func(n uint32) string { return string(le.AppendUint32(nil, n)) }
	u64 := func(n uint32) string { return u32(n) + u32(0) }
	padded := func(s string) string { return s + strings.Repeat("\x00", (32-len(s)%32)%32) }
	header := "GGUF" + u32(3) + u64(2) + u64(1) +
		u64(1) + "k" + u32(9) + u32(8) + u64(1) + u64(2) + "ab" +
		u64(1) + "a" + u32(2) + u64(2) + u64(1) + u32(1) + u64(0) +
		u64(1) + "b" + u32(1) + u64(1) + u32(0) + u64(32)
	require.Equal(t, padded(header)+padded("wxyz")+padded("1234"), got.String())

	f.Add("short", F32, []int{2}, data("1234"))
	require.ErrorContains(t, f.Write(io.Discard), "short has 4 bytes, not 8")
}

func TestFitting(t *testing.T) {
	require.Equal(t, Q4K, Q4K.Fitting(512))
	require.Equal(t, Q8, Q6K.Fitting(576))
	require.Equal(t, F16, Q4K.Fitting(100))
}

func half(b []byte) float64 { return float64(ir.FromF16(le.Uint16(b))) }

// decoders return element e of a block, as the format defines it.
var decoders = map[Type]func(b []byte, e int) float64{
	F16:  func(b []byte, _ int) float64 { return half(b) },
	BF16: func(b []byte, _ int) float64 { return float64(ir.FromBF16(le.Uint16(b))) },
	Q8:   func(b []byte, e int) float64 { return half(b) * float64(int8(b[2+e])) },
	Q4K: func(b []byte, e int) float64 {
		s, j := b[4:], e/32
		scale, offset := s[j]&63, s[j+4]&63
		if j >= 4 {
			scale, offset = s[j+4]&15+16*(s[j-4]>>6), s[j+4]>>4+16*(s[j]>>6)
		}
		q := b[16+32*(j/2)+e%32] >> (4 * (j % 2)) & 15
		return half(b)*float64(scale)*float64(q) - half(b[2:])*float64(offset)
	},
	Q6K: func(b []byte, e int) float64 {
		h, j := e/128, e%128
		lo, hi := b[64*h+j%64]>>(4*(j/64))&15, b[128+32*h+j%32]>>(2*(j/32))&3
		return half(b[208:]) * float64(int8(b[192+e/16])) * (float64(lo+16*hi) - 32)
	},
}

// relativeError is the root of the squared error over that of the values.
func relativeError(element Type, x []float32) float64 {
	var raw []byte
	for _, v := range x {
		raw = le.AppendUint32(raw, math.Float32bits(v))
	}
	c, encoded := codecs[element], element.Encode(raw)
	var wrong, whole float64
	for i, v := range x {
		d := decoders[element](encoded[i/c.values*c.bytes:], i%c.values) - float64(v)
		wrong, whole = wrong+d*d, whole+float64(v*v)
	}
	return math.Sqrt(wrong / max(whole, 1e-30))
}

func TestEncodingError(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draws := map[string]func(i int) float64{
		"normal":        func(int) float64 { return 0.02 * random.NormFloat64() },
		"uneven groups": func(i int) float64 { return random.NormFloat64() * float64(1+i/32%8) },
		"positive":      func(int) float64 { return 1 + random.Float64() },
		"constant":      func(int) float64 { return -3 },
		"zero":          func(int) float64 { return 0 },
	}
	// Rounding to 2^n levels that span the ±2 deviations of a small normal sample
	// errs by 4/(2^n - 1)/sqrt(12): 7.7% at 4 bits, 1.8% at 6 and 0.45% at 8.
	for element, limit := range map[Type]float64{Q4K: 0.077, Q6K: 0.0184, Q8: 0.006, BF16: 0.002, F16: 0.0003} {
		for name, draw := range draws {
			x := make([]float32, 64*256)
			for i := range x {
				x[i] = float32(draw(i))
			}
			require.Less(t, relativeError(element, x), limit, "type %d on %s values", element, name)
		}
	}
}
