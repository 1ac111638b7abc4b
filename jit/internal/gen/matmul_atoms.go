package gen

import (
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

type tileSize struct{ m, n, k, warpsM, warpsN, resident int }

// An atomTuning has, for a matrix unit and some types of operands, the tile sizes worth trying,
// and the multiply-adds and the bytes loaded in one cycle by a multiprocessor of a typical
// card. Only the ratios of these rates matter.
type atomTuning struct {
	unit              ptx.Unit
	elems             []ptx.Type
	sizes             []tileSize
	stages            int // more than this gain nothing
	fmaRate, loadRate float64
}

var words = []ptx.Type{tile.Int8x4}

var atomTunings = []atomTuning{
	{
		ptx.FMA, []ptx.Type{ptx.F16, ptx.BF16, ptx.F32},
		[]tileSize{{128, 256, 16, 2, 4, 1}, {128, 128, 16, 4, 2, 1}, {64, 64, 16, 2, 2, 3}, {128, 16, 16, 4, 1, 3}},
		3, 128, 16,
	},
	{
		ptx.M8N8K4, []ptx.Type{ptx.F16},
		[]tileSize{{128, 128, 32, 2, 2, 2}, {128, 128, 32, 2, 4, 1}, {64, 64, 32, 2, 2, 4}, {64, 16, 64, 4, 1, 3}},
		2, 512, 24,
	},
	{
		ptx.M16N8K8, []ptx.Type{ptx.F16},
		[]tileSize{{128, 128, 32, 2, 2, 1}, {128, 128, 32, 2, 4, 1}, {64, 64, 32, 2, 2, 3}, {64, 16, 64, 4, 1, 3}},
		2, 512, 24,
	},
	{
		ptx.M16N8K8, []ptx.Type{ptx.F32}, // as TF32
		[]tileSize{{128, 128, 32, 2, 2, 2}, {128, 128, 16, 2, 2, 2}, {128, 128, 32, 2, 4, 1}, {128, 64, 32, 2, 2, 2}, {64, 64, 32, 2, 2, 3}, {64, 16, 32, 4, 1, 2}},
		4, 512, 32,
	},
	{
		ptx.M16N8K16, []ptx.Type{ptx.F16, ptx.BF16},
		[]tileSize{{128, 256, 64, 2, 4, 1}, {128, 128, 32, 2, 2, 2}, {128, 64, 32, 2, 2, 2}, {64, 64, 32, 2, 2, 3}, {64, 16, 64, 4, 1, 2}},
		4, 1024, 32,
	},
	{
		ptx.WGMMA, []ptx.Type{ptx.F16, ptx.BF16},
		[]tileSize{
			{128, 256, 64, 8, 1, 1}, {128, 192, 64, 8, 1, 1}, {128, 128, 64, 8, 1, 1}, {128, 64, 64, 8, 1, 1},
			{64, 128, 64, 4, 1, 1}, {64, 64, 64, 4, 1, 1}, {64, 32, 128, 4, 1, 1}, {64, 16, 128, 4, 1, 1}, {64, 32, 32, 4, 1, 3},
		},
		8, 2048, 56,
	},

	// For int8, K and the rates count words of four.
	{ptx.FMA, words, []tileSize{{64, 64, 16, 2, 2, 2}, {128, 16, 16, 4, 1, 2}}, 2, 8, 16},
	{
		ptx.DP4A, words,
		[]tileSize{{128, 256, 16, 2, 4, 1}, {128, 128, 16, 4, 2, 1}, {64, 64, 16, 2, 2, 3}, {128, 16, 16, 4, 1, 3}},
		2, 128, 16,
	},
	{
		ptx.M8N8K16, words,
		[]tileSize{{128, 128, 16, 2, 2, 1}, {128, 128, 16, 2, 4, 1}, {64, 64, 16, 2, 2, 3}, {64, 16, 32, 4, 1, 3}},
		2, 256, 24,
	},
	{
		ptx.M16N8K32, words,
		[]tileSize{{128, 256, 32, 2, 4, 1}, {128, 128, 16, 2, 2, 2}, {128, 64, 16, 2, 2, 2}, {64, 64, 16, 2, 2, 3}, {64, 16, 32, 4, 1, 2}},
		4, 512, 32,
	},
	{
		ptx.WGMMA, words,
		[]tileSize{
			{128, 256, 32, 8, 1, 1}, {128, 192, 32, 8, 1, 1}, {128, 128, 32, 8, 1, 1}, {128, 64, 32, 8, 1, 1},
			{64, 128, 32, 4, 1, 1}, {64, 64, 32, 4, 1, 1}, {64, 32, 64, 4, 1, 1}, {64, 16, 64, 4, 1, 1},
		},
		8, 1024, 56,
	},
}

func tuningOf(l tile.Mainloop) *atomTuning {
	i := slices.IndexFunc(atomTunings, func(a atomTuning) bool { return a.unit == l.Unit && slices.Contains(a.elems, l.Elem) })
	return &atomTunings[i]
}

const matVecIsExact = "; no TF32, since a matrix-vector product is bound by memory"

// chooseMainloop returns the main loop of a matmul. If its atom is not the target's fastest,
// it also returns a clause that says why.
func chooseMainloop(pk *plan.Kernel, t ptx.Target) (loop tile.Mainloop, why string) {
	exact := tile.FastestMainloop(t, operandType(pk.MatMuls[0].A))
	rounding, hasTF32 := tile.TF32Mainloop(t)
	switch {
	case pk.TF32 && !hasTF32:
		return exact, "; no TF32, which needs sm_80 or later"
	case pk.TF32 && min(pk.Rows, pk.Cols) == 1:
		return exact, matVecIsExact
	case pk.TF32:
		return rounding, "; Options.TF32 allows rounding the operands"
	case exact.Unit != t.Unit && exact.Elem != tile.Int8x4:
		return exact, fmt.Sprintf("; %s does not multiply %s exactly", t.Unit, exact.Elem)
	}
	return exact, ""
}
