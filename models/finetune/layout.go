package finetune

import (
	"math"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/heddle-ml/heddle/autograd/optim"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/tensor"
)

// A layout has the Vars of the trained parameters under one choice of storage, and their
// update. A Var takes no memory until a run uses it, so the planner can try several layouts.
type layout struct {
	storage
	sharding       *lora.Sharding // or nil if this rank has the whole weights
	optimizer      string         // the one that matrices have
	weights, grads []*tensor.Var
	groups         []*optim.AdamW // in the order of weights

	update    *jit.Program // set once compiling has ended
	compiling errgroup.Group
}

func (p *parameters) newLayout(s storage) *layout {
	l := &layout{storage: s, sharding: p.shardingFor(s), optimizer: p.options.Optimizer}
	if s.Moments8Bit {
		l.optimizer = "adamw8bit"
	}
	l.groups = p.newGroups(l)
	for _, g := range l.groups {
		for _, w := range g.Weights() {
			dtype := tensor.F32
			if s.HalfGradients || s.OneMicroBatch { // a single gradient has its weight's dtype to begin with
				dtype = w.Value().DType()
			}
			l.weights = append(l.weights, w)
			l.grads = append(l.grads, tensor.NewVar(w.Name()+".grad", tensor.Zeros(dtype, w.Value().Shape()...)))
		}
	}
	for _, v := range l.offloaded() {
		v.Offload()
	}
	return l
}

// compileUpdate starts to compile the update in the background, since it takes as long
// to plan as a micro-batch. The program takes the learning rate and the inverse of the loss
// scale, and returns the gradient's norm. If that is not finite, it changes no weight or moment.
func (p *parameters) compileUpdate(l *layout) {
	lr, unscale := tensor.Placeholder(tensor.F32), tensor.Placeholder(tensor.F32)
	var grads, updates []*tensor.Tensor
	for _, sum := range l.grads {
		grads = append(grads, sum.Value().Cast(tensor.F32).Mul(unscale))
	}
	if !l.OneMicroBatch {
		updates = l.zeroed()
	}
	if l.sharding != nil {
		grads = append(grads, p.otherNorms(grads))
	}
	grads, norm := optim.ClipNorm(grads, p.options.Clip)
	finite := norm.LessEqual(tensor.Full(tensor.F32, math.MaxFloat32))
	for _, g := range l.groups {
		n := len(g.Weights())
		updates, grads = append(updates, g.StepWith(grads[:n], lr, finite)), grads[n:]
	}
	l.compiling.Go(func() (err error) {
		l.update, err = p.dev.Compile([]*tensor.Tensor{lr, unscale}, norm, tensor.Group(updates...))
		return err
	})
}

// zeroed returns the updates that zero the gradients.
func (l *layout) zeroed() (updates []*tensor.Tensor) {
	for _, sum := range l.grads {
		updates = append(updates, sum.Set(tensor.Zeros(sum.Value().DType(), sum.Value().Shape()...)))
	}
	return updates
}

// moments returns the optimisers' state, with any master weights.
func (l *layout) moments() (vars []*tensor.Var) {
	for _, g := range l.groups {
		vars = append(vars, g.State()...)
	}
	return vars
}

// offloaded returns the Vars that lie in host memory. The update reads and writes them over the bus.
func (l *layout) offloaded() []*tensor.Var {
	if !l.OffloadedOptimizer {
		return nil
	}
	const smallBytes = 1 << 16 // for which a pinned allocation of its own would cost more than it saves
	return slices.DeleteFunc(l.moments(), func(v *tensor.Var) bool { return bytesOf(v) < smallBytes })
}

// state returns the Vars that a checkpoint holds.
func (l *layout) state() []*tensor.Var { return slices.Concat(l.weights, l.moments()) }

func (l *layout) close() (err error) {
	_ = l.compiling.Wait() // planning has reported its failure, or an earlier one
	if l.update != nil {
		err, l.update = l.update.Close(), nil
	}
	for _, v := range slices.Concat(l.grads, l.moments()) {
		v.Free()
	}
	return err
}
