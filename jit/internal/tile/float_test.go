package tile_test

import (
	"encoding/binary"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/jit/internal/tile/tiletest"
	"github.com/heddle-ml/heddle/ptx"
)

// Rounding by integer arithmetic must agree with the instruction of later cards.
func TestRoundToBF16(t *testing.T) {
	const nan = 0x7fff0000
	cases := [][2]uint32{
		{0x3f808000, 0x3f800000}, {0x3f818000, 0x3f820000}, // ties go to even
		{0x3f808001, 0x3f810000}, {0xbf807fff, 0xbf800000},
		{0x7f7fffff, 0x7f800000}, {0xff800000, 0xff800000}, // overflow, and -∞
		{0x00008001, 0x00010000}, {0x80000000, 0x80000000}, // a subnormal, and -0
		{0x7f800001, nan}, {0xffffffff, nan}, // a carry would make these ∞ and 0
	}
	for _, name := range []string{"sm_50", "sm_80"} {
		for _, width := range []int{1, 2} {
			target := tiletest.Target(t, name)
			k := tile.NewKernel("round", target)
			k.Threads = len(cases) / width
			wide, narrow := k.Buffer(0).Index(k.Thread(), 4*width).At(0), k.Buffer(1).Index(k.Thread(), 2*width).At(0)
			k.StoreFloats(ptx.BF16, narrow, k.LoadFloats(ptx.F32, width, wide)...)
			k.StoreFloats(ptx.F32, wide, k.LoadFloats(ptx.BF16, width, narrow)...)
			launch, err := k.Finish(1)
			require.NoError(t, err)

			buffers := [][]byte{nil, tiletest.Blank(ptx.BF16, len(cases))}
			for _, c := range cases {
				buffers[0] = binary.LittleEndian.AppendUint32(buffers[0], c[0])
			}
			tiletest.Simulate(t, target, buffers, launch)
			for i, c := range cases {
				got := binary.LittleEndian.Uint32(buffers[0][4*i:])
				if math.IsNaN(float64(math.Float32frombits(got))) {
					got = nan
				}
				require.Equal(t, c[1], got, "%s rounds %#x", name, c[0])
			}
		}
	}
}
