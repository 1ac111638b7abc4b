package main

import (
	"fmt"
	"strings"

	"github.com/heddle-ml/heddle/models/finetune"
)

// stepFigures returns the loss and the main metrics as text. The loss of a policy gradient says nothing.
func stepFigures(loss float64, metrics map[string]float64) []string {
	if _, rewarded := metrics["reward"]; rewarded {
		return figures(metrics)
	}
	return append([]string{fmt.Sprintf("loss %.4f", loss)}, figures(metrics)...)
}

// heldOutText returns the line that reports an evaluation.
func heldOutText(e finetune.Evaluation) string {
	texts := stepFigures(e.Loss, e.Metrics)
	if e.Targets == 0 && len(texts) > 1 { // the rows are prompts to score
		texts = figures(e.Metrics)
	}
	name, rest, _ := strings.Cut(strings.Join(texts, ", "), " ")
	return fmt.Sprintf("held-out %s after %s: %s", name, count(e.Step, "step"), rest)
}

// figures returns the main metrics of a method as text.
func figures(metrics map[string]float64) (texts []string) {
	for _, name := range []string{"score", "reward", "margin", "accuracy"} {
		if value, ok := metrics[name]; ok {
			texts = append(texts, fmt.Sprintf("%s %.4f", name, value))
		}
	}
	return texts
}
