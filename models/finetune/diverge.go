package finetune

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/heddle-ml/heddle/tensor"
)

// A step's loss is that of the weights before its update. So an update that ruins the
// adapter shows only in the next forward pass, perhaps after a checkpoint has been saved.

var errNotFinite = errors.New("not finite")

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

func (j *Job) notFinite(what string, value float64) error {
	remedy := "try a lower --lr"
	switch {
	case j.model.DType() == tensor.F16:
		remedy = "the model may overflow fp16, so try --dtype bf16 or fp32"
	case j.state.Step == 0:
		remedy = "nothing has been trained yet, so check the weights of the model and the adapter"
	}
	return fmt.Errorf("the %s is %w (%v); %s", what, errNotFinite, value, remedy)
}

// uniformLoss is the loss of a model that gives every token the same probability.
func (j *Job) uniformLoss() float64 { return math.Log(float64(j.vocabulary())) }

// checkLoss returns an error if a loss shows that the model has overflowed. That need
// not be a NaN: a norm whose sum of squares overflows gives zeros, and so equal logits.
//
// A model that began worse than guessing passes the loss of equal logits as it learns.
// It fails for that loss only if it is stuck there: it has no gradient, or no step is left.
func (j *Job) checkLoss(what string, loss float64, stuck bool) error {
	uniform := j.uniformLoss()
	first := uniform
	if len(j.state.Steps) > 0 {
		first = j.state.Steps[0].Loss
	}
	suspect := isCrossEntropy(j.objective) && (first < uniform-0.1 || stuck && first > uniform+0.1)
	switch {
	case !finite(loss):
		return j.notFinite(what, loss)
	case suspect && math.Abs(loss-uniform) < 1e-5*uniform:
		return fmt.Errorf("the %s is that of equal logits (%.4f), so a sum in the model is %w; try a lower --lr", what, loss, errNotFinite)
	}
	return nil
}

// checkWeights finds an update that overflowed although its gradient did not.
func (j *Job) checkWeights(ctx context.Context) error {
	w, value, err := j.params.firstNotFinite(ctx)
	if w != nil {
		return j.notFinite("weight "+w.Name(), value)
	}
	return err
}

// checkLastUpdate runs one more micro-batch of the last step's rows, with no update. It
// takes the step's own program, so it compiles nothing and needs no more memory.
func (j *Job) checkLastUpdate(ctx context.Context) error {
	j.kernels = j.Kernels()                          // a profile counts the steps alone
	if j.training.runsPolicy() && j.grouped == nil { // a resumed run that had finished would have to sample again
		return j.checkWeights(ctx)
	}
	s, err := j.begin(ctx, j.state.Step)
	if err != nil {
		return err
	}
	part, err := s.read()
	if err != nil {
		return err
	}
	whole, err := part.overRanks(ctx, j.world)
	if err != nil {
		return err
	}
	loss := whole.Loss.value()
	if err := j.checkLoss("loss after the last update", loss, true); err != nil {
		return err
	}
	if first := j.state.Steps[0].Loss; isCrossEntropy(j.objective) && loss > max(j.uniformLoss(), 1.25*first) {
		j.options.noticef("warning: the training loss rose from %.4f to %.4f, which is worse than guessing; try a lower --lr", first, loss)
	}
	return j.checkWeights(ctx)
}
