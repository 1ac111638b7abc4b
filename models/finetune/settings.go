package finetune

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/internal/redact"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/internal/checkpoint"
)

const (
	modelName    = "--model" // the one setting that may differ, since a model can be moved
	modelWeights = "the model's weights"
	fullSetting  = "--full"
	trainingRows = "--data, as tokenised"
	heldOutRows  = "--eval-data or --eval-split"
)

// settings lists what decides a run's result. Checkpoints of earlier versions hold
// these names and values, so neither may be reworded, and none may depend on the
// machine.
func (j *Job) settings() ([]checkpoint.Setting, error) {
	weights, err := j.base.Fingerprint()
	if err != nil {
		return nil, err
	}
	arithmetic, err := j.base.Architecture().Arithmetic()
	if err != nil {
		return nil, err
	}
	o, model, lora := j.options, j.model, j.adapter.Options()
	origin := model.Origin()
	var list []checkpoint.Setting
	add := func(name string, value any) {
		list = append(list, checkpoint.Setting{Name: name, Value: fmt.Sprint(value)})
	}
	add(modelName, strings.TrimSuffix(origin.Model+"@"+origin.Revision, "@"))
	add(modelWeights, weights)
	add("the model's parameters", model.Config().Parameters)
	add("the model's config.json", arithmetic)
	add("--dtype", dtypeName(model.DType()))
	add("--quant", origin.Quant)
	add("--matmul", j.base.MatMul())
	add(trainingRows, describeRows(j.data))
	add(heldOutRows, describeRows(o.Eval))
	add("--adapter", filepath.Base(cmp.Or(redact.URL(o.AdapterName), "none")))
	if j.training.Name != sftName { // for which it may be the reference, which checkpoints do not hold
		add("the weights of --adapter", j.lora.Fingerprint())
	}
	add(fullSetting, lora.Full)
	if !lora.Full {
		add("--rank", lora.Rank)
		add("--alpha", lora.Alpha)
		add("--rslora", lora.RSLoRA)
		add("--dora", lora.DoRA)
		add("--init", lora.Init)
		add("--dropout", lora.Dropout)
		add("--modules", strings.Join(lora.Modules, ","))
		add("--modules-to-save", cmp.Or(strings.Join(lora.ModulesToSave, ","), "none"))
	} else {
		add("--master-weights", cmp.Or(o.MasterWeights, "auto"))
	}
	add("--batch × --accum", o.Batch)
	add("--steps or --epochs, in steps", j.plan.Steps)
	add("--shuffle", o.Shuffle)
	add("--seed", o.Seed)
	add("--optimizer", o.Optimizer)
	add("--lr", o.LR)
	add("--schedule", o.Schedule)
	add("--warmup", o.warmupSteps(j.plan.Steps))
	add("--weight-decay", o.WeightDecay)
	add("--clip", o.Clip)
	add("--router-loss", o.RouterLoss)
	add("--score", scorerName(o.Score))
	return list, nil
}

// describeRows identifies rows by their content, wherever they came from.
func describeRows(data *dataset.Dataset) string {
	if data == nil {
		return "none"
	}
	s := data.Stats()
	return fmt.Sprintf("%d rows, %d tokens, %d targets, fingerprint %.16s", s.Rows, s.Tokens, s.Targets, data.Fingerprint())
}

// differences compares the settings that both lists have, so that an older checkpoint
// still resumes after a setting has been added.
func differences(then, now []checkpoint.Setting) []string {
	var found []string
	for _, s := range now {
		i := slices.IndexFunc(then, func(t checkpoint.Setting) bool { return t.Name == s.Name })
		if i >= 0 && s.Name != modelName && then[i].Value != s.Value {
			found = append(found, fmt.Sprintf("%s was %q and is now %q", s.Name, then[i].Value, s.Value))
		}
	}
	return found
}
