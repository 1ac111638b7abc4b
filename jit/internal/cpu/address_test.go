package cpu

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDivisor(t *testing.T) {
	edges := []int{1, 2, 3, 7, 576, 1 << 16, math.MaxInt32, math.MaxUint32, math.MaxUint32 + 1, 3 << 40}
	for _, n := range edges {
		for _, edge := range edges {
			for _, x := range []int{edge - 1, edge, edge / n * n, max(0, edge/n*n-1)} {
				assert.Equal(t, x/n, newDivisor(n).into(x), "%d/%d", x, n)
			}
		}
	}
}
