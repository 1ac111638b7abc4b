package optim

import (
	"cmp"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/internal/codebook"
	"github.com/heddle-ml/heddle/tensor"
)

// AdamW is Adam with decoupled weight decay, as torch.optim.AdamW computes it.
// It fuses into one kernel for each weight.
type AdamW struct {
	LR           float64
	Beta1, Beta2 float64
	Epsilon      float64
	WeightDecay  float64
	// MasterWeights keeps an fp32 copy of each 16-bit weight. It starts as true.
	MasterWeights bool
	// Remainders halves the memory and the traffic of a BF16 weight's master, and loses no bit: it
	// keeps only the 16 bits that the weight lacks, as "w.high" and "w.low". Nothing but the
	// optimiser may then change the weight, unless it sets those too.
	Remainders bool
	// StochasticRounding rounds the update of a 16-bit weight up or down at random, so that
	// it is right on average. It takes no memory, and applies where MasterWeights is false.
	StochasticRounding bool
	// Sparse lists the tables of which a step updates only the rows that it used.
	// Their moments must be fp32. The bias correction counts all steps, as in
	// torch.optim.SparseAdam.
	Sparse []*tensor.Var

	weights        weightSet
	means, squares []moment
	steps          *tensor.Var
	coded          bool
}

// NewAdamW returns an optimiser of weights, with betas of 0.9 and 0.999, an
// epsilon of 1e-8 and no weight decay.
func NewAdamW(lr float64, weights ...*tensor.Var) *AdamW { return newAdamW(lr, weights, false) }

// NewAdamW8Bit is [NewAdamW] with a quarter of the state, and follows
// bitsandbytes' AdamW8bit. Between steps, the moments of a weight of 4,096
// elements or more are 8-bit codes with a scale for each 256. Weight decay comes
// after the move, and not before.
func NewAdamW8Bit(lr float64, weights ...*tensor.Var) *AdamW { return newAdamW(lr, weights, true) }

func newAdamW(lr float64, weights []*tensor.Var, coded bool) *AdamW {
	o := &AdamW{LR: lr, Beta1: 0.9, Beta2: 0.999, Epsilon: 1e-8, MasterWeights: true, weights: newWeightSet(weights), coded: coded}
	owner := "adamw"
	if len(weights) > 0 {
		owner = weights[0].Name()
	}
	names := o.weights.names
	o.steps = names.zeros(owner+".steps", tensor.I32)
	for _, w := range weights {
		o.means = append(o.means, newMoment(names, w.Name()+".mean", w, coded))
		o.squares = append(o.squares, newMoment(names, w.Name()+".square", w, coded))
	}
	return o
}

// State returns the Vars that a checkpoint must hold besides the weights, in a
// fixed order. They are named after the weights, so those of several optimisers
// can share a file. No name repeats, or is a weight's: if two weights are both
// called "w", the second one's state is "w.mean#2" and "w.square#2". Master
// weights come last, as "w.master", and a checkpoint may lack them.
func (o *AdamW) State() []*tensor.Var {
	state := []*tensor.Var{o.steps}
	for _, m := range slices.Concat(o.means, o.squares) {
		state = append(state, m.elements, m.scales)
	}
	return o.weightSet().withMasters(state, o.MasterWeights)
}

// weightSet returns o's weights with the kind of master that it uses.
func (o *AdamW) weightSet() weightSet {
	s := o.weights
	s.split = o.Remainders
	return s
}

// Weights implements [Optimizer].
func (o *AdamW) Weights() []*tensor.Var { return slices.Clone(o.weights.vars) }

// SetLR implements [Optimizer].
func (o *AdamW) SetLR(lr float64) { o.LR = lr }

// Step returns the update that moves each weight against its gradient. Nothing
// changes until a device runs it.
func (o *AdamW) Step(grads []*tensor.Tensor) *tensor.Tensor { return o.StepWith(grads, nil, nil) }

// StepWith implements [Optimizer].
func (o *AdamW) StepWith(grads []*tensor.Tensor, lr, apply *tensor.Tensor) *tensor.Tensor {
	given := settings(func() []float64 {
		return []float64{
			o.LR, -o.WeightDecay, o.Epsilon,
			o.Beta1, 1 - o.Beta1, -math.Log(o.Beta1) / 2,
			o.Beta2, 1 - o.Beta2, -math.Log(o.Beta2) / 2,
		}
	})
	lr = cmp.Or(lr, given[0])
	epsilon, beta1, beta2 := given[2], beta{given[3], given[4], given[5]}, beta{given[6], given[7], given[8]}
	steps := o.steps.Value().AddConst(1)
	rate := lr.Div(beta1.biasCorrection(steps))
	spread := beta2.biasCorrection(steps).Rsqrt()
	decay := lr.Mul(given[1]).AddConst(1)
	var signed, unsigned codebook.Book
	if o.coded {
		signed, unsigned = codebook.Signed().Book(), codebook.Unsigned().Book()
	}
	s := step{op: "AdamW.Step", weights: o.weightSet(), masters: o.MasterWeights, sparse: o.Sparse, apply: apply}
	if o.StochasticRounding {
		s.roundingKey = steps
	}
	s.each(grads, func(i int, p part) {
		mean := beta1.average(o.means[i].load(signed, p), p.grad)
		square := beta2.average(o.squares[i].load(unsigned, p), p.grad.Mul(p.grad))
		move := mean.Mul(rate).Div(square.Sqrt().Mul(spread).Add(epsilon))
		if o.coded {
			move = move.Mul(decay)
		}
		o.means[i].store(signed, mean, p.set)
		o.squares[i].store(unsigned, square, p.set)
		p.setWeight(p.getWeight().Mul(decay).Sub(move))
	})
	part{step: &s}.set(o.steps, steps)
	return tensor.Group(s.updates...)
}

// A beta is the decay of a running average. Its complement and -log(beta)/2 come
// from the host, since fp32 would lose three of its seven digits at 0.999.
type beta struct{ value, complement, halfLog *tensor.Tensor }

func (b beta) average(old, x *tensor.Tensor) *tensor.Tensor {
	return old.Mul(b.value).Add(x.Mul(b.complement))
}

// biasCorrection returns 1 - beta^steps. That difference would lose those digits
// too; with h = tanh(-steps·log(beta)/2) it is 2h/(1+h), which loses none.
func (b beta) biasCorrection(steps *tensor.Tensor) *tensor.Tensor {
	h := steps.Cast(tensor.F32).Mul(b.halfLog).Tanh()
	return h.MulConst(2).Div(h.AddConst(1))
}
