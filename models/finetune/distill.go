package finetune

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/internal/vocab"
	"github.com/heddle-ml/heddle/tensor"
)

// Distill is the objective of distillation, as in TRL's DistillationTrainer. It brings the model's
// distribution of each target close to a teacher's. Start from [DefaultDistill].
//
// A row with targets is used as it is. For a row without, as [dataset.AllPrompts] and
// [dataset.OnlyPrompts] give, the targets are a sample of the model's own.
type Distill struct {
	_ [0]func() // not comparable, so that it can gain any field

	// Teacher has the model's vocabulary, and runs on its device. TeacherAdapter may be nil.
	Teacher        *models.Model
	TeacherAdapter *models.Adapter
	// Beta chooses the divergence, as in [models.Outputs.Divergence].
	Beta float64
	// Generate says how samples are drawn, as in [Sampling]. Its Temperature also divides
	// both models' logits in the loss, for any row.
	Generate models.GenerateOptions
}

// DefaultDistill returns TRL's defaults: the reverse KL divergence, and [DefaultGenerateOptions].
func DefaultDistill(teacher *models.Model) Distill {
	return Distill{Teacher: teacher, Beta: 1, Generate: DefaultGenerateOptions()}
}

// Validate reports a setting that is out of range. It does not look at the teacher.
func (d Distill) Validate() error {
	return firstInvalid(append(samplingRules(d.Generate), rule{d.Beta >= 0 && d.Beta <= 1, "--beta", d.Beta, "from 0 to 1"})...)
}

// Describe implements [Objective].
func (d Distill) Describe(data *dataset.Dataset) (Description, error) {
	if d.Teacher == nil {
		return Description{}, errors.New("distillation needs a teacher")
	}
	if _, err := (SFT{}).Describe(data); err != nil {
		return Description{}, err
	}
	teacher, err := bind(nil, d.Teacher, d.TeacherAdapter)
	if err != nil {
		return Description{}, fmt.Errorf("the teacher: %w", err)
	}
	if err := checkVocabulary(teacher, data); err != nil {
		return Description{}, err
	}
	weights, err := teacher.base.Fingerprint()
	if err != nil {
		return Description{}, fmt.Errorf("the teacher: %w", err)
	}
	samples, err := hasPrompts(data)
	if err != nil {
		return Description{}, err
	}
	about := Description{Name: "distill", Settings: map[string]any{"--temperature": d.Generate.Temperature}}
	if samples {
		about = describeSampling("distill", data, d.Generate)
	}
	about.Settings["--beta"], about.Settings["the teacher's weights"] = d.Beta, weights
	about.Settings["--teacher-quant"], about.Settings["the teacher's adapter"] = d.Teacher.Origin().Quant, teacher.lora.Fingerprint()
	return about, d.Validate()
}

// checkVocabulary refuses a teacher for which an id means another token than in the data. Either
// tokenizer may have more tokens at its end, as a chat model has beyond its base.
func checkVocabulary(teacher *boundModel, data *dataset.Dataset) error {
	ours, theirs := vocab.Of(data.Tokenizer()).Tokens, vocab.Of(teacher.base.Tokenizer(teacher.lora)).Tokens
	for id := range min(len(ours), len(theirs)) {
		if ours[id] != theirs[id] {
			return fmt.Errorf("the teacher has another vocabulary: token %d is %.40q for the model and %.40q for the teacher; take a teacher of the same family",
				id, ours[id], theirs[id])
		}
	}
	if rows := teacher.vocabulary(); len(ours) > rows {
		return fmt.Errorf("the teacher has another vocabulary: it knows %d tokens, and the model %d; take a teacher of the same family, and add no tokens", rows, len(ours))
	}
	return nil
}

// hasPrompts reports whether some row has no target.
func hasPrompts(data *dataset.Dataset) (bool, error) {
	for i := range data.Len() {
		if _, targets, err := data.Size(i); err != nil || targets == 0 {
			return err == nil, err
		}
	}
	return false, nil
}

// Groups makes each row of b a group, with a sample for its answer if it has none.
func (d Distill) Groups(ctx context.Context, b *Batch) ([]Group, error) {
	groups, err := SFT{}.Groups(ctx, b)
	if err != nil {
		return nil, err
	}
	var prompts []int
	var unanswered []*Row
	for _, g := range groups {
		if g[0].targets() == 0 {
			prompts, unanswered = append(prompts, g[0].Number), append(unanswered, &g[0])
		}
	}
	if prompts == nil {
		return groups, nil
	}
	episodes, err := b.Sample(ctx, prompts, Sampling{Generate: d.Generate})
	if err != nil {
		return nil, err
	}
	known := boundTo(nil, d.Teacher, d.TeacherAdapter).vocabulary()
	for i, e := range episodes {
		if id := slices.Max(e.Row.IDs); int(id) >= known {
			return nil, fmt.Errorf("%w: the model has sampled token %d, which is in no tokenizer and which the teacher lacks; try --top-p 0.99", jit.ErrIndex, id)
		}
		unanswered[i].Row = e.Row
	}
	return groups, nil
}

// Loss implements [Objective].
func (d Distill) Loss(out *Outputs) (*tensor.Tensor, Metrics) {
	temperature := d.Generate.Temperature
	teacher := out.Of(d.Teacher, d.TeacherAdapter).WithTemperature(temperature)
	return out.WithTemperature(temperature).Divergence(teacher, d.Beta), nil
}
