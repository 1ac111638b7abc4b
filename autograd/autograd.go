// Package autograd differentiates tensor graphs in reverse mode. A gradient is
// an ordinary graph, so it fuses like the forward pass and can be differentiated
// in turn.
package autograd

import (
	"container/heap"
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

// Grad returns the gradient of y, which has one element, with respect to each
// of xs. A gradient has the shape and dtype of its x, and is zero if y does not
// depend on it. Nothing is computed for a tensor that is not asked about, which
// is all it takes to freeze a weight.
//
// Running a tensor drops its history, so no gradient passes through one that was
// given to a run before: take gradients first. Grad panics if that is so of y
// itself, and unless y and xs are floats.
func Grad(y *tensor.Tensor, xs ...*tensor.Tensor) []*tensor.Tensor {
	if y.Size() != 1 {
		panic(misuse(y, "the function must have one element; sum or average it"))
	}
	b := backward{needed: map[*ir.Node]bool{}, grads: map[*ir.Node]*tensor.Tensor{}}
	for _, x := range xs {
		b.needed[floatNode(x)] = true
	}
	if floatNode(y).Def().Op == ir.OpLeaf && !b.needed[node(y)] {
		panic(misuse(y, "the function has no history; take its gradient before running it"))
	}
	b.add(node(y), node(tensor.Full(y.DType(), 1, y.Shape()...)))
	for len(b.pending) > 0 {
		b.propagate(heap.Pop(&b.pending).(*ir.Node))
	}
	grads := make([]*tensor.Tensor, len(xs))
	for i, x := range xs {
		if grads[i] = b.grads[node(x)]; grads[i] == nil {
			grads[i] = tensor.Zeros(x.DType(), x.Shape()...)
		}
	}
	return grads
}

// StopGradient returns x as a constant: no gradient passes through the result.
func StopGradient(x *tensor.Tensor) *tensor.Tensor {
	return mark(x, ir.Def{Op: ir.OpStopGradient})
}

// WithGradient returns y, which was computed from xs, with a gradient of the
// caller's own. [Grad] calls rule with g, the gradient of y, and takes from it one
// for each of xs, of that tensor's shape and dtype, or nil for none. No other
// gradient passes through the result.
func WithGradient(y *tensor.Tensor, xs []*tensor.Tensor, rule func(g *tensor.Tensor) []*tensor.Tensor) *tensor.Tensor {
	in := []*ir.Node{node(y)}
	for _, x := range xs {
		in = append(in, node(x))
	}
	return value(ir.New(node(y).DType(), node(y).Shape(), ir.Def{Op: ir.OpCustom, In: in, Rule: func(g *ir.Node, add func(x, grad *ir.Node)) {
		xs, grads := in[1:], rule(value(g))
		if len(grads) != len(xs) {
			panic(misuse(y, fmt.Sprintf("its rule gave %d gradients for %d tensors", len(grads), len(xs))))
		}
		for i, grad := range grads {
			if grad == nil {
				continue
			}
			if node(grad).DType() != xs[i].DType() || !slices.Equal(grad.Shape(), xs[i].Shape()) {
				panic(misuse(y, fmt.Sprintf("its rule gave %v as the gradient of %v", node(grad), xs[i])))
			}
			add(xs[i], node(grad))
		}
	}}))
}

// Recompute returns f(x), but keeps nothing that f computes from x for the
// backward pass, which calls f again instead. So f must build the same graph
// each time and update no Var. Gradients reach x and all that f closes over. One
// with respect to a tensor that f itself makes is zero.
func Recompute(f func(x *tensor.Tensor) *tensor.Tensor, x *tensor.Tensor) *tensor.Tensor {
	return recompute(f, x, x, ir.OpBarrier)
}

// Offload is like [Recompute], but on a GPU not even x is kept: it waits in host
// memory, and is copied there and back while other kernels run.
func Offload(f func(x *tensor.Tensor) *tensor.Tensor, x *tensor.Tensor) *tensor.Tensor {
	return recompute(f, x, mark(x, ir.Def{Op: ir.OpToHost}), ir.OpFromHost)
}

func recompute(f func(x *tensor.Tensor) *tensor.Tensor, x, kept *tensor.Tensor, restore ir.Op) *tensor.Tensor {
	return mark(f(x), ir.Def{Op: ir.OpCustom, Rule: func(g *ir.Node, add func(x, grad *ir.Node)) {
		add(node(f(mark(kept, ir.Def{Op: restore}))), g)
	}})
}

// backward visits nodes from the newest to the oldest, so each has its whole
// gradient by its turn, even if a rule has added nodes to the graph.
type backward struct {
	needed  map[*ir.Node]bool
	grads   map[*ir.Node]*tensor.Tensor
	pending newestFirst
}

// needs reports whether a gradient can pass from n to a tensor asked about.
func (b *backward) needs(n *ir.Node) bool {
	needed, known := b.needed[n]
	if known {
		return needed
	}
	if def := n.Def(); n.DType().Class() == ir.F32 && def.Op != ir.OpStopGradient {
		for _, in := range def.In {
			if needed = b.needs(in); needed {
				break
			}
		}
	}
	b.needed[n] = needed
	return needed
}

func (b *backward) add(x, grad *ir.Node) {
	if !b.needs(x) {
		return
	}
	if sum, ok := b.grads[x]; ok {
		b.grads[x] = sum.Add(value(grad))
		return
	}
	b.grads[x] = value(grad)
	heap.Push(&b.pending, x)
}

func (b *backward) propagate(y *ir.Node) {
	def, g := y.Def(), b.grads[y]
	if def.Op == ir.OpCustom {
		def.Rule(node(g), b.add)
		return
	}
	x := make([]*tensor.Tensor, len(def.In))
	wanted := false
	for i, in := range def.In {
		x[i], wanted = value(in), wanted || b.needs(in)
	}
	if !wanted || def.Op == ir.OpStopGradient {
		return
	}
	rule, ok := rules[def.Op]
	if !ok {
		panic(misuse(value(y), "the gradient of attention or of a scan has no gradient of its own"))
	}
	for i, grad := range rule(g, value(y), x, def.Attr) {
		if grad != nil {
			b.add(def.In[i], node(grad))
		}
	}
}

type newestFirst []*ir.Node

func (h newestFirst) Len() int           { return len(h) }
func (h newestFirst) Less(i, j int) bool { return h[i].Seq() > h[j].Seq() }
func (h newestFirst) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *newestFirst) Push(n any)        { *h = append(*h, n.(*ir.Node)) }

func (h *newestFirst) Pop() any {
	n := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return n
}

func node(t *tensor.Tensor) *ir.Node  { return (*ir.Node)(t) }
func value(n *ir.Node) *tensor.Tensor { return (*tensor.Tensor)(n) }

func floatNode(t *tensor.Tensor) *ir.Node {
	if !t.DType().IsFloat() {
		panic(misuse(t, "only floats have gradients"))
	}
	return node(t)
}

func mark(x *tensor.Tensor, def ir.Def) *tensor.Tensor { return value(ir.Mark(node(x), def)) }

func misuse(t *tensor.Tensor, reason string) error {
	return &tensor.ShapeError{Op: "Grad", Shapes: [][]int{t.Shape()}, DTypes: []tensor.DType{t.DType()}, Reason: reason}
}
