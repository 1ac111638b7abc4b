package autograd

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

// Recompute returns f(x), but keeps nothing that f computes from x for the
// backward pass, which calls f again instead. Gradients reach x and all that f
// closes over. A gradient with respect to a tensor that f itself makes is zero.
//
// f must update no Var, and must build the same graph each time: choose a dropout
// key outside it, for example. [Grad] panics if the second graph differs.
func Recompute(f func(x *tensor.Tensor) *tensor.Tensor, x *tensor.Tensor) *tensor.Tensor {
	return RecomputeAll(onSlices(f), []*tensor.Tensor{x})[0]
}

// Offload is like [Recompute], but on a GPU not even x is kept: it waits in host
// memory, and is copied there and back while other kernels run. The results are the same bits.
func Offload(f func(x *tensor.Tensor) *tensor.Tensor, x *tensor.Tensor) *tensor.Tensor {
	return OffloadAll(onSlices(f), []*tensor.Tensor{x})[0]
}

// RecomputeAll is [Recompute] for a function that takes and returns several tensors.
// The backward pass calls f once for all its results, of which the first must be floats.
// If there are several, only one [Grad] at a time may pass through them.
func RecomputeAll(f func(xs []*tensor.Tensor) []*tensor.Tensor, xs []*tensor.Tensor) []*tensor.Tensor {
	return recompute(f, xs, ir.OpBarrier)
}

// OffloadAll is [Offload] for a function as [RecomputeAll] takes it.
func OffloadAll(f func(xs []*tensor.Tensor) []*tensor.Tensor, xs []*tensor.Tensor) []*tensor.Tensor {
	return recompute(f, xs, ir.OpOffload)
}

func onSlices(f func(*tensor.Tensor) *tensor.Tensor) func([]*tensor.Tensor) []*tensor.Tensor {
	return func(xs []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{f(xs[0])} }
}

func markAll(xs []*tensor.Tensor, op ir.Op) (marked []*tensor.Tensor) {
	for _, x := range xs {
		marked = append(marked, mark(x, ir.Def{Op: op}))
	}
	return marked
}

// recompute gives the first result the rule that calls f again. The other results are
// newer, so Grad visits them before it, and they only set their gradients aside for it.
func recompute(f func([]*tensor.Tensor) []*tensor.Tensor, xs []*tensor.Tensor, restore ir.Op) []*tensor.Tensor {
	xs = slices.Clone(xs)
	var first []*ir.Node
	for _, y := range f(slices.Clone(xs)) {
		first = append(first, node(y))
	}
	others := make([]*ir.Node, len(first)-1) // the gradients that are set aside
	lead := ir.New(first[0].DType(), first[0].Shape(), ir.Def{Op: ir.OpCustom, In: first, Rule: func(g *ir.Node, add func(x, grad *ir.Node)) {
		restored, grads := markAll(xs, restore), append([]*ir.Node{g}, others...)
		clear(others)
		second := f(slices.Clone(restored))
		if what := difference(first, second, xs, restored); what != "" {
			panic(misuse(value(first[0]), "the function of a Recompute or an Offload built another graph for the backward pass: "+what+
				"; make whatever changes between calls, such as a dropout key, outside the function"))
		}
		for i, grad := range grads {
			if grad != nil {
				add(node(second[i]), grad)
			}
		}
	}})
	results := []*tensor.Tensor{value(lead)}
	if len(others) > 0 {
		floatNode(results[0])
		results[0] = value(ir.Alias(lead)) // running lead itself would drop the rule that the others need
	}
	for i, y := range first[1:] {
		setAside := func(g *ir.Node, add func(x, grad *ir.Node)) {
			others[i] = g
			add(lead, node(tensor.Zeros(value(lead).DType(), lead.Shape()...))) // so that Grad visits lead, even if it is unused
		}
		results = append(results, value(ir.New(y.DType(), y.Shape(), ir.Def{Op: ir.OpCustom, In: []*ir.Node{y, lead}, Rule: setAside})))
	}
	return results
}

// A nodePair is a node of the first graph and its counterpart in the second.
type nodePair struct{ first, second *ir.Node }

// difference says how the graphs of the first and second results differ, given that xs
// and restored are equal. It returns "" if they compute the same.
func difference(first []*ir.Node, second, xs, restored []*tensor.Tensor) string {
	if len(first) != len(second) {
		return fmt.Sprintf("%d results became %d", len(first), len(second))
	}
	seen := map[nodePair]bool{}
	for i, x := range xs {
		seen[nodePair{node(x), node(restored[i])}] = true
	}
	var stack []nodePair
	for i, y := range first {
		stack = append(stack, nodePair{y, node(second[i])})
	}
	for len(stack) > 0 {
		p := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if p.first == p.second || seen[p] {
			continue
		}
		seen[p] = true
		a, b := p.first.Def(), p.second.Def()
		if r := a.Result(); r != nil && b.Op != ir.OpLeaf { // it has been run since the first call
			a = r.History.Load()
		}
		if what := p.difference(a, b); what != "" {
			return what
		}
		in := a.In
		if a.Op == ir.OpEither {
			in = in[:1] // the definition of a user's op, which its kernel equals
		}
		for i := range in {
			stack = append(stack, nodePair{a.In[i], b.In[i]})
		}
	}
	return ""
}

// difference compares p's nodes, which a and b define, but not their inputs.
func (p nodePair) difference(a, b *ir.Def) string {
	key := func(n *ir.Node, def *ir.Def) []byte {
		return (&ir.Inst{Op: def.Op, DType: n.DType(), Shape: n.Shape(), Attr: def.Attr}).AppendKey(nil)
	}
	switch {
	case a == nil:
		return fmt.Sprintf("its tensor %v has been run, and can no longer be compared", p.first)
	case a.Op != b.Op || len(a.In) != len(b.In) || p.first.DType() != p.second.DType() || !slices.Equal(p.first.Shape(), p.second.Shape()):
		return fmt.Sprintf("%v %v became %v %v", a.Op, p.first, b.Op, p.second)
	case !bytes.Equal(key(p.first, a), key(p.second, b)):
		return fmt.Sprintf("%v %v had %+v and now has %+v", a.Op, p.first, a.Attr, b.Attr)
	case a.Op == ir.OpVar:
		return fmt.Sprintf("it read variable %q, and now reads a newer version or another variable", a.Var.Name())
	case a.Op == ir.OpLeaf:
		was, err := value(p.first).Bytes()
		now, otherErr := value(p.second).Bytes()
		if err != nil || otherErr != nil || !bytes.Equal(was, now) {
			return fmt.Sprintf("the values of a tensor %v changed", p.first)
		}
	}
	return ""
}
