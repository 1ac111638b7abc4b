package finetune

import (
	"context"
	"errors"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/tensor"
)

// SFT is the objective of supervised fine-tuning: the mean cross-entropy of the rows'
// targets. Embed it in an objective that changes only the loss.
type SFT struct{}

const sftName = "sft"

// Describe implements [Objective].
func (SFT) Describe(data *dataset.Dataset) (Description, error) {
	if data.Preferences() != dataset.NoPreferences {
		return Description{}, errors.New("the rows were read as preferences, which need --method dpo or kto")
	}
	return Description{Name: sftName}, nil
}

// Groups makes each row of b a group.
func (SFT) Groups(_ context.Context, b *Batch) ([]Group, error) {
	groups := make([]Group, len(b.Rows))
	for i, number := range b.Rows {
		row, err := b.Data.Row(number)
		if err != nil {
			return nil, err
		}
		groups[i] = Group{{Row: row, Number: number}}
	}
	return groups, nil
}

// Loss implements [Objective].
func (SFT) Loss(out *Outputs) (*tensor.Tensor, Metrics) { return out.LogProbs().Neg(), nil }

// isCrossEntropy reports whether o's loss can be compared with that of guessing.
func isCrossEntropy(o Objective) bool { return o == SFT{} }
