package plan

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/ir"
)

func TestTheBackwardPassKeepsNoGatheredWeight(t *testing.T) {
	const layers, width, ranks = 32, 512, 4
	input := bf16(4, width)
	x := input
	for range layers {
		shard := (*ir.Node)(bf16(width/ranks, width))
		x = x.MatMul(val(ir.New(ir.BF16, []int{width, width}, ir.Def{Op: ir.OpAllGather, In: []*ir.Node{shard}})))
	}
	p := planOf(t, pullBack(x.Mul(x), input)...)
	require.Less(t, p.Arena, layers/4*width*width*2)
	gathers := 0
	for _, k := range p.Kernels {
		if k.IsCollective() {
			gathers++
		}
	}
	require.Less(t, gathers, 2*layers, "the last layers' are still at hand")
}
