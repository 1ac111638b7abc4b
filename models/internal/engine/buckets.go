package engine

import "math/bits"

// Shapes are rounded up to buckets, so that there are few programs, and few kernels for a GPU to keep.

// bucket rounds a number of rows or blocks up to 1, 2, 4, 8, 12, 16, 24, 32, 48 and so on.
func bucket(n int) int {
	if n <= 8 {
		return powerOfTwo(n)
	}
	return roundUp(n, powerOfTwo(n)/4)
}

// tableWidth rounds the pages of a row up. Attention's work follows the keys that are
// seen and not the width, so the steps are wide.
func tableWidth(pages int) int {
	width := 8
	for width < pages {
		width *= 4
	}
	return width
}

func powerOfTwo(n int) int { return 1 << bits.Len(uint(n-1)) }

func ceilDiv(n, d int) int { return (n + d - 1) / d }

func roundUp(n, step int) int { return ceilDiv(n, step) * step }

// i32 is for positions and the numbers of blocks, which the checks of a request bound.
func i32(n int) int32 { return int32(n) }
