package ir

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestHalvesRoundToNearestEven goes through every pair of neighbours.
func TestHalvesRoundToNearestEven(t *testing.T) {
	for name, c := range map[string]struct {
		to         func(float32) uint16
		from       func(uint16) float32
		fraction   int // bits
		bias, last int // last has the bits of the largest finite number
	}{
		"bf16": {ToBF16, FromBF16, 7, 127, 0x7f7f},
		"f16":  {ToF16, FromF16, 10, 15, 0x7bff},
	} {
		t.Run(name, func(t *testing.T) {
			value := func(bits int) float64 {
				exp, fraction := bits>>c.fraction, bits%(1<<c.fraction)
				return math.Ldexp(float64(fraction+min(exp, 1)<<c.fraction), max(exp, 1)-c.bias-c.fraction)
			}
			for bits := range c.last + 1 {
				v, tie := float32(value(bits)), float32((value(bits)+value(bits+1))/2)
				below, above := math.Nextafter32(tie, 0), math.Nextafter32(tie, math.MaxFloat32)
				h := uint16(bits)
				got := [...]uint16{c.to(v), c.to(below), c.to(tie), c.to(above), c.to(-above)}
				if want := [...]uint16{h, h, h + h&1, h + 1, h + 1 | 0x8000}; got != want || c.from(h) != v || c.from(h|0x8000) != -v {
					require.Failf(t, "wrong conversion", "%#04x is %v, not %v; near it: %x, not %x", h, c.from(h), v, got, want)
				}
			}
			assert.True(t, math.IsInf(float64(c.from(c.to(float32(math.Inf(-1))))), -1))
			for _, nan := range []uint32{0x7f800001, 0x7fc00000, 0xffffffff} {
				assert.True(t, math.IsNaN(float64(c.from(c.to(math.Float32frombits(nan))))), "%#x", nan)
			}
		})
	}
}

func TestRound(t *testing.T) {
	for _, c := range []struct {
		dtype    DType
		in, want float64
	}{
		{F32, 1 + 0x1p-24, 1}, {BF16, 257, 256}, {F16, 65520, math.Inf(1)},
		{I32, -2.9, -2}, {I32, 1e10, math.MaxInt32}, {I32, math.Inf(-1), math.MinInt32}, {I32, math.NaN(), 0},
		{I8, 200, -56}, {I8, 1e10, -1}, {U8, -1.5, 255}, {U8, 256, 0},
		{Bool, 0.1, 1}, {Bool, math.NaN(), 1}, {Bool, math.Copysign(0, -1), 0},
	} {
		assert.Equal(t, c.want, c.dtype.Round(c.in), "%v of %v", c.dtype, c.in)
	}
}

// TestPhilox has the known answers that come with Random123.
func TestPhilox(t *testing.T) {
	assert.Equal(t, uint32(0xff1dae59), Philox(0, 0, 0))
	assert.Equal(t, uint32(0x2c3f628b), Philox(math.MaxUint32, math.MaxUint32, math.MaxUint32))
	assert.Equal(t, uint32(0xdd7ce038), Philox(0x13198a2e, 0x243f6a88, 0x85a308d3))
}
