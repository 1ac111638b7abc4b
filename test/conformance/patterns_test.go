package conformance

import (
	"fmt"
	"slices"
	"testing"

	"github.com/heddle-ml/heddle/tensor"
	"github.com/heddle-ml/heddle/test/conformance/twin"
)

// These are the graphs that the planner rewrites, or that have kernels of their own.

func TestTransposes(t *testing.T) {
	t.Parallel()
	for i, shape := range [][]int{{2, 72, 136}, {3, 17, 131}, {1, 66, 20}} {
		for _, d := range []tensor.DType{twin.Floats[i], twin.Integers[i]} {
			each(t, fmt.Sprint(d, shape), func(r *rig) {
				x, y, z := r.gaussian(d, shape...), r.gaussian(d, shape...), r.gaussian(d, shape...)
				plain := r.gaussian(d, shape[0], shape[2], shape[1])
				r.check(is("last axes", x.T()), is("outer axes", y.Permute(2, 0, 1)), is("of a slice", z.Slice(2, 1, shape[2]).T()))
				r.check(is("three fused", x.T().Add(y.T()).Mul(plain).Add(z.T())))
			})
		}
	}
	for _, d := range []tensor.DType{tensor.F32, tensor.BF16} {
		each(t, "again and again in "+d.String(), func(r *rig) {
			x := r.gaussian(d, 12, 35)
			for range 60 {
				x = x.T().Reshape(12, 35)
			}
			r.check(is("shuffled", x))
		})
	}
}

func TestOddMatMulsArePadded(t *testing.T) {
	t.Parallel()
	for i, l := range layouts {
		each(t, string(l), func(r *rig) {
			d, m, n, k := twin.Floats[i%3], 259, 250+i, 263
			a, b := l.operands(m, n, k, func(shape ...int) *twin.Value { return r.gaussian(d, shape...) })
			lora := r.gaussian(d, m, 3).MatMul(r.gaussian(d, 3, n))
			r.check(is("with a bias", a.MatMul(b).Add(lora).Add(r.gaussian(d, n))))
		})
	}
}

func TestWindowsAsOperands(t *testing.T) {
	t.Parallel()
	for i, c := range []struct{ channels, stride int }{{16, 1}, {8, 2}, {3, 1}} {
		for _, d := range []tensor.DType{twin.Floats[i], tensor.BF16} {
			each(t, fmt.Sprintf("%v %+v", d, c), func(r *rig) {
				x, w := r.gaussian(d, 2, 9, 11, c.channels), r.gaussian(d, 9*c.channels, 40)
				padded := x.Pad(1, 1, 1).Pad(2, 1, 1)
				unfolded := padded.Unfold(2, 3, c.stride, 1).Unfold(1, 3, c.stride, 1).Permute(0, 1, 3, 2, 4, 5)
				var taps []*twin.Value
				for tap := range 9 {
					taps = append(taps, padded.Slice(1, tap/3, tap/3+9).Slice(2, tap%3, tap%3+11))
				}
				convolve := func(name string, patches *twin.Value) []claim {
					return r.withGradients(name, patches.Reshape(size(patches.Shape())/9/c.channels, 9*c.channels).MatMul(w), x, w)
				}
				r.check(slices.Concat(convolve("unfolded", unfolded), convolve("sliced", twin.Concat(3, taps...)))...)

				var sum *twin.Value
				for i, tap := range taps {
					term := tap.Reshape(2*9*11, c.channels).MatMul(w.Slice(0, i*c.channels, (i+1)*c.channels))
					if i > 0 {
						term = sum.Add(term)
					}
					sum = term
				}
				r.check(r.withGradients("by taps", sum, x, w)...)
			})
		}
	}
}

func TestManySlices(t *testing.T) {
	t.Parallel()
	for _, d := range []tensor.DType{tensor.F32, tensor.BF16} {
		each(t, "an unrolled RNN in "+d.String(), func(r *rig) {
			x, w := r.gaussian(d, 20, 3, 24), twin.Gaussian(r.rand, d, 0.02, 12, 12)
			h := r.gaussian(d, 3, 12)
			var states []*twin.Value
			for step := range 20 {
				in := x.Slice(0, step, step+1).Squeeze(0)
				h = h.MatMul(w).Add(in.Slice(1, 0, 12)).Map(twin.Tanh).Mul(in.Slice(1, 12, 24).Map(twin.Sigmoid))
				states = append(states, h)
			}
			r.check(r.withGradients("states", twin.Concat(0, states...), x, w)...)
		})
		each(t, "overlapping in "+d.String(), func(r *rig) {
			x := r.gaussian(d, 5, 40)
			parts := twin.Concat(1, x.Slice(1, 0, 7), x.Slice(1, 4, 9), x.Slice(1, 4, 9), x.Slice(1, 30, 33))
			regular := twin.Concat(0, x.Slice(1, 1, 5), x.Slice(1, 4, 8), x.Slice(1, 7, 11), x.Slice(1, 20, 24), x.Slice(1, 23, 27), x.Slice(1, 26, 30))
			r.check(slices.Concat(r.withGradients("irregular", parts, x), r.withGradients("regular", regular, x))...)
		})
	}
}

func TestColumnSumsFuse(t *testing.T) {
	t.Parallel()
	for i, shape := range [][]int{{1, 1200, 24}, {3, 37, 10}, {1, 1031, 7}, {2, 5, 4000}} {
		each(t, fmt.Sprint(shape), func(r *rig) {
			d := twin.Floats[i%3]
			x, g := r.gaussian(d, shape...), r.gaussian(d, shape...)
			y := x.Map(twin.Tanh).Mul(g)
			r.check(is("producer", y), is("its sum", y.Sum(1)), is("a sibling", x.Mul(g).Max(1)),
				is("a consumer", g.Add(g.Max(1).Unsqueeze(1))))
		})
	}
}

func TestAttentionOnAFusedProjection(t *testing.T) {
	t.Parallel()
	for _, d := range twin.Floats {
		each(t, d.String(), func(r *rig) {
			const batch, length, dim = 2, 70, 16
			qkv := r.gaussian(d, batch, length, 4*dim)
			heads := func(first, n int) *twin.Value {
				return qkv.Slice(2, first*dim, (first+n)*dim).Reshape(batch, length, n, dim)
			}
			r.check(r.withGradients("Attention", twin.Attention(heads(0, 2), heads(2, 1), heads(3, 1), twin.Mask{}, 0, 0), qkv)...)
		})
	}
}

func TestMatricesPickedByAnIndex(t *testing.T) {
	t.Parallel()
	for i, c := range []struct{ blocks, rows, experts int }{{5, 40, 3}, {6, 1, 4}, {1, 130, 2}, {9, 64, 2}} {
		for _, d := range []tensor.DType{twin.Floats[i%3], tensor.BF16} {
			each(t, fmt.Sprintf("%v %+v", d, c), func(r *rig) {
				const in, out, rank = 48, 40, 8
				x, w := r.gaussian(d, c.blocks, c.rows, in), r.gaussian(d, c.experts, out, in)
				a, b := twin.Gaussian(r.rand, tensor.F32, 0.1, c.experts, rank, in), r.gaussian(tensor.F32, c.experts, out, rank)
				ids := twin.Whole(r.rand, tensor.I32, 0, c.experts, c.blocks)
				apply := func(x, w *twin.Value) *twin.Value { return x.MatMul(w.Cast(d).Take(0, ids).T()) }
				r.check(r.withGradients("experts with LoRA", apply(x, w).Add(apply(apply(x, a), b)), x, a, b)...)
			})
		}
	}
}

// A map keeps per-channel values in registers only if it fills the GPU many times over, so the
// simulator and the assembler take the smallest one.
func TestPerChannelValuesAreKept(t *testing.T) {
	t.Parallel()
	for i, channels := range []int{24, 96, 1000, 7} {
		for _, d := range devices() {
			elements := 18 << 20
			if !d.isCard() {
				elements = 700_000
			}
			if d.kind == "sim" || d.kind == "ptxas" {
				d.target = "sm_50"
			}
			d.test(t, fmt.Sprint(channels), func(r *rig) {
				dtype := twin.Floats[i%3]
				x := r.gaussian(dtype, elements/channels|1, channels)
				scale, shift := r.gaussian(tensor.F32, channels), r.gaussian(tensor.F32, channels)
				r.check(is("affine", x.Cast(tensor.F32).Mul(scale.Mul(scale)).Add(shift).Cast(dtype)))
			})
		}
	}
}

func TestValuesOfLongOddRows(t *testing.T) {
	t.Parallel()
	for i, cols := range []int{513, 1030, 2049} {
		each(t, fmt.Sprint(cols), func(r *rig) {
			d := twin.Floats[i]
			x, perRow, perPlane := r.gaussian(d, 3, 4, cols), r.gaussian(d, 3, 4, 1), r.gaussian(d, 3, 1, 1)
			r.check(is("broadcast", x.Mul(perRow).Add(perPlane).Add(r.gaussian(d, cols))))
			r.check(is("sliced", r.gaussian(d, 3, 4, cols+3).Slice(2, 1, cols+1).Mul(perRow).Add(perPlane)))
		})
	}
}

// TestGatesOnHalves has the gated MLPs whose two projections are one array, side by side or interleaved.
// The largest has more rows than a card has multiprocessors, and more vectors in each than two warps take.
func TestGatesOnHalves(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ rows, width int }{{5, 48}, {5, 20}, {203, 392}} {
		for _, d := range []tensor.DType{tensor.BF16, tensor.F32} {
			each(t, fmt.Sprint(d, c), func(r *rig) {
				rows, width := c.rows, c.width
				x, bias, weight := r.gaussian(d, rows, 2*width), r.gaussian(d, 2*width), r.gaussian(d, rows, 1)
				y := x.Add(bias)
				pairs := y.Reshape(rows, width, 2)
				gated := func(gate, up *twin.Value) *twin.Value { return gate.Map(twin.SiLU).Mul(up).Mul(weight) }
				r.check(r.withGradients("halves", gated(y.Slice(1, 0, width), y.Slice(1, width, 2*width)), x, weight)...)
				r.check(r.withGradients("pairs", gated(pairs.Slice(2, 0, 1).Squeeze(2), pairs.Slice(2, 1, 2).Squeeze(2)), x, weight)...)
				pairs = x.Add(r.gaussian(d, 3, 2*width).Take(0, twin.Whole(r.rand, tensor.I32, 0, 3, rows))).Reshape(rows, width, 2)
				r.check(r.withGradients("a bias for each row", gated(pairs.Slice(2, 0, 1).Squeeze(2), pairs.Slice(2, 1, 2).Squeeze(2)), x, weight)...)
			})
		}
	}
}

// The gradient of a LoRA layer's input under dropout adds a short matmul, masked by packed bits, to the base's.
func TestMaskedShortMatMulsJoinASum(t *testing.T) {
	t.Parallel()
	for i, c := range []struct{ m, n, k int }{{512, 512, 80}, {520, 544, 72}} {
		each(t, fmt.Sprint(c), func(r *rig) {
			d := []tensor.DType{tensor.BF16, tensor.F16}[i]
			masked := func() *twin.Value {
				bits, words := r.packedCodes(1, c.m, c.n)
				kept := bits.As(words.Tensor.Unpack(1)).Cast(tensor.Bool)
				return twin.Where(kept, r.gaussian(d, c.m, 16).MatMul(r.gaussian(d, 16, c.n)), twin.Full(d, 0)).Mul(twin.Full(d, 1.25))
			}
			base := func() *twin.Value { return r.gaussian(d, c.m, c.k).MatMul(r.gaussian(d, c.k, c.n)) }
			if i == 0 {
				r.check(is("one layer", base().Add(masked())))
			} else {
				r.check(is("two layers", masked().Add(base()).Add(masked()).Add(base())))
			}
		})
	}
}
