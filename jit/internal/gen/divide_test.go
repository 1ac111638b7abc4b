package gen

import (
	"math"
	"math/bits"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestReciprocalIsExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := rapid.Uint64Range(3, math.MaxInt32).Filter(func(d uint64) bool { return d&(d-1) != 0 }).Draw(t, "d")
		for _, top := range []uint64{math.MaxInt32, math.MaxInt64} {
			m, s := reciprocal(d, bits.Len64(top)+1)
			// The error is largest just below the last multiple.
			for _, x := range []uint64{0, d - 1, d, top/d*d - 1, top / d * d, top, rapid.Uint64Max(top).Draw(t, "x")} {
				high, low := bits.Mul64(x, m)
				if top == math.MaxInt32 {
					require.Less(t, m, uint64(1<<32))
					high = low >> 32
				}
				require.Equal(t, x/d, high>>s, "%d / %d", x, d)
			}
		}
	})
}
