package plan

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

func TestTheBackwardPassKeepsNoGatheredWeightOrGradient(t *testing.T) {
	const layers, width, ranks = 32, 512, 4
	x := bf16(4, width)
	var shards, updates []val
	for range layers {
		shard := bf16(width/ranks, width)
		x = x.MatMul(val(ir.New(ir.BF16, []int{width, width}, ir.Def{Op: ir.OpAllGather, In: []*ir.Node{(*ir.Node)(shard)}})))
		shards = append(shards, shard)
	}
	for _, grad := range pullBack(x.Mul(x), shards...) {
		sum := tensor.NewVar("sum", tensor.Zeros(tensor.F32, grad.Shape()...))
		updates = append(updates, sum.Set(sum.Value().Add(grad.Cast(tensor.F32))))
	}
	p := planOf(t, updates...)
	require.Less(t, p.Arena, layers/2*width*width*2, "all weights take twice that, and the gradients' shards as much")
	gathers := 0
	for _, k := range p.Kernels {
		if k.Kind == Transfer && k.Route == AllGather {
			gathers++
		}
	}
	require.Less(t, gathers, 2*layers, "the last layers' are still at hand")
}
