package plan

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/heddle-ml/heddle/internal/ir"
)

// String prints all of k but its buffers, and so serves as its key.
func (k *Kernel) String() string {
	var b strings.Builder
	b.Grow(128 + 32*len(k.Exprs))
	write := func(words ...string) { // with fmt, the key takes a third of the time to emit a kernel
		for _, word := range words {
			b.WriteString(word)
		}
	}
	fmt.Fprintf(&b, "%v %dx%dx%d", k.Kind, k.Batch, k.Rows, k.Cols)
	for _, s := range k.Slots {
		write(" {", s.DType.String(), " ", strconv.FormatBool(s.Written), " ", strconv.FormatBool(s.Param), "}")
	}
	write("\n")
	for _, e := range k.Exprs {
		write("  v", strconv.Itoa(e.ID), " = ", opName(e.Op), " ", e.DType.String())
		for _, in := range e.In {
			write(" v", strconv.Itoa(in.ID))
		}
		switch e.Op {
		case ir.OpConst, OpCheck:
			write(" ", strconv.FormatFloat(e.Value, 'g', -1, 64))
		case OpLoad:
			write(" #", strconv.Itoa(e.Slot), "[", e.Index.String(), "]")
		case OpIndex:
			write(" ", e.Index.String())
		}
		b.WriteByte('\n')
	}
	for _, p := range k.MatMuls {
		fmt.Fprintf(&b, "  matmul %v %v %dx%d by %v %dx%d\n", p.A.DType, p.A.Value, p.A.Extent, p.A.K, p.B.Value, p.B.Extent, p.B.K)
	}
	if k.Kind == MatMul {
		fmt.Fprintf(&b, "  by %v to %v\n", k.Factors, k.Sum)
	}
	if k.TF32 {
		b.WriteString("  may round to TF32\n")
	}
	for _, s := range k.Stores {
		fmt.Fprintf(&b, "  #%d[%v] = %v\n", s.Slot, s.At, s.Value)
	}
	if k.Scatter != nil {
		fmt.Fprintf(&b, "  %+v\n", *k.Scatter)
	}
	if k.Kind == Sort {
		fmt.Fprintf(&b, "  by %d bits\n", k.SortBits)
	}
	if k.Attention != nil {
		fmt.Fprintf(&b, "  %+v\n", *k.Attention)
	}
	if k.Scan != nil {
		fmt.Fprintf(&b, "  %+v\n", *k.Scan)
	}
	if k.ChunkScan != nil {
		fmt.Fprintf(&b, "  %+v\n", *k.ChunkScan)
	}
	if k.ChunkGrad != nil {
		fmt.Fprintf(&b, "  %+v\n", *k.ChunkGrad)
	}
	if c := k.Call; c != nil {
		fmt.Fprintf(&b, "  op %d of %v to %v\n", c.Op, c.Inputs, c.Results)
	}
	return b.String()
}

func opName(op ir.Op) string {
	if op < ir.NumOps {
		return op.String()
	}
	return [...]string{"load", "index", "accumulator", "check", "branch"}[op-OpLoad]
}

func (e *Expr) String() string { return "v" + strconv.Itoa(e.ID) }

func (v Var) String() string { return [...]string{"col", "row", "batch", "k"}[v] }

func (x *Index) String() string {
	var terms []string
	for _, t := range x.Terms {
		s := t.Var.String()
		if t.Of != nil {
			s = "(" + t.Of.String() + ")"
		} else if t.Value != nil {
			s = t.Value.String()
		}
		if t.Div != 1 {
			s += "/" + strconv.Itoa(t.Div)
		}
		if t.Mod != 0 {
			s += "%" + strconv.Itoa(t.Mod)
		}
		if t.Coef != 1 {
			s += "*" + strconv.Itoa(t.Coef)
		}
		terms = append(terms, s)
	}
	if x.Const != 0 || len(terms) == 0 {
		terms = append(terms, strconv.Itoa(x.Const))
	}
	return strings.Join(terms, " + ")
}
