package gen

import (
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/ptx"
)

// loadWarpTables loads the small lookup tables among exprs, such as the codebook of 4-bit codes, into
// registers, with one entry in each lane of a warp. A lookup is then a shuffle, so whole warps must
// execute p and its forks.
func (p *point) loadWarpTables(exprs []*plan.Expr) {
	p.tables = map[*plan.Expr]ptx.Reg{}
	for _, e := range exprs {
		if e.Op != plan.OpLoad || e.DType.Class().Bytes() != 4 || p.plan.Slots[e.Slot].Written || len(e.Index.Terms) != 1 {
			continue
		}
		t := e.Index.Terms[0]
		if size := t.Max() + 1; t.Value != nil && t.Of == nil && t.Div == 1 && t.Mod == 0 && warpSize%size == 0 {
			entry := p.Lane().And(size-1).To(p.index).MulAdd(t.Coef, e.Index.Const)
			p.tables[e] = p.read(e.DType, 1, p.address(e.Slot, entry))[0]
		}
	}
}

// lookUp evaluates a load from such a table. The table repeats along the warp, and a shuffle uses only
// the low five bits of its index, so the mask that extracts a code from its word can be skipped.
func (p *point) lookUp(e *plan.Expr, lane int) ptx.Reg {
	index := e.Index.Terms[0].Value
	if code, mask := index.In[0].WithConstant(ir.OpAnd); mask == index.Value-1 {
		index = code
	}
	return p.Do(ptx.Shuffle, p.tables[e], p.value(index, lane))
}
