package finetune

import (
	"context"
	"errors"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/tensor"
)

// DPO is the objective of direct preference optimisation, as in TRL's DPOTrainer. It raises
// the likelihood of each chosen answer against that of the rejected one, both relative to the
// model before training. Its data is read with [dataset.PairedPreferences]. Start from [DefaultDPO].
//
// Its metrics are reward_chosen and reward_rejected, which are Beta times the rise in an answer's
// log-probability, their difference as margin, and as accuracy the share of margins above 0.
type DPO struct {
	_ [0]func() // not comparable, so that it can gain any field

	// LossType is TRL's loss_type: sigmoid, hinge, ipo, sigmoid_norm, nca_pair, bco_pair,
	// sppo_hard, apo_zero, apo_down or discopop.
	LossType string
	// Beta is how strongly the model is held to its reference.
	Beta float64
}

// DefaultDPO returns TRL's defaults: the sigmoid loss, with a Beta of 0.1.
func DefaultDPO() DPO { return DPO{LossType: "sigmoid", Beta: 0.1} }

// Describe implements [Objective].
func (d DPO) Describe(data *dataset.Dataset) (Description, error) {
	if data.Preferences() != dataset.PairedPreferences {
		return Description{}, errors.New("DPO needs a chosen and a rejected answer in each row, read with dataset.PairedPreferences")
	}
	return Description{
		Name: "dpo", Settings: map[string]any{"--loss": d.LossType, "--beta": d.Beta},
		GroupRows: 2, Reference: true, NoDropout: true, SharedPrompt: true,
	}, d.Validate()
}

// Validate reports a setting that is out of range.
func (d DPO) Validate() error {
	return firstInvalid(oneOf("--loss", d.LossType, dpoLosses), positive("--beta", d.Beta))
}

// Groups makes a group of each chosen and rejected answer, in that order. The value
// "reference" of each is its log-probability before training.
func (DPO) Groups(ctx context.Context, b *Batch) ([]Group, error) {
	var rows []dataset.Row
	for _, number := range b.Rows {
		p, err := b.Data.Preference(number)
		if err != nil {
			return nil, err
		}
		rows = append(rows, p.Chosen, p.Rejected)
	}
	references, err := b.Reference(ctx, rows...)
	if err != nil {
		return nil, err
	}
	groups := make([]Group, len(b.Rows))
	for i, row := range rows {
		groups[i/2] = append(groups[i/2], Row{Row: row, Number: b.Rows[i/2], Values: map[string]float32{"reference": references[i]}})
	}
	return groups, nil
}

// Loss implements [Objective].
func (d DPO) Loss(out *Outputs) (*tensor.Tensor, Metrics) {
	rewards := out.RowSums(out.LogProbs()).Sub(out.Value("reference")).MulConst(d.Beta)
	whole, perToken := rewards.Split(1, 1, 1), rewards.Div(out.RowLengths()).Split(1, 1, 1)
	p := pairRewards{
		beta: d.Beta, chosen: whole[0], rejected: whole[1],
		margin: whole[0].Sub(whole[1]), marginPerToken: perToken[0].Sub(perToken[1]),
	}
	return dpoLosses[d.LossType](p), Metrics{
		"reward_chosen": p.chosen, "reward_rejected": p.rejected, "margin": p.margin, "accuracy": isAhead(p.margin, d.Beta),
	}
}

// isAhead reports whether a margin of rewards is above 0 by more than fp32's rounding. The reference comes from
// another program than the model, so a model that has not changed would otherwise be right half the time.
func isAhead(margin *tensor.Tensor, beta float64) *tensor.Tensor {
	const tie = 1e-3 // as a log-ratio
	return margin.Greater(tensor.Full(tensor.F32, beta*tie))
}

// pairRewards are beta times the log-ratios of the model to its reference, each [groups, 1].
type pairRewards struct {
	beta                   float64
	chosen, rejected       *tensor.Tensor
	margin, marginPerToken *tensor.Tensor
}

var dpoLosses = map[string]func(p pairRewards) *tensor.Tensor{
	"sigmoid":      func(p pairRewards) *tensor.Tensor { return logistic(p.margin) },
	"sigmoid_norm": func(p pairRewards) *tensor.Tensor { return logistic(p.marginPerToken) },
	"hinge":        func(p pairRewards) *tensor.Tensor { return p.margin.Neg().AddConst(1).ReLU() },
	"ipo":          func(p pairRewards) *tensor.Tensor { return p.squaredError(p.marginPerToken, 0.5) },
	"sppo_hard": func(p pairRewards) *tensor.Tensor {
		return p.squaredError(p.chosen, 0.5).Add(p.squaredError(p.rejected, -0.5))
	},
	"bco_pair": func(p pairRewards) *tensor.Tensor { return logistic(p.chosen).Add(logistic(p.rejected.Neg())) },
	"apo_zero": func(p pairRewards) *tensor.Tensor { return p.chosen.Neg().Sigmoid().Add(p.rejected.Sigmoid()) },
	"apo_down": func(p pairRewards) *tensor.Tensor { return p.chosen.Sigmoid().Add(p.margin.Neg().Sigmoid()) },
	"nca_pair": func(p pairRewards) *tensor.Tensor {
		return logistic(p.chosen).Add(logistic(p.chosen.Neg()).Add(logistic(p.rejected.Neg())).MulConst(0.5))
	},
	"discopop": func(p pairRewards) *tensor.Tensor {
		const temperature = 0.05 // TRL's discopop_tau
		mix := p.margin.MulConst(1 / temperature)
		return logistic(p.margin).Mul(mix.Neg().Sigmoid()).Add(p.margin.Neg().Exp().Mul(mix.Sigmoid()))
	},
}

// logistic returns -log(sigmoid(x)).
func logistic(x *tensor.Tensor) *tensor.Tensor { return x.Neg().Softplus() }

// squaredError returns the square of how far a reward is from its goal, as a log-ratio.
func (p pairRewards) squaredError(reward *tensor.Tensor, goal float64) *tensor.Tensor {
	miss := reward.AddConst(-goal).MulConst(1 / p.beta)
	return miss.Mul(miss)
}
