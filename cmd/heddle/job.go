package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/pflag"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/finetune"
)

// jobFlags describe a training job.
type jobFlags struct {
	model   modelFlags
	data    dataFlags
	method  methodFlags
	scorer  scorerFlags
	lora    models.AdapterOptions
	options finetune.Options

	batch, accum  int
	maxHostMemory size

	evalData      []string
	evalDataSplit string
	evalShare     float64
}

// loraFlags are those that an existing adapter overrides.
var loraFlags = []string{"rank", "alpha", "dropout", "rslora", "dora", "modules", "modules-to-save", "init"}

func (f *jobFlags) add(set *pflag.FlagSet) {
	f.model.add(set)
	f.model.addTokens(set)
	f.data.add(set, &f.model)
	f.addMethod(set)
	f.lora, f.options = models.DefaultAdapterOptions(), finetune.DefaultOptions()

	l := &f.lora
	set.IntVar(&l.Rank, "rank", l.Rank, "the rank of the update to each layer")
	set.Float64Var(&l.Alpha, "alpha", l.Alpha, "scales each update by alpha/rank")
	set.Float64Var(&l.Dropout, "dropout", l.Dropout, "the share of the adapter's inputs to drop")
	set.BoolVar(&l.RSLoRA, "rslora", l.RSLoRA, "scale by alpha/√rank instead")
	set.BoolVar(&l.DoRA, "dora", l.DoRA, "also train the norm of each row of an adapted weight (DoRA)")
	set.StringSliceVar(&l.Modules, "modules", l.Modules, "the layers to adapt, such as q_proj,v_proj or all-linear,lm_head")
	set.StringSliceVar(&l.ModulesToSave, "modules-to-save", l.ModulesToSave, "the layers to train in full, such as embed_tokens,lm_head")
	choiceVar(set, &l.Init, "init", "how a new adapter starts; loftq makes up for some of what --quant loses", "default", "loftq")

	o := &f.options
	set.BoolVar(&l.Full, "full", l.Full, "train all weights instead of an adapter; --out is then a model's folder")
	choiceVar(set, &o.MasterWeights, "master-weights", "keep fp32 copies of 16-bit weights; off rounds stochastically, and auto does so where they do not fit", "auto", "on", "off")

	set.IntVar(&f.batch, "batch", 2, "a step takes batch × accum rows, split to fit the memory")
	set.IntVar(&f.accum, "accum", o.Batch/f.batch, "multiplies --batch; only their product matters")
	set.Float64Var(&o.Epochs, "epochs", o.Epochs, "how often to go through the data")
	set.IntVar(&o.Steps, "steps", o.Steps, "the number of steps, instead of --epochs")
	set.BoolVar(&o.Shuffle, "shuffle", o.Shuffle, "give each epoch its own order; --shuffle=false keeps the file's")
	set.Float64Var(&o.LR, "lr", o.LR, "the peak learning rate; DPO, KTO and GRPO default to 1e-5, and --full divides each default by 10")
	choiceVar(set, &o.Schedule, "schedule", "how the learning rate decays", "linear", "cosine", "constant")
	set.Var(warmup{&o.Warmup, &o.WarmupRatio}, "warmup", "the steps over which the learning rate rises from 0, or their share such as 3%")
	set.Float64Var(&o.WeightDecay, "weight-decay", o.WeightDecay, "AdamW's weight decay")
	set.Float64Var(&o.Clip, "clip", o.Clip, "the limit on the gradient's norm; 0 is none")
	set.Float64Var(&o.RouterLoss, "router-loss", 0, "the `coefficient` of the loss that balances a mixture's experts (default none)")
	choiceVar(set, &o.Optimizer, "optimizer", "the optimiser; adamw8bit keeps its moments in 8 bits", "adamw", "adamw8bit")
	choiceVar(set, &o.Recompute, "recompute", "recompute blocks in the backward pass to save memory; auto recomputes as few as possible", "auto", "on", "off")
	set.Var(&f.maxHostMemory, "max-host-memory", "a budget for what is offloaded or streamed from the host's memory; weights beyond it come from files (default 7/8 of what is free)")
	choiceVar(set, &o.Shard, "shard", "under mpirun, divide the weights among the ranks; auto does if the job does not fit otherwise", "auto", "on", "off")
	set.Var((*date)(&o.Date), "template-date", "the day that the chat template takes for today (default the day on which the run began)")

	set.Var((*nameList)(&f.evalData), "eval-data", "a `source` of held-out data, read as --data is; may be repeated")
	set.StringVar(&f.evalDataSplit, "eval-data-split", "", "the `split` of --eval-data (default test if that is --data, else train)")
	set.Float64Var(&f.evalShare, "eval-split", 0, "hold out this `share` of --data, such as 0.05, and measure the loss on it")
	set.IntVar(&o.EvalEvery, "eval-every", o.EvalEvery, "evaluate every `N` steps, besides before the first and after the last")
	set.IntVar(&o.Patience, "patience", o.Patience, "stop after `N` evaluations with no gain; the best adapter is always kept in best/")
}

// check completes f.options, and finds flags that are out of range.
func (f *jobFlags) check() error {
	f.takeSampleDefaults()
	o, l := &f.options, f.lora
	o.MaxHostMemory = int(f.maxHostMemory)
	o.Batch, o.Seed, o.DataName, o.AdapterName = f.batch*f.accum, f.model.seed, f.data.name(), f.model.adapter
	return cmp.Or(
		f.checkMethod(),
		f.data.check(),
		mustBe(f.batch >= 1 && f.batch <= math.MaxInt32, "batch", "from 1 to 2^31-1"),
		mustBe(f.accum >= 1 && f.accum <= math.MaxInt32, "accum", "from 1 to 2^31-1"),
		mustBe(o.Steps >= 1 || !f.model.set.Changed("steps"), "steps", "1 or more"),
		mustBe(l.Rank >= 1 && l.Rank <= models.MaxRank, "rank", fmt.Sprint("from 1 to ", models.MaxRank)),
		mustBe(l.Alpha > 0 && l.Alpha <= math.MaxFloat32, "alpha", "above 0"),
		mustBe(l.Dropout >= 0 && l.Dropout < 1, "dropout", "at least 0 and below 1"),
		mustBe(f.evalShare >= 0 && f.evalShare < 1, "eval-split", "a share below 1, such as 0.05"),
		mustBe(f.evalShare == 0 || f.evalData == nil, "eval-split", "left out with --eval-data"),
		mustBe(!slices.Contains(f.evalData, "-") || !f.data.reads("-"), "eval-data", "other than standard input, which --data reads"),
		mustBe(f.evalDataSplit == "" || f.evalData != nil, "eval-data-split", "given with --eval-data"),
		mustBe(o.EvalEvery == 0 || f.evalShare > 0 || f.evalData != nil, "eval-every", "given with --eval-data or --eval-split"),
		o.Validate(),
	)
}
