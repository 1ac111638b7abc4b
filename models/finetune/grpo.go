package finetune

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/score"
	"github.com/heddle-ml/heddle/tensor"
)

// GRPO is the objective of group relative policy optimisation, as in TRL's GRPOTrainer. It samples
// several answers to each prompt, and makes those likelier whose reward is above their mean. Its data
// is read with [dataset.OnlyPrompts]. Start from [DefaultGRPO].
//
// Besides the metrics of [Batch.Sample] it reports frac_reward_zero_std, the share of prompts whose
// samples all got the same reward and so teach nothing; logprob_gap, the mean distance between the
// sampler's and the trainer's log-probability of a token; importance_weight, the mean factor by
// which Correction makes up for that; and with a Beta, kl.
type GRPO struct {
	_ [0]func() // not comparable, so that it can gain any field

	// Sampling says how the answers are made and rewarded. It needs Rewards or a Rollout.
	Sampling
	// LossType is TRL's loss_type: dapo, grpo, dr_grpo or cispo.
	LossType string
	// Beta weighs the KL divergence from the model as it was before training.
	Beta float64
	// ScaleRewards says by which standard deviation the advantages are divided: that of their
	// group, that of the batch, or none.
	ScaleRewards string
	// Correction is TRL's vllm_importance_sampling_mode: sequence_mask, sequence_truncate,
	// token_mask, token_truncate, or none. Any but none turns the adapter's dropout off.
	Correction string
	// MaskTruncated leaves the samples that ran out of tokens out of the loss.
	MaskTruncated bool
}

// DefaultGRPO returns TRL's defaults, with the given rewards: 8 samples of each prompt as
// [DefaultGenerateOptions] draws them, the dapo loss, and no KL term.
func DefaultGRPO(rewards ...score.Scorer) GRPO {
	return GRPO{
		Sampling: Sampling{Generate: DefaultGenerateOptions(), Generations: 8, Rewards: rewards},
		LossType: "dapo", ScaleRewards: "group", Correction: "sequence_mask",
	}
}

// These are TRL's defaults.
const (
	importanceLimit = 3    // vllm_importance_sampling_clip_max
	deviationFloor  = 1e-4 // is added to a standard deviation before it divides
)

// grpoMeans maps each loss to what a step averages, given the losses of the tokens and the most that a sample has.
var grpoMeans = map[string]func(out *Outputs, losses *tensor.Tensor, maxTokens int) *tensor.Tensor{
	"dapo":  func(_ *Outputs, losses *tensor.Tensor, _ int) *tensor.Tensor { return losses },
	"cispo": func(_ *Outputs, losses *tensor.Tensor, _ int) *tensor.Tensor { return losses },
	"grpo": func(out *Outputs, losses *tensor.Tensor, _ int) *tensor.Tensor {
		return out.RowSums(losses).Div(out.RowLengths())
	},
	"dr_grpo": func(out *Outputs, losses *tensor.Tensor, maxTokens int) *tensor.Tensor {
		return out.RowSums(losses).MulConst(1 / float64(maxTokens))
	},
}

// A correction weighs samples by the ratio of the trainer's probability to the sampler's.
type correction struct {
	ofSequence bool // otherwise each token has its own ratio
	masks      bool // a ratio above the limit gives 0, and otherwise the limit
}

var (
	corrections = map[string]*correction{
		"sequence_mask": {true, true}, "sequence_truncate": {true, false}, "token_mask": {false, true}, "token_truncate": {false, false}, "none": nil,
	}
	rewardScales = map[string]bool{"group": true, "batch": true, "none": true}
)

// Validate reports a setting that is out of range.
func (g GRPO) Validate() error {
	if len(g.Rewards) == 0 && g.Rollout == nil {
		return errors.New("GRPO needs a reward; give --reward")
	}
	return firstInvalid(append(g.rules(),
		rule{g.Generations >= 2, "--generations", g.Generations, "at least 2, since samples are compared with each other"},
		oneOf("--loss", g.LossType, grpoMeans), notNegative("--beta", g.Beta),
		oneOf("--scale-rewards", g.ScaleRewards, rewardScales), oneOf("--correction", g.Correction, corrections))...)
}

// Describe implements [Objective].
func (g GRPO) Describe(data *dataset.Dataset) (Description, error) {
	if _, err := data.Prompt(0); err != nil {
		return Description{}, fmt.Errorf("GRPO needs rows that were read with dataset.OnlyPrompts: %w", err)
	}
	d := describeSampling("grpo", data, g.Generate)
	d.GroupsPerRow, d.Maximize = g.Generations, rewardMetric
	// The sampler has no dropout, so a correction would take its noise for a gap and discard samples.
	d.NoDropout = corrections[g.Correction] != nil
	maps.Copy(d.Settings, map[string]any{
		"--generations": g.Generations, "--reward": g.rewardNames(), "--reward-weights": g.weights(), "--loss": g.LossType, "--beta": g.Beta,
		"--scale-rewards": g.ScaleRewards, "--correction": g.Correction, "--mask-truncated": g.MaskTruncated,
	})
	return d, g.Validate()
}

// Groups makes each sample a group. An advantage is known before the forward pass, so
// the samples of one prompt need not share a micro-batch.
func (g GRPO) Groups(ctx context.Context, b *Batch) ([]Group, error) {
	episodes, err := b.Sample(ctx, b.Rows, g.Sampling)
	if err != nil {
		return nil, err
	}
	return g.groupsOf(b, episodes), nil
}

func (g GRPO) groupsOf(b *Batch, episodes []*Episode) []Group {
	advantages, constant := g.advantages(rewardsOf(episodes))
	b.Report(noSignalMetric, float64(constant)/float64(len(b.Rows)))
	groups := make([]Group, len(episodes))
	for i, e := range episodes {
		row, sampled := e.Row, e.LogProbs
		if g.MaskTruncated && e.Truncated {
			row.Targets, sampled = make([]bool, len(row.IDs)), nil
		}
		groups[i] = Group{{
			Row: row, Number: b.Rows[i/g.Generations]*g.Generations + i%g.Generations,
			Values: map[string]float32{"advantage": float32(advantages[i])}, TargetValues: map[string][]float32{"sampled": sampled},
		}}
	}
	return groups
}

// advantages returns how far each reward is above the mean of its prompt's, and the number of prompts whose rewards are all equal.
// As in TRL, a sample without a reward has no advantage, and no part in a mean or a deviation.
func (g GRPO) advantages(rewards []float64) (advantages []float64, constant int) {
	_, ofBatch := meanAndDeviation(rewards)
	for group := range slices.Chunk(rewards, g.Generations) {
		mean, deviation := meanAndDeviation(group)
		if rewarded := withoutNaN(group); len(rewarded) == 0 || slices.Min(rewarded) == slices.Max(rewarded) {
			advantages, constant = append(advantages, make([]float64, len(group))...), constant+1 // exactly, so that rounding is not scaled up
			continue
		}
		scale := 1.0
		switch g.ScaleRewards {
		case "group":
			scale = deviation + deviationFloor
		case "batch":
			scale = ofBatch + deviationFloor
		}
		for _, reward := range group {
			if math.IsNaN(reward) {
				reward = mean
			}
			advantages = append(advantages, (reward-mean)/scale)
		}
	}
	return advantages, constant
}

// Loss implements [Objective].
//
// Each batch of samples is used for one update. The ratio of the policy to the one that
// sampled is thus 1, which only carries the gradient, and no clipping of it applies.
func (g GRPO) Loss(out *Outputs) (*tensor.Tensor, Metrics) {
	temperature, metrics := g.Generate.Temperature, Metrics{}
	logProbs := out.WithTemperature(temperature).LogProbs()
	old := autograd.StopGradient(logProbs)
	ratio, advantage := logProbs.Sub(old).Exp(), out.PerTarget(out.Value("advantage"))
	losses := ratio.Mul(advantage).Neg()
	if g.LossType == "cispo" {
		losses = logProbs.Mul(advantage).Neg()
	}
	gap := old.Sub(out.TargetValue("sampled"))
	metrics["logprob_gap"] = gap.Abs()
	if c := corrections[g.Correction]; c != nil {
		weight := c.weights(out, gap)
		losses, metrics["importance_weight"] = losses.Mul(weight), weight
	}
	if g.Beta != 0 {
		logRatio := autograd.StopGradient(out.Reference().WithTemperature(temperature).LogProbs()).Sub(logProbs)
		kl := logRatio.Exp().Sub(logRatio).AddConst(-1).Mul(ratio)
		losses, metrics["kl"] = losses.Add(kl.MulConst(g.Beta)), kl
	}
	return grpoMeans[g.LossType](out, losses, g.Generate.MaxTokens), metrics
}

// weights returns the factor on each target's loss, given the trainer's log-probabilities less the sampler's.
func (c *correction) weights(out *Outputs, gap *tensor.Tensor) *tensor.Tensor {
	if c.ofSequence {
		gap = out.PerTarget(out.RowSums(gap))
	}
	ratio, limit := gap.Exp(), tensor.Full(tensor.F32, importanceLimit)
	if c.masks {
		return tensor.Where(ratio.Greater(limit), tensor.Zeros(tensor.F32), ratio)
	}
	return ratio.Minimum(limit)
}
