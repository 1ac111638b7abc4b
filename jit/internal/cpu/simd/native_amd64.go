package simd

import (
	"math"

	"golang.org/x/sys/cpu"
)

// compactions has, for each mask of 8 lanes, the numbers of the lanes in it. The assembly reads it.
var compactions = func() (orders [1 << 8][8]uint8) { //nolint:unused // but for the assembly
	for mask := range orders {
		order := orders[mask][:0]
		for lane := range uint8(8) {
			if mask>>lane&1 != 0 {
				order = append(order, lane)
			}
		}
	}
	return orders
}()

func native() (paths []*Path) {
	if cpu.X86.HasAVX512F && cpu.X86.HasAVX512DQ {
		paths = append(paths, avx512())
		if !cpu.X86.HasAVX512VNNI { // without it, int8 is no faster than floats
			paths[0].int8 = portableInt8()
		}
	}
	if cpu.X86.HasAVX2 && cpu.X86.HasFMA { // every such processor has F16C too
		paths = append(paths, avx2())
	}
	for _, p := range paths {
		p.ops[Sin], p.ops[Cos] = finishSine(p.ops[Sin], math.Sin), finishSine(p.ops[Cos], math.Cos)
	}
	return paths
}

// finishSine applies f to the angles that loop finds too large and leaves as they
// are, which no sine can be taken for.
func finishSine(loop func(*Args), f func(float64) float64) func(*Args) {
	return func(a *Args) {
		loop(a)
		for i := range a.Rows {
			out := a.Out.Row(i, a.Cols)
			for j, v := range out {
				if v > 2 || v < -2 {
					out[j] = float32(f(float64(v)))
				}
			}
		}
	}
}
