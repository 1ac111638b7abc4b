package gen

import (
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/ptx"
)

// spreadTables puts the small tables that the kernel looks values up in, such as
// those of 4-bit codes, into registers: an entry in each lane. A lookup is then a
// shuffle, so p and its forks must be used by whole warps.
func (p *point) spreadTables() {
	p.tables = map[*plan.Expr]ptx.Reg{}
	for _, e := range p.plan.Exprs {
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

// lookUp returns in one lane a load from a table that has been spread. The table
// repeats along the warp and a shuffle heeds five bits, so a mask that cuts a code
// out of its word can be left out.
func (p *point) lookUp(e *plan.Expr, lane int) ptx.Reg {
	index := e.Index.Terms[0].Value
	if code, mask := index.In[0].WithConstant(ir.OpAnd); mask == index.Value-1 {
		index = code
	}
	return p.Do(ptx.Shuffle, p.tables[e], p.value(index, lane))
}
