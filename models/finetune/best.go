package finetune

import (
	"fmt"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/checkpoint"
)

// Best returns the evaluation of the adapter with the lowest held-out loss so far, or the highest
// [Options.Score] or [Description.Maximize]. That adapter is in the folder best of [Options.Out]. It reports false if there is none.
func (j *Job) Best() (Evaluation, bool) {
	if j.state.Best == nil {
		return Evaluation{}, false
	}
	i := slices.IndexFunc(j.state.Evaluations, func(e checkpoint.Evaluation) bool { return e.Step == j.state.Best.Step })
	return evaluationOf(j.state, i), true
}

// criterion returns the name and the value of what e is judged by, and 1 if more is better or else -1.
func (j *Job) criterion(e Evaluation) (name string, value, sign float64) {
	if j.options.Score != nil {
		return scoreMetric, e.Metrics[scoreMetric], 1
	}
	if name := j.training.Maximize; name != "" {
		value, ok := e.Metrics[name]
		if !ok { // as when no reward has applied to any sample
			value = math.Inf(-1)
		}
		return name, value, 1
	}
	return "loss", e.Loss, -1
}

func (j *Job) isBetter(a, b Evaluation) bool {
	_, x, sign := j.criterion(a)
	_, y, _ := j.criterion(b)
	return sign*x > sign*y
}

// bestEvaluation returns the index of the first evaluation than which none is better, or 0 if there is none.
func (j *Job) bestEvaluation() (best int) {
	for i := range j.state.Evaluations {
		if j.isBetter(evaluationOf(j.state, i), evaluationOf(j.state, best)) {
			best = i
		}
	}
	return best
}

// isFinished reports whether all steps are done, or the last [Options.Patience] evaluations
// brought no gain. It goes by the history alone, so a resumed run stops where an unbroken one would.
func (j *Job) isFinished() bool {
	patience := j.options.Patience
	return j.state.Step == j.plan.Steps || patience > 0 && len(j.state.Evaluations)-1-j.bestEvaluation() >= patience
}

// reportHeldOut says if the run has stopped early, and if it got worse on the held-out data.
func (j *Job) reportHeldOut() {
	o, history := j.options, j.state.Evaluations
	if len(history) == 0 {
		return
	}
	if j.state.Step < j.plan.Steps {
		o.noticef("stopped after step %d of %d, since --patience is %d and that many evaluations brought no gain", j.state.Step, j.plan.Steps, o.Patience)
	}
	top, last := evaluationOf(j.state, j.bestEvaluation()), evaluationOf(j.state, len(history)-1)
	if !j.isBetter(top, last) {
		return
	}
	advice := "try fewer steps or a lower --lr"
	if best := j.state.Best; j.folder != nil && best != nil && best.Step > 0 && best.Step < last.Step {
		advice = fmt.Sprintf("the %s of step %d is in %s", j.resultNoun(), best.Step, j.folder.path(bestDir))
	}
	name, from, sign := j.criterion(top)
	_, to, _ := j.criterion(last)
	verb := "rose"
	if sign > 0 {
		verb = "fell"
	}
	o.noticef("warning: the held-out %s %s from %.4f after step %d to %.4f after step %d; %s", name, verb, from, top.Step, to, last.Step, advice)
}
