package gen

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// This file has what all the families of matmuls ask of their operands.

// operandType returns the type of o's elements in tiles. The planner makes every int8 operand an
// aligned K-major matrix, which tile takes as words.
func operandType(o plan.Operand) ptx.Type {
	if o.DType == ir.I8 {
		return tile.Int8x4
	}
	return memoryTypes[o.DType]
}

// inElements converts a number of o's values to elements of its operandType.
func inElements(o plan.Operand, n int) int { return n * o.DType.Bytes() / operandType(o).Size() }

// warpAtom returns the fastest instruction with which a single warp multiplies o.
func warpAtom(o plan.Operand, t ptx.Target) ptx.Product {
	elem := operandType(o)
	return ptx.Product{Unit: tile.WarpMainloop(t, elem).Unit, Elem: elem}
}

// takesPairs reports whether that instruction takes the words of [point.pairs] as they are, so that
// threads can compute o straight into its registers.
func takesPairs(o plan.Operand, t ptx.Target) bool {
	unit := warpAtom(o, t).Unit
	return unit == ptx.M16N8K8 || unit == ptx.M16N8K16
}

// packed reports whether several elements of o along K come from one word, as quantised
// weights do.
func packed(o plan.Operand) bool {
	return slices.ContainsFunc(contiguousLoads(plan.Reachable(o.Value), plan.K), func(e *plan.Expr) bool { return e.ConstantRun(plan.K) > 1 })
}

// elementLoads counts the loads of o that differ from one K to the next and are not table lookups.
func elementLoads(o plan.Operand) int {
	return len(slices.DeleteFunc(directLoads(plan.Reachable(o.Value)), func(e *plan.Expr) bool { return e.ConstantRun(plan.K) != 1 }))
}

// opsPerElement counts the expressions of o that differ from one K to the next.
func opsPerElement(o plan.Operand) int {
	return len(slices.DeleteFunc(plan.Reachable(o.Value), func(e *plan.Expr) bool { return e.ConstantRun(plan.K) != 1 }))
}

// rounded returns an operand's value in every lane, rounded to its dtype.
func (p *point) rounded(o plan.Operand) []ptx.Reg {
	if o.Value.DType == o.DType || o.DType == ir.F32 {
		return p.all(o.Value)
	}
	return p.all(&plan.Expr{Op: ir.OpCast, DType: o.DType, In: []*plan.Expr{o.Value}, Uses: o.Value.Uses})
}

// pairs returns the lanes of a 16-bit operand two to a word, with a zero after an
// odd one.
func (p *point) pairs(o plan.Operand) []ptx.Reg {
	values := p.all(o.Value)
	if len(values) == 1 {
		values = append(values, p.Const(ptx.F32, 0))
	}
	return p.Pack(memoryTypes[o.DType], values...)
}
