package pretrained

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBlocksThatStayAreEvenlySpread(t *testing.T) {
	for blocks := 1; blocks <= 40; blocks++ {
		for staying := range blocks + 1 {
			var kept []int
			for block := range blocks {
				if stays(block, staying, blocks) {
					kept = append(kept, block)
				}
			}
			require.Len(t, kept, staying, "of %d", blocks)
			for i := 1; i < len(kept); i++ {
				require.InDelta(t, float64(blocks-1)/float64(staying-1), kept[i]-kept[i-1], 0.999)
			}
		}
	}
}
