package gen

import (
	"math"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/ptx"
)

func (k *kernel) philox(key, c0, c1 ptx.Reg) ptx.Reg {
	if t := k.Target(); t.FastFP64 && t.SM == 90 && k.plan.Kind == plan.Map { // a matmul has no registers to spare
		return k.philoxInFP64(key, c0, c1)
	}
	for range ir.PhiloxRounds {
		low, high := k.Do(ptx.MulWide, c0.As(ptx.U32), ir.PhiloxMultiplier).Split()
		c0, c1, key = high.Xor(key).Xor(c1), low, key.Add(ir.PhiloxKeyStep)
	}
	return c0.As(ptx.S32)
}

// philoxInFP64 gives the same bits faster on Hopper, whose wide multiplication takes as long as
// four narrow ones. A word x under the exponent of 2⁵² is the float 2⁵² + x. One multiply-add
// turns that into 2⁵² + x·M/2³², and rounding down leaves the high word of x·M in its place.
func (k *kernel) philoxInFP64(key, c0, c1 ptx.Reg) ptx.Reg {
	const m = ir.PhiloxMultiplier
	factor, offset := k.Const(ptx.U64, math.Float64bits(m*0x1p-32)), k.Const(ptx.U64, math.Float64bits(0x1p52-m*0x1p20))
	c0, exponent := c0.As(ptx.U32), k.Const(ptx.U32, math.Float64bits(0x1p52)>>32)
	for range ir.PhiloxRounds {
		var high ptx.Reg
		high, exponent = k.Do(ptx.MulAddF64, c0.Join(exponent), factor, offset).Split()
		c0, c1, key = high.Xor(key).Xor(c1), c0.Mul(m), key.Add(ir.PhiloxKeyStep)
	}
	return c0.As(ptx.S32)
}
