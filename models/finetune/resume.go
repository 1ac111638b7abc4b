package finetune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/checkpoint"
)

// claimFolder locks the run's folder, which must hold none of the models that it reads, and finds the checkpoint to resume from.
func (j *Job) claimFolder(ctx context.Context, read []*boundModel) error {
	f, err := openFolder(j.options)
	if err != nil {
		return err
	}
	j.folder = f
	for _, m := range read {
		if name := m.model.Origin().Model; f.out.holdsModel(name) {
			return fmt.Errorf("a run in %s would replace %s, which it starts from; choose another --out", f.out, name)
		}
	}
	f.params, f.steps = j.params, j.plan.Steps
	f.result, err = j.newResult(ctx)
	if err != nil {
		return err
	}
	f.claim()
	if slices.ContainsFunc(j.sources, func(s *source) bool { return s.Samples }) {
		f.files[samplesFile], f.files[pageFile] = "", ""
	}
	if j.options.Resume {
		if err := j.resume(); err != nil {
			return err
		}
	}
	err = f.checkForeign()
	if err != nil && j.isFinished() && f.hasResult() { // a finished run need not write its result again
		f.keepResult, err = true, nil
	}
	return err
}

// resume takes the job's state from the newest whole checkpoint.
func (j *Job) resume() error {
	o, damaged := j.options, false
	file, err := j.folder.checkpoints().Newest(func(err error) {
		damaged = true
		o.noticef("%v; trying the one before", err)
	})
	switch {
	case errors.Is(err, fs.ErrNotExist) && (damaged || j.folder.hasResult()):
		return fmt.Errorf("%s holds no whole checkpoint to resume; --overwrite starts again", o.Out)
	case errors.Is(err, fs.ErrNotExist):
		o.noticef("%s holds no checkpoint yet, so the run starts from the beginning", o.Out)
		return nil
	case err != nil:
		return err
	}
	j.folder.resumed = file
	if !slices.ContainsFunc(file.Settings, func(s checkpoint.Setting) bool { return s.Name == methodSetting }) { // of the first release
		file.Settings = append(file.Settings, checkpoint.Setting{Name: methodSetting, Value: sftName})
	}
	if found := differences(file.Settings, j.state.Settings); len(found) > 0 {
		return fmt.Errorf("cannot resume the run in %s: %s; %s", j.folder.runDir, strings.Join(found, "; "), j.resumeAdvice(file.State))
	}
	if file.Step != len(file.Steps) || file.Step > 0 && !j.folder.matchesTensors(file.State) {
		return fmt.Errorf("cannot resume the run in %s: its checkpoint is of another adapter; start again with --overwrite", o.Out)
	}
	file.Settings, file.Date, file.AdapterFiles = j.state.Settings, cmp.Or(file.Date, j.state.Date), nil
	j.state = file.State
	return nil
}

// resumeAdvice says what to do about a run that cannot be resumed with the job's settings.
// If its rows differ, it names the causes that the user cannot see in the flags.
func (j *Job) resumeAdvice(saved *checkpoint.State) string {
	var ways []string
	rowsDiffer := slices.ContainsFunc(saved.Settings, func(s checkpoint.Setting) bool {
		return (s.Name == trainingRows || s.Name == heldOutRows) && !slices.Contains(j.state.Settings, s)
	})
	if rowsDiffer && saved.Date == "" { // a run of the first release
		changes := j.data.Changes()
		if eval := j.options.Eval; eval != nil {
			changes = append(changes, eval.Changes()...)
		}
		if j.options.AdapterName != "" {
			changes = append(changes, "a tokenizer and a template in --adapter are now used (naming the model as --tokenizer gives the old rows)")
		}
		slices.Sort(changes)
		for _, change := range slices.Compact(changes) {
			ways = append(ways, "in this version of heddle, "+change)
		}
	}
	if rowsDiffer && j.model.Tokenizer().WritesDate() {
		ways = append(ways, fmt.Sprintf("the chat template writes the date, which --template-date sets, and the run began on %s", dayOf(saved)))
	}
	ways = append(ways, "use its settings, or start again with --overwrite")
	if saved.Step > 0 {
		ways = append(ways, "a run in another --out can go on from its weights with --adapter "+j.folder.checkpoints().Path(saved.Step))
	}
	if j.folder.isStaged() {
		ways = append(ways, fmt.Sprintf("to go back to the run in %s, remove %s", j.folder.out, j.folder.runDir))
	}
	return strings.Join(ways, "; ")
}
