package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/finetune"
)

// methodsHelp introduces finetune's flags for the method.
const methodsHelp = `  It is supervised fine-tuning (sft), unless the columns or the flags choose another:
    {"prompt": ..., "chosen": ..., "rejected": ...}     DPO, from preferred answers
    {"prompt": ..., "completion": ..., "label": false}  KTO, from good and bad answers
    --reward SCORER                                     GRPO, from scores of the model's answers
    --teacher MODEL                                     distillation, from a larger model`

var allMethods = []string{"auto", "sft", "dpo", "kto", "grpo", "distill"}

// methodsOfFlag lists the methods of each flag that not all of them have.
var methodsOfFlag = map[string][]string{
	"loss": {"dpo", "kto", "grpo"}, "beta": {"dpo", "kto", "grpo", "distill"}, "reference": {"dpo", "kto"},
	"desirable-weight": {"kto"}, "undesirable-weight": {"kto"}, "label-field": {"kto"},
	"chosen-field": {"dpo", "kto"}, "rejected-field": {"dpo", "kto"},
	"reward": {"grpo"}, "reward-weights": {"grpo"}, "generations": {"grpo"}, "scale-rewards": {"grpo"}, "correction": {"grpo"}, "mask-truncated": {"grpo"},
	"teacher": {"distill"}, "teacher-quant": {"distill"}, "on-policy": {"distill"},
}

// methodFlags choose an objective. Its defaults stand wherever a flag is not given.
type methodFlags struct {
	set          *pflag.FlagSet
	asked        string // --method
	method, loss string // the first is auto until check or settle has chosen
	beta         float64
	kto          finetune.KTO

	grpo    finetune.GRPO
	rewards []string

	teacher, teacherQuant string
	onPolicy              bool

	sampling samplingFlags
}

// addName adds the flags that decide how the data is read.
func (f *methodFlags) addName(set *pflag.FlagSet, data *dataFlags, methods ...string) {
	f.set = set
	choiceVar(set, &f.asked, "method", "what is learned; auto goes by the columns and the flags", methods...)
	set.StringVar(&data.options.ChosenField, "chosen-field", "", "the `column` with preferred answers")
	set.StringVar(&data.options.RejectedField, "rejected-field", "", "the `column` with rejected answers")
	set.StringVar(&data.options.LabelField, "label-field", "", "the `column` that says whether an answer is desirable")
}

// addLoss adds the settings of the losses that need neither samples nor a teacher.
func (f *methodFlags) addLoss(set *pflag.FlagSet) {
	f.kto = finetune.DefaultKTO()
	set.StringVar(&f.loss, "loss", "", "TRL's `name` of the loss: for DPO sigmoid (the default), ipo, hinge and others; for KTO kto or apo_zero_unpaired; "+
		"for GRPO dapo (the default), grpo, dr_grpo or cispo")
	set.Float64Var(&f.beta, "beta", 0, "how strongly the model is held to what it was (default 0.1, or 0 for GRPO); "+
		"for distillation, the divergence, from 0 for the forward KL to 1 (the default) for the reverse")
	set.Float64Var(&f.kto.DesirableWeight, "desirable-weight", f.kto.DesirableWeight, "KTO's weight of a desirable answer")
	set.Float64Var(&f.kto.UndesirableWeight, "undesirable-weight", f.kto.UndesirableWeight, "KTO's weight of an undesirable answer")
}

// add adds the flags of all methods.
func (f *methodFlags) add(set *pflag.FlagSet, data *dataFlags) {
	f.addName(set, data, allMethods...)
	f.addLoss(set)
	f.grpo = finetune.DefaultGRPO()
	g := &f.grpo
	set.Var(scorerList{(*nameList)(&f.rewards)}, "reward", "train with GRPO on this reward: "+scorerHelp+"; repeat it to add several")
	set.Var((*weightList)(&g.RewardWeights), "reward-weights", "the factor on each --reward, such as 1,0.2")
	set.IntVar(&g.Generations, "generations", g.Generations, "the samples that GRPO takes of each prompt")
	choiceVar(set, &g.ScaleRewards, "scale-rewards", "the rewards by whose standard deviation GRPO divides", "group", "batch", "none")
	choiceVar(set, &g.Correction, "correction", "how GRPO makes up for the sampler's rounding", "sequence_mask", "sequence_truncate", "token_mask", "token_truncate", "none")
	set.BoolVar(&g.MaskTruncated, "mask-truncated", g.MaskTruncated, "leave samples that reach --max-tokens out of GRPO's loss")
	nameVar(set, &f.teacher, "teacher", "", "distil from this `model` or adapter, which has the same vocabulary")
	choiceVar(set, &f.teacherQuant, "teacher-quant", "how to quantise the teacher on load", "none", "nf4", "int8", "int4", "int2")
	set.BoolVar(&f.onPolicy, "on-policy", false, "distil on the model's own samples even where the rows have answers")
}

// check settles the method if the flags do, and has data read as that needs.
func (f *methodFlags) check(data *dataFlags) error {
	f.method = f.asked
	switch {
	case f.method != "auto":
	case f.rewards != nil:
		f.method = "grpo"
	case f.teacher != "":
		f.method = "distill"
	}
	o := &data.options
	switch f.method {
	case "auto":
		o.Preferences = dataset.DetectPreferences
		return nil
	case "dpo":
		o.Preferences = dataset.PairedPreferences
	case "kto":
		o.Preferences = dataset.LabelledPreferences
	case "grpo":
		o.Prompts, o.NeedsAnswers = dataset.OnlyPrompts, slices.ContainsFunc(f.rewards, needsAnswer)
	case "distill":
		o.Prompts = dataset.AllPrompts
		if f.onPolicy {
			o.Prompts = dataset.OnlyPrompts
		}
	}
	return f.checkFlags()
}

// checkFlags refuses the flags of other methods, and values that the method does not take.
func (f *methodFlags) checkFlags() error {
	for _, flag := range slices.Sorted(maps.Keys(methodsOfFlag)) {
		if methods := methodsOfFlag[flag]; f.set.Changed(flag) && !slices.Contains(methods, f.method) {
			return fmt.Errorf("--%s is for --method %s, and the method is %s", flag, strings.Join(methods, " or "), f.method)
		}
	}
	if f.set.Lookup("loss") == nil { // the command only shows rows
		return nil
	}
	if o, ok := f.objective(nil, nil).(interface{ Validate() error }); ok && f.method != "grpo" {
		return o.Validate()
	}
	return nil
}

// samples reports whether the method may generate.
func (f *methodFlags) samples() bool { return f.method == "grpo" || f.method == "distill" }

// settle chooses the method by the rows, if the flags have not, and says why it is the method.
func (f *methodFlags) settle(c *console, rows *dataset.Dataset) error {
	if f.asked != "auto" {
		return nil
	}
	var why string
	switch {
	case f.method == "grpo":
		why = "--reward is given"
	case f.method == "distill":
		why = "--teacher is given"
	case rows.Preferences() == dataset.PairedPreferences:
		f.method, why = "dpo", "the rows have a chosen and a rejected answer"
	case rows.Preferences() == dataset.LabelledPreferences:
		f.method, why = "kto", "the rows label answers as desirable or not"
	default:
		f.method = "sft"
	}
	if why != "" {
		c.noticef("method: %s, since %s", f.method, why)
	}
	return f.checkFlags()
}

// objective returns that of the method, given the teacher if it needs one.
func (f *methodFlags) objective(teacher *models.Model, adapter *models.Adapter) finetune.Objective {
	beta := func(otherwise float64) float64 {
		if f.set.Changed("beta") {
			return f.beta
		}
		return otherwise
	}
	switch f.method {
	case "dpo":
		d := finetune.DefaultDPO()
		d.LossType, d.Beta = cmp.Or(f.loss, d.LossType), beta(d.Beta)
		return d
	case "kto":
		k := f.kto
		k.LossType, k.Beta = cmp.Or(f.loss, k.LossType), beta(k.Beta)
		return k
	case "grpo":
		g := f.grpo
		g.LossType, g.Beta, g.Generate = cmp.Or(f.loss, g.LossType), beta(g.Beta), f.sampling.apply(g.Generate)
		return g
	case "distill":
		d := finetune.DefaultDistill(teacher)
		d.TeacherAdapter, d.Beta, d.Generate = adapter, beta(d.Beta), f.sampling.apply(d.Generate)
		return d
	}
	return finetune.SFT{}
}
