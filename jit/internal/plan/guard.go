package plan

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// Shapes are static, so a batch of matmuls may have more matrices than a run needs, as experts
// have more blocks than their tokens fill. A graph says which with a Where on the results, and
// the kernel then skips the others.

// fuseGuard stores n, and so makes it an epilogue, if it picks whole matrices of a matmul's result.
func fuseGuard(n *node) {
	cond, last := n.in[0], len(n.shape)-1
	if soleMatMul(n.in[1]) == n.in[1] && cond.op == ir.OpExpand && cond.in[0].shape[last]*cond.in[0].shape[last-1] == 1 {
		n.stored = true
	}
}

// Guard returns a condition on Batch alone without which no store of k needs the sum, or nil.
func (k *Kernel) Guard() *Expr {
	i := slices.IndexFunc(k.Exprs, func(e *Expr) bool { return e.Op == ir.OpWhere && e.In[0].Uses == 1<<Batch && isSum(e.In[1]) })
	if i < 0 {
		return nil
	}
	where := k.Exprs[i]
	for _, e := range k.Exprs {
		if e != where && !isSum(e) && slices.ContainsFunc(e.Inputs(), isSum) {
			return nil
		}
	}
	if isSum(where.In[2]) || slices.ContainsFunc(k.Stores, func(s Store) bool { return isSum(s.Value) }) {
		return nil
	}
	return where.In[0]
}

func isSum(e *Expr) bool { return e.Op == OpAccumulator || e.Op == ir.OpCast && isSum(e.In[0]) }
