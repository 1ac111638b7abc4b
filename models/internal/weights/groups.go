package weights

import (
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

// A Group is the arrays that come to the device together if a model is streamed or sharded.
type Group []*tensor.Var

// Bytes returns the size of g's arrays.
func (g Group) Bytes() (n int) {
	for _, v := range g {
		n += v.Value().Size() * v.Value().DType().Bytes()
	}
	return n
}

// Groups returns the matrices of each block, and the head and each embedding table, all as the
// device holds them. Norms, biases and routers are in no group, since they are small.
func (ms *Modules) Groups() (blocks, tables []Group) {
	for _, t := range ms.Tensors() {
		switch m := t.Module; {
		case t.Weight != &m.Weight:
		case m.Kind == Embedding || m == ms.Head:
			tables = append(tables, m.Weight.vars())
		case t.isQuantizable():
			blocks = append(blocks, make([]Group, max(m.Block+1-len(blocks), 0))...)
			blocks[m.Block] = append(blocks[m.Block], m.Weight.vars()...)
		}
	}
	return blocks, tables
}

// IsLoaded reports whether a run has given v its initial value.
func IsLoaded(v *tensor.Var) bool {
	_, init := (*ir.Var)(v).Storage()
	return init == nil
}
