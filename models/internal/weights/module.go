// Package weights finds a model's tensors. It reads checkpoint files and their
// quantised formats, quantises on load, and draws random weights. It knows each
// module's name and shape, and nothing of what the module computes.
package weights

import (
	"strings"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

// MaxSize bounds every size in a model's files, so that no product of two overflows.
const MaxSize = 1 << 24

// A Kind says what sort of module holds a weight.
type Kind int

// The kinds of module.
const (
	Linear Kind = iota
	Embedding
	Norm
	Conv
	Parameter // a bare nn.Parameter, which is always held in fp32
	Experts   // an nn.Parameter with a matrix for each expert, [experts, out, in]
)

// A Module is a weight and perhaps a bias, under the name of their nn.Module.
type Module struct {
	Path   string // as in transformers and PEFT
	Kind   Kind
	Block  int   // or -1 outside the blocks
	Index  int   // among the model's modules; it keys the module's dropout masks
	Shape  []int // of the weight, such as [out, in] or [vocabulary, hidden]
	Biased bool
	// Bypassed is set if transformers reads the weight without calling the module,
	// so that PEFT cannot adapt it.
	Bypassed bool
	// Gate is set for a router, or a linear layer with one output that weighs a branch.
	// It is never quantised on load, and "all-linear" leaves it out.
	Gate bool
	// Frozen is set if training never changes the weight in transformers, not even by weight
	// decay: it is a buffer, or no gradient reaches it.
	Frozen bool
	// Padding is an embedding's padding_idx, or nil. Lookups of that row pass it no gradient.
	Padding *int
	// Parts name the linear layers whose rows make up each matrix of Experts. [Modules.Load]
	// sets Unstacked if the checkpoint has a tensor for each expert and part.
	Parts     []string
	Unstacked bool
	// Transposed is set for Experts that transformers holds as [experts, in, out]. Only
	// files have that layout: Shape and Weight are [experts, out, in] here too.
	Transposed bool
	PerToken   int // how many of the experts a token goes through
	// GateUp is set for the last matrix of a gated MLP. It has the one or two modules whose
	// rows give the gates, and then the values that those multiply.
	GateUp []*Module
	// Norm is set for those gate and up modules, if a norm gives them their input.
	Norm *Module
	// ZeroCentered is set for a norm whose scale is 1 + weight.
	ZeroCentered bool
	// Init and BiasInit draw the values of a random model. If they are nil, a matrix
	// is normally distributed and anything else is zero.
	Init, BiasInit Initializer

	Weight, Bias *Weight // set by [Modules.Load] or [Modules.Draw]
}

// An Initializer returns F32 values, given a key for random numbers.
type Initializer func(key *tensor.Tensor, shape ...int) *tensor.Tensor

// Leaf returns the last part of m's path, such as q_proj.
func (m *Module) Leaf() string { return m.Path[strings.LastIndexByte(m.Path, '.')+1:] }

// Parent returns the path of the module that contains m.
func (m *Module) Parent() string { return strings.TrimSuffix(m.Path, "."+m.Leaf()) }

// WeightName returns the name of m's weight in a checkpoint.
func (m *Module) WeightName() string {
	if m.Kind == Parameter || m.Kind == Experts {
		return m.Path
	}
	return m.Path + ".weight"
}

// BiasName returns the name of m's bias in a checkpoint.
func (m *Module) BiasName() string {
	if m.Kind == Experts {
		return m.Path + "_bias"
	}
	return m.Path + ".bias"
}

// Modules are all the modules of a model.
type Modules struct {
	// All is in the order of the forward pass. Stored training runs depend on it.
	All             []*Module
	Embedding, Head *Module
	Tied            bool // the head uses the embedding's weight
}

// Vocabulary returns the number of rows of the embedding and of the head.
func (ms *Modules) Vocabulary() int { return ms.Embedding.Shape[0] }

// Tables returns the embedding and the head, which have a row for each token.
func (ms *Modules) Tables() []*Module { return []*Module{ms.Embedding, ms.Head} }

// A Tensor is a module's weight or bias, as a checkpoint lists it.
type Tensor struct {
	Module *Module
	Name   string
	Shape  []int
	Weight **Weight // the module's field for it
	init   Initializer
}

func (t Tensor) isStack() bool { return t.Module.Kind == Experts && len(t.Shape) == 3 }

func (t Tensor) isMatrix() bool { return t.Module.Kind == Linear && len(t.Shape) == 2 }

// isMatrices reports whether a checkpoint may hold t in a quantised format.
func (t Tensor) isMatrices() bool { return t.isMatrix() || t.isStack() || t.Module.Kind == Embedding }

// isQuantizable reports whether t is among the matrices that are quantised on load.
func (t Tensor) isQuantizable() bool {
	return t.Module.Block >= 0 && !t.Module.Gate && (t.isMatrix() || t.isStack())
}

// isLinear reports whether quantisers see t as the weight of an nn.Linear. They make one of each expert's parts.
func (t Tensor) isLinear() bool { return t.isMatrix() && !t.Module.Bypassed || t.isStack() }

// Tensors returns m's weight and then its bias, if it has one.
func (m *Module) Tensors() []Tensor {
	tensors := []Tensor{{m, m.WeightName(), m.Shape, &m.Weight, m.Init}}
	if m.Biased {
		shape := m.Shape[:1]
		if m.Kind == Experts {
			shape = m.Shape[:2]
		}
		tensors = append(tensors, Tensor{m, m.BiasName(), shape, &m.Bias, m.BiasInit})
	}
	return tensors
}

// Tensors returns those of all modules in order, except the weight of a tied head.
func (ms *Modules) Tensors() (tensors []Tensor) {
	for _, m := range ms.All {
		if m != ms.Head || !ms.Tied {
			tensors = append(tensors, m.Tensors()...)
		}
	}
	return tensors
}

// Parameters returns the number of elements in all tensors.
func (ms *Modules) Parameters() (n int64) {
	for _, t := range ms.Tensors() {
		n += int64(ir.Size(t.Shape))
	}
	return n
}

// ActiveParameters is like Parameters, but counts only as many experts as a token goes through.
func (ms *Modules) ActiveParameters() int64 {
	n := ms.Parameters()
	for _, m := range ms.All {
		if m.Kind == Experts {
			n -= int64((m.Shape[0] - m.PerToken) * ir.Size(m.Shape[1:]))
		}
	}
	return n
}

// Vars returns all that the weights hold on a device, in order.
func (ms *Modules) Vars() (vars []*tensor.Var) {
	for _, t := range ms.Tensors() {
		vars = append(vars, (*t.Weight).vars()...)
	}
	return vars
}
