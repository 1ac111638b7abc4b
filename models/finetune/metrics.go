package finetune

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/heddle-ml/heddle/models/internal/checkpoint"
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
