package main

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

// open returns the device that HEDDLE_DEVICE names, or the CPU.
func open(t *testing.T) *jit.Device {
	t.Helper()
	dev, err := jit.Open(cmp.Or(os.Getenv("HEDDLE_DEVICE"), "cpu"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	return dev
}

func read[T tensor.Element](t *testing.T, x *tensor.Tensor) []T {
	t.Helper()
	values, err := tensor.ToSlice[T](x)
	require.NoError(t, err)
	return values
}

func TestScoresMatchLoopsOverTheCodes(t *testing.T) {
	dev, lengths := open(t), []int{512}
	if strings.HasPrefix(dev.Info().ID, "cuda") {
		lengths = append(lengths, 4099, 262144)
	}
	for _, length := range lengths {
		for _, bits := range []int{2, 4, 8} {
			t.Run(fmt.Sprintf("%d rows of %d bits", length, bits), func(t *testing.T) { checkScores(t, dev, length, bits) })
		}
	}
}

func checkScores(t *testing.T, dev *jit.Device, length, bits int) {
	x, b, a := inputs(length)
	q := x.Quantize(bits, dim)
	require.NoError(t, dev.Run(t.Context(), q.Codes, q.Scale, q.Zero, b, a))
	program, err := dev.Compile(nil, scores(q.Dequantize(tensor.F16), b, a))
	require.NoError(t, err)
	assert.Len(t, program.Kernels(), 1, program.Explain())
	assert.Less(t, program.Memory().Workspace, groups*length*dim, "nothing is stored unpacked")
	results, err := program.Run(t.Context())
	require.NoError(t, err)

	got, words := read[float32](t, results[0]), read[int32](t, q.Codes)
	scale, zero, bs, as := read[float32](t, q.Scale), read[float32](t, q.Zero), read[float32](t, b), read[float32](t, a)
	for sample := range 200 {
		h, l := sample%heads, length-1-sample*7919%length
		row, want := h/(heads/groups)*length+l, 0.0
		for k := range dim {
			bit := (row*dim + k) * bits
			element := float64(uint32(words[bit/32])>>(bit%32)&(1<<bits-1))*float64(scale[row]) + float64(zero[row])
			for d := range dim {
				want += element * float64(bs[(h*dim+k)*dim+d]) * float64(as[h*dim+d])
			}
		}
		// Elements, keys and scores are each rounded to 11 bits, and are near 1.
		require.InDelta(t, want, got[h*length+l], 0x1p-11*(4+math.Abs(want)), "head %d, row %d", h, l)
	}
}

func TestMoreBitsLoseLess(t *testing.T) {
	dev := open(t)
	for bits, most := range map[int]float64{2: 60, 4: 12, 8: 0.7} {
		var out strings.Builder
		require.NoError(t, run(t.Context(), &out, dev, 64, bits))
		var percent float64
		_, err := fmt.Sscanf(out.String()[strings.LastIndex(out.String(), "within"):], "within %f", &percent)
		require.NoError(t, err)
		// Rounding to steps of 5.2σ/(2^bits - 1) loses 1/√12 of a step.
		assert.InDelta(t, most*0.85, percent, most*0.15)
	}
}
