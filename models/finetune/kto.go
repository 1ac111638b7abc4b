package finetune

import (
	"context"
	"errors"
	"slices"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/tensor"
)

// KTO is the objective of Kahneman-Tversky optimisation, as in TRL's KTOTrainer. It raises the
// likelihood of desirable answers and lowers that of the others, relative to the model before
// training. Its data is read with [dataset.LabelledPreferences]. Start from [DefaultKTO].
//
// An answer's reward is Beta times the rise in its log-probability. The metric margin is the mean
// reward of the desirable answers less that of the others, accuracy is the share of answers on
// the right side of the baseline, and kl is that baseline.
type KTO struct {
	_ [0]func() // not comparable, so that it can gain any field

	// LossType is TRL's loss_type: kto, or apo_zero_unpaired, whose baseline is 0.
	LossType string
	// Beta is how strongly the model is held to its reference.
	Beta float64
	// These weigh the losses of the two kinds of answer, to make up for unequal numbers.
	DesirableWeight, UndesirableWeight float64
}

// DefaultKTO returns TRL's defaults: the kto loss, a Beta of 0.1, and weights of 1.
func DefaultKTO() KTO {
	return KTO{LossType: "kto", Beta: 0.1, DesirableWeight: 1, UndesirableWeight: 1}
}

// ktoLosses says of each loss whether it has the KL divergence as its baseline.
var ktoLosses = map[string]bool{"kto": true, "apo_zero_unpaired": false}

// Describe implements [Objective].
func (k KTO) Describe(data *dataset.Dataset) (Description, error) {
	if data.Preferences() != dataset.LabelledPreferences {
		return Description{}, errors.New("KTO needs a label for each answer, read with dataset.LabelledPreferences")
	}
	return Description{
		Name: "kto",
		Settings: map[string]any{
			"--loss": k.LossType, "--beta": k.Beta, "--desirable-weight": k.DesirableWeight, "--undesirable-weight": k.UndesirableWeight,
		},
		// The baseline joins one row's prompt to another's answer, so the reference must see the same neighbours each epoch.
		LogProbs: ktoLosses[k.LossType], SameOrder: ktoLosses[k.LossType],
		Reference: true, NoDropout: true, LongestScored: min(2*data.Stats().Longest, data.MaxLength()),
	}, k.Validate()
}

// Validate reports a setting that is out of range.
func (k KTO) Validate() error {
	return firstInvalid(oneOf("--loss", k.LossType, ktoLosses), positive("--beta", k.Beta),
		notNegative("--desirable-weight", k.DesirableWeight), notNegative("--undesirable-weight", k.UndesirableWeight))
}

// Groups makes each answer a group.
func (k KTO) Groups(ctx context.Context, b *Batch) ([]Group, error) {
	rows, signs, counts := make([]dataset.Row, len(b.Rows)), make([]float32, len(b.Rows)), map[float32]int{}
	for i, number := range b.Rows {
		p, err := b.Data.Preference(number)
		if err != nil {
			return nil, err
		}
		rows[i], signs[i] = p.Chosen, 1
		if len(p.Chosen.IDs) == 0 {
			rows[i], signs[i] = p.Rejected, -1
		}
		counts[signs[i]]++
	}
	references, err := b.Reference(ctx, rows...)
	if err != nil {
		return nil, err
	}
	var baseline float32
	if ktoLosses[k.LossType] {
		baseline, err = estimateKL(ctx, b, rows)
		if err != nil {
			return nil, err
		}
		b.Report("kl", float64(baseline))
	}
	groups := make([]Group, len(rows))
	for i, row := range rows {
		groups[i] = Group{{Row: row, Number: b.Rows[i], Values: map[string]float32{
			"reference": references[i], "baseline": baseline, "sign": signs[i],
			"balance": float32(len(rows)) / float32(counts[signs[i]]), // turns a mean over all rows into one over its kind
		}}}
	}
	return groups, nil
}

// estimateKL returns how far the model has moved from its reference: the mean log-ratio of
// answers that do not belong to their prompts, or 0 if that is below 0.
func estimateKL(ctx context.Context, b *Batch, rows []dataset.Row) (float32, error) {
	if len(rows) == 1 && b.Step == 1 && !b.HeldOut {
		return 0, errors.New("KTO compares the rows of a step with each other, so it needs at least 2; raise --batch")
	}
	mismatched := make([]dataset.Row, len(rows))
	for i, row := range rows {
		other := rows[(i+len(rows)-1)%len(rows)]
		prompt, answer := slices.Index(row.Targets, true), slices.Index(other.Targets, true)
		ids, targets := slices.Concat(row.IDs[:prompt], other.IDs[answer:]), slices.Concat(row.Targets[:prompt], other.Targets[answer:])
		n := min(len(ids), b.Data.MaxLength())
		mismatched[i] = dataset.Row{IDs: ids[:n], Targets: targets[:n]}
	}
	before, err := b.Reference(ctx, mismatched...)
	if err != nil {
		return 0, err
	}
	now, err := b.LogProbs(ctx, mismatched...)
	if err != nil {
		return 0, err
	}
	var sum float32
	for i := range now {
		sum += now[i] - before[i]
	}
	return max(sum/float32(len(rows)), 0), nil
}

// Loss implements [Objective].
func (k KTO) Loss(out *Outputs) (*tensor.Tensor, Metrics) {
	zero, sign := tensor.Zeros(tensor.F32), out.Value("sign")
	logRatio := out.RowSums(out.LogProbs()).Sub(out.Value("reference"))
	gain := logRatio.Sub(out.Value("baseline")).Mul(sign).MulConst(k.Beta)
	weight := tensor.Where(sign.Greater(zero), tensor.Full(tensor.F32, k.DesirableWeight), tensor.Full(tensor.F32, k.UndesirableWeight))
	return gain.Neg().Sigmoid().Mul(weight), Metrics{
		"margin": logRatio.MulConst(k.Beta).Mul(sign).Mul(out.Value("balance")), "accuracy": isAhead(gain, k.Beta),
	}
}
