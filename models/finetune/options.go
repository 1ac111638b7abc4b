package finetune

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/heddle-ml/heddle/autograd/optim"
	"github.com/heddle-ml/heddle/internal/redact"
	"github.com/heddle-ml/heddle/jit/dist"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/score"
)

// Options say how a job trains. Start from [DefaultOptions]. Errors and notices
// name each option by its flag in the heddle command.
type Options struct {
	// Objective is what the job minimises. nil is [SFT], or for preference data [DefaultDPO] or
	// [DefaultKTO]. [DefaultLR] gives a learning rate that suits it.
	Objective Objective

	// Batch is the number of rows in a step. How they are split into micro-batches
	// changes no result, so there is no option for gradient accumulation.
	Batch int
	// Epochs is how often the rows are seen. Steps overrides it unless that is 0.
	Epochs float64
	Steps  int
	// Shuffle gives each epoch its own order. Seed decides that order and the dropout masks.
	Shuffle bool
	Seed    uint64

	// Optimizer is "adamw", or "adamw8bit" for moments of 8 bits.
	Optimizer string
	// MasterWeights says whether a full fine-tune keeps fp32 copies of 16-bit weights: "on",
	// "off" for stochastic rounding, or "auto" or "" for on where they fit. Unless it
	// is "on", a job that would not fit otherwise also gets moments of 8 bits.
	MasterWeights string
	// LR is AdamW's peak learning rate, reached after Warmup steps. Schedule is how
	// it decays after that: "linear", "cosine" or "constant".
	LR       float64
	Warmup   int
	Schedule string
	// WarmupRatio gives the warm-up as a share of the steps instead, rounded up.
	WarmupRatio float64
	// WeightDecay is not applied to biases and norms.
	WeightDecay float64
	// Clip limits the L2 norm of the gradient; 0 is no limit.
	Clip float64
	// RouterLoss is the coefficient of the loss that balances a mixture's experts, as
	// transformers computes it for one batch of a step's rows. Evaluations leave it out.
	RouterLoss float64

	// Recompute says which blocks the backward pass recomputes to save
	// memory: "on" all, "off" none, "auto" as many as the device's budget demands.
	Recompute string
	// Shard says whether the ranks of World divide the weights among them: "on", "off", or with "auto"
	// or "" if the job does not fit otherwise. Frozen weights that still do not fit are streamed. In a job
	// that generates, "auto" streams those and does not divide them.
	Shard string
	// MaxMemory bounds [Plan.Bytes], to leave room for other work on the device.
	// With 0 the job may take all that is left.
	MaxMemory int
	// MaxHostMemory bounds [Plan.HostBytes] on each rank. Streamed weights beyond it are read
	// from files. With 0 the ranks on a machine may pin 7/8 of what it has free.
	MaxHostMemory int

	// Eval, if not nil, is evaluated before the first step, after the last, and
	// after every EvalEvery steps unless that is 0.
	Eval      *dataset.Dataset
	EvalEvery int
	// Score, if not nil, judges the model's answers to the prompts of Eval, which must have been read
	// with [dataset.Options.Prompts]. Their mean is the metric "score", by which the best result and
	// Patience then go. ScoreGenerate says how to answer; unset, that is greedily with the model's defaults.
	Score         score.Scorer
	ScoreGenerate models.GenerateOptions
	// Patience, unless 0, ends the run after that many evaluations in a row with no
	// gain over the best so far. It needs EvalEvery.
	Patience int

	// Out is the folder for the adapter, the metrics and the checkpoints. If it
	// is "", nothing is written. For a full adapter it becomes a model's folder.
	Out string
	// DataName and AdapterName are the names that the files in Out give the training
	// data and the adapter that the run starts from, if any. Resuming compares the last
	// path element of AdapterName, but compares the data and the model by content.
	DataName, AdapterName string
	// Config, unless "", is YAML that is kept in Out as run.yaml. The command passes
	// the flags that repeat the run.
	Config string
	// Date is the day that the rows' chat template saw, or zero for today. Checkpoints
	// record it for [Options.RunDate].
	Date time.Time
	// SaveEvery is the number of steps between checkpoints; 0 means ten minutes.
	SaveEvery int
	// Resume continues from the newest whole checkpoint in Out, and Overwrite
	// starts again. Without either, a folder that holds a result is refused. A run
	// that overwrites works in Out's subfolder next-run until it has finished, and then
	// renames files in its way that heddle did not write. Any other run refuses those.
	Resume, Overwrite bool

	// World, if not nil, holds the ranks that share each step's rows. All make the
	// same job, on a device from [dist.World.Open], and pass any error of it to
	// [dist.World.Close]. Batch is that of all together. Only rank 0 uses Out.
	World *dist.World

	// OnStep, OnEval and Notice may be nil. They are called from the goroutine
	// that called [New] or [Job.Run], and the job waits for them.
	OnStep func(Step)
	OnEval func(Evaluation)
	Notice func(message string)
}

// DefaultOptions returns the defaults of the heddle command, with no Out: one
// shuffled epoch in steps of 8 rows, at a learning rate that decays linearly from 2e-4.
func DefaultOptions() Options {
	return Options{
		Batch: 8, Epochs: 1, Shuffle: true, Seed: 3407,
		Optimizer: "adamw", MasterWeights: "auto", LR: 2e-4, Schedule: "linear", Clip: 1, Recompute: "auto", Shard: "auto",
	}
}

var schedules = map[string]func(warmup, total int) optim.Schedule{
	"linear":   optim.Linear,
	"cosine":   optim.Cosine,
	"constant": func(warmup, _ int) optim.Schedule { return optim.Constant(warmup) },
}

// Validate reports an option that is out of range. [New] calls it.
func (o Options) Validate() error {
	err := firstInvalid([]rule{
		{o.Batch >= 1 && o.Batch <= math.MaxInt32, "--batch × --accum", o.Batch, "from 1 to 2^31-1"},
		{o.Epochs > 0 && o.Epochs <= 1e6, "--epochs", o.Epochs, "above 0 and at most a million"},
		{o.Steps >= 0 && o.Steps <= math.MaxInt32, "--steps", o.Steps, "from 0 to 2^31-1"},
		oneOf("--optimizer", o.Optimizer, optimizers),
		autoOnOff("--master-weights", cmp.Or(o.MasterWeights, "auto")),
		notNegative("--lr", o.LR),
		{o.Warmup >= 0, "--warmup", o.Warmup, "0 or more"},
		{o.WarmupRatio >= 0 && o.WarmupRatio <= 1, "--warmup", fmt.Sprintf("%g%%", 100*o.WarmupRatio), "from 0% to 100%"},
		{o.Warmup == 0 || o.WarmupRatio == 0, "Warmup", o.Warmup, "0 with WarmupRatio"},
		oneOf("--schedule", o.Schedule, schedules),
		notNegative("--weight-decay", o.WeightDecay),
		notNegative("--clip", o.Clip),
		notNegative("--router-loss", o.RouterLoss),
		autoOnOff("--recompute", o.Recompute),
		autoOnOff("--shard", cmp.Or(o.Shard, "auto")),
		{o.MaxMemory >= 0, "--max-memory", o.MaxMemory, "0 or more"},
		{o.MaxHostMemory >= 0, "--max-host-memory", o.MaxHostMemory, "0 or more"},
		{o.EvalEvery >= 0, "--eval-every", o.EvalEvery, "0 or more"},
		{o.Patience >= 0, "--patience", o.Patience, "0 or more"},
		{o.Patience == 0 || o.EvalEvery > 0, "--patience", o.Patience, "given with --eval-every"},
		{o.SaveEvery >= 0, "--save-every", o.SaveEvery, "0 or more"},
		{!o.Resume || !o.Overwrite, "--overwrite", o.Overwrite, "left out with --resume"},
		{!o.Resume || o.Out != "", "--out", o.Out, "a folder, for --resume"},
	}...)
	if err != nil {
		return err
	}
	if err := redact.CheckFolder(o.Out); err != nil {
		return fmt.Errorf("--out: %w", err)
	}
	return nil
}

// warmupSteps returns the length of the warm-up in a run of so many steps.
func (o Options) warmupSteps(steps int) int {
	const rounding = 1e-12 // in floating point, 7% of 100 is a little above 7
	return o.Warmup + int(math.Ceil(o.WarmupRatio*float64(steps)*(1-rounding)))
}

func (o Options) noticef(format string, args ...any) {
	if o.Notice != nil {
		o.Notice(fmt.Sprintf(format, args...))
	}
}
