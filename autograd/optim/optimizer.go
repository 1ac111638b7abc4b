// Package optim holds optimisers and learning-rate schedules. The optimisers are
// written in tensor ops, and compute in fp32 whatever the weights' dtype.
//
// Their float64 fields, such as LR, may be changed between steps, and that compiles
// nothing: a compiled program reads them anew at each run. The other fields shape
// the graph, so set them before the first step.
//
// # Master weights
//
// A 16-bit weight cannot hold a small update: in BF16, 1 - 0.001 rounds to 1. So an
// optimiser keeps an fp32 copy of such a weight in its state, updates that, and rounds
// it into the weight. An element that something else has overwritten, as loading a
// checkpoint does, starts again from the weight. To save memory, [AdamW] can keep
// only half of each copy, or round stochastically instead.
//
// # Sparse updates
//
// For a table in an optimiser's Sparse field, a step reads and writes only the rows
// that the loss looked up with Take(0, ids). The gradients of a row that was looked up
// twice are summed. Other rows get no weight decay, and their momentum neither
// decays nor moves them. The gradient must be a graph that has not been run, and may
// have been cast, scaled and added to others like it. Step panics if it is dense, as
// that of an embedding that is also the head is.
package optim

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

// An Optimizer turns gradients into updates of its weights and its own state.
type Optimizer interface {
	// Weights returns the weights, in the order in which Step takes their gradients.
	Weights() []*tensor.Var
	// State returns the Vars that a checkpoint must hold besides the weights.
	State() []*tensor.Var
	// SetLR sets the learning rate, also for programs that are compiled already.
	SetLR(lr float64)
	// Step returns the update. Nothing changes until a device runs it.
	Step(grads []*tensor.Tensor) *tensor.Tensor
	// StepWith is Step with values from the device. If the F32 scalar lr is not
	// nil, it is the learning rate. If the Bool scalar apply is not nil and turns out
	// false, as after an overflow, the update changes nothing.
	StepWith(grads []*tensor.Tensor, lr, apply *tensor.Tensor) *tensor.Tensor
}

// StepAll returns one step of several optimisers that share out the weights, as
// parameter groups do in PyTorch. It takes a gradient for each weight, and panics
// unless each weight belongs to exactly one optimiser.
func StepAll(weights []*tensor.Var, grads []*tensor.Tensor, optimizers ...Optimizer) *tensor.Tensor {
	checkGradients("StepAll", weights, grads)
	left := map[*tensor.Var]*tensor.Tensor{}
	for i, w := range weights {
		left[w] = grads[i]
	}
	var updates []*tensor.Tensor
	for _, o := range optimizers {
		var own []*tensor.Tensor
		for _, w := range o.Weights() {
			if left[w] == nil {
				panic(misuse("StepAll", "%s has no gradient, or two optimisers", w.Name()))
			}
			own = append(own, left[w])
			delete(left, w)
		}
		updates = append(updates, o.Step(own))
	}
	if i := slices.IndexFunc(weights, func(w *tensor.Var) bool { return left[w] != nil }); i >= 0 {
		panic(misuse("StepAll", "%s has no optimiser", weights[i].Name()))
	}
	return tensor.Group(updates...)
}

func misuse(op, format string, args ...any) *tensor.ShapeError {
	return &tensor.ShapeError{Op: op, Reason: fmt.Sprintf(format, args...)}
}

func checkGradients(op string, weights []*tensor.Var, grads []*tensor.Tensor) {
	if len(grads) != len(weights) {
		panic(misuse(op, "%d gradients for %d weights", len(grads), len(weights)))
	}
	for i, w := range weights { // broadcasting would hide gradients in the wrong order
		if got, want := grads[i].Shape(), w.Value().Shape(); !slices.Equal(got, want) {
			panic(misuse(op, "the gradient of %s has shape %v, not %v", w.Name(), got, want))
		}
	}
}

// settings returns an F32 scalar for each number that read gives. They share one
// leaf, for which a compiled program calls read again at each run.
func settings(read func() []float64) []*tensor.Tensor {
	count := len(read())
	encode := func() *bytes.Reader {
		var raw []byte
		for _, v := range read() {
			raw = binary.LittleEndian.AppendUint32(raw, math.Float32bits(float32(v)))
		}
		return bytes.NewReader(raw)
	}
	all := tensor.FromReader(tensor.F32, &ir.Setting{ReaderAt: encode(), Current: func() *ir.Node {
		return (*ir.Node)(tensor.FromReader(tensor.F32, encode(), count))
	}}, count)
	scalars := make([]*tensor.Tensor, count)
	for i := range scalars {
		scalars[i] = all.Slice(0, i, i+1).Reshape()
	}
	return scalars
}
