package weights

import (
	"cmp"
	"fmt"
	"slices"
)

// This file reads the settings of the two small floats that transformers quantises by itself.

const (
	fp8Method = "fp8"
	// fp8Scales follows the name of a weight. Despite the name, its elements multiply the codes.
	fp8Scales = "_scale_inv"

	mxfp4Codes = "_blocks"
	mxBlock    = 32
	nvfp4Block = 16
)

func parseFP8(q *Quantization) error {
	switch {
	case cmp.Or(q.FloatFormat, "e4m3") != "e4m3":
		return fmt.Errorf("the fmt %.50q is not supported; only e4m3 is", q.FloatFormat)
	case cmp.Or(q.ExpertType, fp8Method) != fp8Method:
		return fmt.Errorf("the expert_dtype %.50q is not supported; only fp8 is", q.ExpertType)
	}
	blocks := scheme{code: e4m3, scales: fp8Scales, targets: Tensor.isQuantizable}
	if q.Block != nil {
		if !isBlock(q.Block) {
			return fmt.Errorf("weight_block_size must be null, or two sizes from 1 to %d", MaxSize)
		}
		blocks.block = [2]int(q.Block)
	}
	// The second is AutoFP8's, whose config has no weight_block_size.
	q.schemes = []scheme{blocks, {code: e4m3, scales: scaleSuffix, targets: Tensor.isQuantizable}}
	return nil
}

func isBlock(sizes []int) bool {
	return len(sizes) == 2 && slices.Min(sizes) >= 1 && slices.Max(sizes) <= MaxSize
}

func parseMXFP4(q *Quantization) error {
	q.schemes = []scheme{{code: e2m1, block: [2]int{1, mxBlock}, scale: e8m0Scales, codes: mxfp4Codes, scales: "_scales", targets: Tensor.isStack}}
	return nil
}
