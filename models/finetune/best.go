package finetune

import (
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/checkpoint"
)

// Best returns the evaluation of the adapter with the lowest held-out loss so far,
// which is in the folder best of [Options.Out]. It reports false if there is none.
func (j *Job) Best() (Evaluation, bool) {
	if j.state.Best == nil {
		return Evaluation{}, false
	}
	i := slices.IndexFunc(j.state.Evaluations, func(e checkpoint.Evaluation) bool { return e.Step == j.state.Best.Step })
	return evaluationOf(j.state, i), true
}

// lowestEvaluation returns the index of the first evaluation with the lowest loss, or 0 if there is none.
func (j *Job) lowestEvaluation() (lowest int) {
	for i, e := range j.state.Evaluations {
		if e.Loss < j.state.Evaluations[lowest].Loss {
			lowest = i
		}
	}
	return lowest
}

// isFinished reports whether all steps are done, or the last [Options.Patience] evaluations
// brought no gain. It goes by the history alone, so a resumed run stops where an unbroken one would.
func (j *Job) isFinished() bool {
	patience := j.options.Patience
	return j.state.Step == j.plan.Steps || patience > 0 && len(j.state.Evaluations)-1-j.lowestEvaluation() >= patience
}

// reportHeldOut says if the run has stopped early, and if its held-out loss rose.
func (j *Job) reportHeldOut() {
	o, history := j.options, j.state.Evaluations
	if len(history) == 0 {
		return
	}
	if j.state.Step < j.plan.Steps {
		o.noticef("stopped after step %d of %d, since --patience is %d and that many evaluations brought no gain", j.state.Step, j.plan.Steps, o.Patience)
	}
	lowest, last := history[j.lowestEvaluation()], history[len(history)-1]
	if lowest.Loss == last.Loss {
		return
	}
	advice := "try fewer steps or a lower --lr"
	if best := j.state.Best; j.folder != nil && best != nil && best.Step > 0 && best.Step < last.Step {
		advice = fmt.Sprintf("the %s of step %d is in %s", j.resultNoun(), best.Step, j.folder.path(bestDir))
	}
	o.noticef("warning: the held-out loss rose from %.4f after step %d to %.4f after step %d; %s", lowest.Loss, lowest.Step, last.Loss, last.Step, advice)
}
