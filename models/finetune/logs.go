package finetune

import (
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
