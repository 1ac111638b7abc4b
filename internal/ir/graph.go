package ir

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
)

// A Graph is the structure of a computation, without its data. It refers to no
// Node, so keeping it keeps no tensor alive.
type Graph struct {
	Insts   []Inst   // in topological order
	Outputs []int    // indices into Insts
	Updates []Update // at most one for each parameter

	Streamed []StreamedParam
}

// An Inst is a node of a Graph. Every leaf and Var is an OpLeaf, with the
// Number of its parameter. OpAssign, OpStopGradient and OpCustom
// do not occur.
type Inst struct {
	Op    Op
	DType DType
	Shape []int
	In    []int
	Attr  Attr
}

// An Update overwrites a parameter, once everything has read it, with the
// value of an Inst.
type Update struct{ Param, Value int }

// Bindings ties a Graph to the nodes that it was captured from.
type Bindings struct {
	Params  []*Node // an OpLeaf or OpVar node for each parameter
	Outputs []*Node // for each of Graph.Outputs
	Assigns []*Node // for each of Graph.Updates
	Indexed []IndexUse
}

// An IndexUse records a gather or a scatter, so that an index out of range can be reported.
type IndexUse struct {
	Caller  string
	Indices int // the Inst that computes the indices
	Bound   int // the size of the indexed axis
}

// Capture turns roots and all that they depend on into a Graph. Each distinct root that needs
// computing and assigns no Var becomes an output. Capture fails if it finds an outdated version of a
// Var, or two assignments to one Var.
func Capture(roots []*Node) (*Graph, *Bindings, error) {
	c := capture{at: make(map[*Node]int, 256), params: map[*Var]int{}, assigned: map[*Var]bool{}, groups: map[*Stream]int{}}
	for _, n := range roots {
		c.visit(n)
	}
	slices.SortFunc(c.found, func(a, b found) int { return cmp.Compare(a.node.seq, b.node.seq) })
	c.graph.Insts = make([]Inst, 0, len(c.found))
	c.inputs = make([]int, 0, c.edges)
	for _, f := range c.found {
		if err := c.add(f.node, f.def); err != nil {
			return nil, nil, err
		}
	}
	seen := map[*Node]bool{}
	for _, n := range roots {
		if op := n.Def().Op; op != OpLeaf && op != OpVar && op != OpAssign && !seen[n] {
			seen[n] = true
			c.graph.Outputs = append(c.graph.Outputs, c.at[n])
			c.bindings.Outputs = append(c.bindings.Outputs, n)
		}
	}
	return &c.graph, &c.bindings, nil
}

type found struct {
	node *Node
	def  *Def // read once, since another goroutine may replace it by its result
}

type capture struct {
	graph    Graph
	bindings Bindings

	found    []found
	edges    int
	inputs   []int         // backs every Inst.In
	at       map[*Node]int // the Inst of each node
	params   map[*Var]int
	assigned map[*Var]bool
	groups   map[*Stream]int
}

// visit uses found as its queue, so a deep graph needs no deep stack.
func (c *capture) visit(root *Node) {
	enqueue := func(n *Node) {
		if _, ok := c.at[n]; !ok {
			c.at[n] = -1
			c.found = append(c.found, found{n, n.Def()})
		}
	}
	i := len(c.found)
	for enqueue(root); i < len(c.found); i++ {
		c.edges += len(c.found[i].def.In)
		for _, in := range c.found[i].def.In {
			enqueue(in)
		}
	}
}

func (c *capture) add(n *Node, def *Def) error {
	inst := Inst{Op: def.Op, DType: n.dtype, Shape: n.shape, Attr: def.Attr}
	switch def.Op {
	case OpLeaf:
		inst.Attr = Number(len(c.bindings.Params))
		c.bindings.Params = append(c.bindings.Params, n)
	case OpVar:
		if err := def.Var.Check(n); err != nil {
			return err
		}
		inst.Op, inst.Attr = OpLeaf, Number(c.param(def.Var))
	case OpAssign:
		if c.assigned[def.Var] {
			return fmt.Errorf("variable %q is set twice in one run", def.Var.name)
		}
		if def.Var.Stream() != nil {
			return fmt.Errorf("variable %q is streamed, so it cannot be set", def.Var.name)
		}
		c.assigned[def.Var] = true
		c.graph.Updates = append(c.graph.Updates, Update{c.param(def.Var), c.at[def.In[0]]})
		c.bindings.Assigns = append(c.bindings.Assigns, n)
		fallthrough
	case OpStopGradient, OpCustom:
		c.at[n] = c.at[def.In[0]]
		return nil
	}
	if def.Caller != "" {
		c.bindings.Indexed = append(c.bindings.Indexed, IndexUse{def.Caller, c.at[def.In[1]], def.In[0].shape[def.Attr.(Axis)]})
	}
	start := len(c.inputs)
	for _, in := range def.In {
		c.inputs = append(c.inputs, c.at[in])
	}
	inst.In = c.inputs[start:len(c.inputs):len(c.inputs)]
	c.at[n] = len(c.graph.Insts)
	c.graph.Insts = append(c.graph.Insts, inst)
	return nil
}

func (c *capture) param(v *Var) int {
	p, ok := c.params[v]
	if !ok {
		p = len(c.bindings.Params)
		c.params[v] = p
		c.bindings.Params = append(c.bindings.Params, v.Value())
		c.noteStream(v, p)
	}
	return p
}

// Key encodes g. Graphs with equal keys compute the same function of their
// parameters.
func (g *Graph) Key() string {
	b := make([]byte, 0, 16*len(g.Insts))
	b = binary.AppendUvarint(b, uint64(len(g.Insts)))
	for i := range g.Insts {
		b = g.Insts[i].AppendKey(b)
	}
	b = appendInts(b, g.Outputs)
	for _, u := range g.Updates {
		b = appendInts(b, []int{u.Param, u.Value})
	}
	for _, s := range g.Streamed {
		b = appendInts(b, []int{s.Param, s.Group, s.Ranks})
	}
	return string(b)
}

// AppendKey appends an encoding of inst. No encoding is a prefix of another.
func (inst *Inst) AppendKey(b []byte) []byte {
	b = append(b, byte(inst.Op), byte(inst.DType))
	b = appendInts(appendInts(b, inst.Shape), inst.In)
	return appendValue(b, reflect.ValueOf(inst.Attr))
}

func appendInts(b []byte, ints []int) []byte {
	b = binary.AppendUvarint(b, uint64(len(ints)))
	for _, n := range ints {
		b = binary.AppendUvarint(b, uint64(n))
	}
	return b
}
