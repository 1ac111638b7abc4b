package finetune

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/heddle-ml/heddle/models/internal/checkpoint"
	"github.com/heddle-ml/heddle/models/internal/tensorboard"
)

// A Step reports an update that the device has finished.
type Step struct {
	_ [0]func() // not comparable, so that it can gain any field

	Step int `json:"step"` // counted from 1
	// Loss is the objective's, before the update. For [SFT] it is the mean cross-entropy of the step's targets.
	Loss float64 `json:"loss"`
	// GradNorm is the gradient's L2 norm before clipping.
	GradNorm float64 `json:"grad_norm"`
	LR       float64 `json:"lr"`
	// Tokens counts the rows' tokens, targets or not, and no padding.
	Tokens int     `json:"tokens"`
	Epoch  float64 `json:"epoch"`
	// Took is the wall time since the step before, without evaluation and saving.
	Took time.Duration `json:"-"`
	// Metrics are the objective's own figures, or nil. In JSON they are fields like the others.
	Metrics map[string]float64 `json:"-"`
}

// MarshalJSON returns s's line in metrics.jsonl.
func (s Step) MarshalJSON() ([]byte, error) {
	type fields Step
	return marshalWith(s.Metrics, struct {
		Event string `json:"event"`
		fields
		Milliseconds float64 `json:"ms"`
	}{"step", fields(s), float64(s.Took.Microseconds()) / 1000})
}

// An Evaluation is an objective's mean loss on some rows.
type Evaluation struct {
	_ [0]func() // not comparable, so that it can gain any field

	Step    int     `json:"step"` // how many steps came before it
	Loss    float64 `json:"loss"`
	Targets int     `json:"targets"`
	// Metrics are as in [Step].
	Metrics map[string]float64 `json:"-"`
}

// MarshalJSON returns e's line in metrics.jsonl.
func (e Evaluation) MarshalJSON() ([]byte, error) {
	type fields Evaluation
	return marshalWith(e.Metrics, struct {
		Event string `json:"event"`
		fields
	}{"eval", fields(e)})
}

// marshalWith returns the JSON object for fields, followed by the metrics that have other names.
func marshalWith(metrics map[string]float64, fields any) ([]byte, error) {
	line, err := json.Marshal(fields)
	metrics = maps.Clone(metrics)
	maps.DeleteFunc(metrics, func(name string, _ float64) bool { return bytes.Contains(line, fmt.Appendf(nil, "%q:", name)) })
	if err != nil || len(metrics) == 0 {
		return line, err
	}
	more, err := json.Marshal(metrics)
	if err != nil {
		return nil, err
	}
	return slices.Concat(line[:len(line)-1], []byte(","), more[1:]), nil
}

func stepOf(step int, s checkpoint.Step, metrics map[string]float64) Step {
	return Step{Step: step, Loss: s.Loss, GradNorm: s.GradNorm, LR: s.LR, Tokens: s.Tokens, Epoch: s.Epoch, Took: time.Duration(s.Took), Metrics: metrics}
}

// evaluationOf returns the evaluation with index i in history.
func evaluationOf(history *checkpoint.State, i int) Evaluation {
	e := history.Evaluations[i]
	return Evaluation{Step: e.Step, Loss: e.Loss, Targets: e.Targets, Metrics: history.EvaluationMetrics.At(i)}
}

// logs are the files that grow as a run goes on: JSON Lines, and TensorBoard's
// events under the tags that Trainer uses.
type logs struct {
	lines, events *os.File
	// steps and evaluations count the records that have been written.
	steps, evaluations int
}

// createLogs replaces the logs in dir, which after a crash may end in a torn
// record, or in steps that the checkpoint lacks.
func createLogs(dir runDir) (l *logs, err error) {
	if err := dir.remove(dir.glob(tensorboard.FilePrefix + "*" + eventsSuffix)); err != nil {
		return nil, err
	}
	l, now := new(logs), time.Now()
	l.lines, err = os.Create(dir.path(metricsFile))
	if err != nil {
		return nil, err
	}
	l.events, err = os.Create(dir.path(fmt.Sprint(tensorboard.FilePrefix, now.Unix(), eventsSuffix)))
	if err == nil {
		_, err = l.events.Write(tensorboard.Header(now))
	}
	if err != nil {
		return nil, errors.Join(err, l.lines.Close())
	}
	return l, nil
}

// catchUp writes, in order, the records of history that are not yet in the logs.
func (l *logs) catchUp(history *checkpoint.State) (err error) {
	for err == nil {
		switch due := history.Evaluations[l.evaluations:]; {
		case len(due) > 0 && due[0].Step <= l.steps:
			e := evaluationOf(history, l.evaluations)
			l.evaluations++
			err = l.write(e, due[0].Ended, e.Step, scalars("eval/", e.Metrics, map[string]float64{"loss": e.Loss}))
		case l.steps < len(history.Steps):
			s, metrics := history.Steps[l.steps], history.StepMetrics.At(l.steps)
			l.steps++
			own := map[string]float64{"loss": s.Loss, "grad_norm": s.GradNorm, "learning_rate": s.LR, "epoch": s.Epoch}
			err = l.write(stepOf(l.steps, s, metrics), s.Ended, l.steps, scalars("train/", metrics, own))
		default:
			return nil
		}
	}
	return err
}

// scalars returns an objective's metrics and the loop's own, in the order of their tags.
func scalars(prefix string, metrics, own map[string]float64) (list []tensorboard.Scalar) {
	all := map[string]float64{}
	maps.Copy(all, metrics)
	maps.Copy(all, own)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		list = append(list, tensorboard.Scalar{Tag: prefix + name, Value: all[name]})
	}
	return list
}

func (l *logs) write(line any, ended int64, step int, scalars []tensorboard.Scalar) error {
	if err := json.NewEncoder(l.lines).Encode(line); err != nil {
		return err
	}
	_, err := l.events.Write(tensorboard.Scalars(time.Unix(0, ended), step, scalars...))
	return err
}

func (l *logs) close() error { return errors.Join(l.lines.Close(), l.events.Close()) }
