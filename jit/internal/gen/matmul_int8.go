package gen

import (
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// The planner makes every int8 operand an aligned K-major matrix, which tile takes as words.

func operandType(o plan.Operand) ptx.Type {
	if o.DType == ir.I8 {
		return tile.Int8x4
	}
	return memoryTypes[o.DType]
}

// inElements converts a number of o's values to elements of its operandType.
func inElements(o plan.Operand, n int) int { return n * o.DType.Bytes() / operandType(o).Size() }
