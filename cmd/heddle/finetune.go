package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/heddle-ml/heddle/cmd/heddle/internal/bench"
	"github.com/heddle-ml/heddle/internal/bytesize"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/finetune"
	"github.com/heddle-ml/heddle/tensor"
)

type finetuneFlags struct {
	jobFlags
	dryRun     bool
	stepsTaken int
}

func finetuneCommand(c *console) *cobra.Command {
	var f finetuneFlags
	cmd := &cobra.Command{
		Use:   "finetune",
		Short: "Train a LoRA adapter, or all weights",
		Long: `Finetune trains a LoRA adapter, and writes it to --out in PEFT's format, with its
metrics, a plot and a model card. Ctrl-C saves a checkpoint, and the same command
with --resume goes on from it. The file run.yaml in --out repeats the run as --config.
With --full it trains all weights, and --out becomes a model that transformers loads.

` + rowsHelp + "\n\n" + methodsHelp + `

The job is fitted to the device's memory; if it cannot be, try --quant nf4 or a
smaller --max-length. Under mpirun or srun the ranks share each step's rows, each
on its own card.

With --json it prints a plan line, a step line for each step, an eval line for each
held-out loss, and last a done line.

With no flags it teaches the built-in model to document Go as a pirate would.`,
		Example: `  heddle finetune
  heddle finetune --model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl --eval-split 0.05
  heddle finetune --model random:llama3-8b --data random:2048 --dry-run --target sm_86 --max-memory 23GiB`,
		Args: cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error {
			return cmp.Or(mustBe(f.options.Out != "", "out", "a folder"), f.check())
		},
		RunE: c.action(func(ctx context.Context) error { return f.run(ctx, c) }),
	}
	set, o := cmd.Flags(), &f.options
	f.add(set)
	set.StringVar(&o.Out, "out", "out", "the `folder` for the adapter, the metrics and the checkpoints")
	f.addRun(set)
	heading(set, "The run")
	return cmd
}

// addRun adds the flags that do not affect the compiled kernels.
func (f *finetuneFlags) addRun(set *pflag.FlagSet) {
	o := &f.options
	set.IntVar(&o.SaveEvery, "save-every", 0, "save a checkpoint every `N` steps (default every ten minutes)")
	set.BoolVar(&o.Resume, "resume", false, "continue from the newest whole checkpoint in --out")
	set.BoolVar(&o.Overwrite, "overwrite", false, "replace the result that is in --out, once the new run has finished")
	set.BoolVar(&f.dryRun, "dry-run", false, "print the steps, the tokens and the memory plan, and stop; with --target it needs no card")
	set.BoolVar(&f.model.jit.Profile, "profile", false, "end with a list of a step's kernels by time")
}

func (f *finetuneFlags) run(ctx context.Context, c *console) (err error) {
	o := &f.options
	o.World = c.world
	if f.dryRun {
		o.Out, o.Resume = "", false
		if f.model.jit.Target != "" && f.model.device == "auto" {
			f.model.device = noDevice
		}
	} else if err := f.checkOut(); err != nil {
		return err
	}

	var progress func(finetune.Step)
	o.OnStep = func(s finetune.Step) {
		c.emit(s)
		progress(s)
		f.stepsTaken++
	}
	o.OnEval = func(e finetune.Evaluation) {
		c.emit(e)
		c.printf("%s\n", heldOutText(e))
	}
	t, err := f.plan(ctx, c)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.close()) }()
	progress = c.steps(t.dev, t.job.Plan())
	f.announce(c, t)
	if f.dryRun {
		return nil
	}
	return f.train(ctx, c, t)
}

// checkOut refuses --out before any work is done. The demo replaces an earlier demo
// unasked, but only where it could resume one, so it touches no file of the user's.
func (f *finetuneFlags) checkOut() error {
	o := f.options
	if !o.Resume && !o.Overwrite && f.isDemo() && holdsDemo(o.Out) {
		o.Resume, f.options.Overwrite = true, true
	}
	return o.CheckOut()
}

// announce prints the plan, which is the result of a dry run.
func (f *finetuneFlags) announce(c *console, t *training) {
	p, config := t.job.Plan(), t.model.Config()
	c.event("plan", fields{
		"device": t.dev.Info().ID, "target": t.dev.Info().Target, "dtype": t.dtype, "ranks": c.world.Size(),
		"trainable": p.Trainable, "parameters": config.Parameters,
		"rows": t.rows.Len(), "steps": p.Steps, "resumed_steps": p.Resumed, "tokens": p.Tokens,
		"pass_tokens": p.PassTokens, "recomputed_blocks": p.Recomputed, "mlp_tokens": p.MLPTokens,
		"offloaded_blocks": p.Offloaded, "offloaded_embedding": p.OffloadedEmbedding,
		"master_weights": p.MasterWeights, "optimizer": p.Optimizer, "offloaded_optimizer": p.OffloadedOptimizer, "checkpoint_bytes": p.CheckpointBytes,
		"streamed_blocks": p.Streamed, "interleaved": p.Interleaved, "sharded": p.Sharded,
		"sent_bytes": p.SentBytes, "file_bytes": p.FileBytes, "hiding_tokens": p.HidingTokens,
		"method": f.method.method, "cache_bytes": p.CacheBytes,
		"device_bytes": p.Bytes, "budget_bytes": p.Budget, "host_bytes": p.HostBytes,
	})
	say := c.noticef
	if f.dryRun && !c.json {
		say = func(format string, args ...any) { c.printf(format+"\n", args...) }
	}
	if f.lora.Full {
		say("training all %s: %s; a checkpoint takes %s", count(p.Trainable, "parameter"), precision(p, t.dtype), bytesize.Format(int(p.CheckpointBytes)))
	} else {
		say("training %s on a base of %s", count(p.Trainable, "parameter"), grouped(config.Parameters))
	}
	token := "token"
	if f.data.options.Prompts == dataset.OnlyPrompts {
		token = "prompt token"
	}
	say("%s, %d a step, for %s and %s", count(t.rows.Len(), "row"), min(f.options.Batch, t.rows.Len()), count(p.Steps, "step"), count(p.Tokens, token))
	memory := bytesize.Format(p.Bytes)
	if p.Budget > 0 {
		memory += " of " + bytesize.Format(p.Budget)
	}
	say("memory: at most %s, with micro-batches of up to %d tokens and %d of %d blocks recomputed", memory, p.PassTokens, p.Recomputed, config.Layers)
	if p.CacheBytes > 0 {
		say("generation takes turns at that memory, with a cache of %s", bytesize.Format(p.CacheBytes))
	}
	if p.MLPTokens > 0 {
		say("the MLPs take %d tokens at a time", p.MLPTokens)
	}
	if p.HostBytes > 0 {
		say("host memory: %s, for %s", bytesize.Format(p.HostBytes), offloaded(p))
	}
	f.announceWeights(say, t, c.world.Size())
	if p.Resumed > 0 {
		say("resuming after step %d", p.Resumed)
	}
}

// offloaded lists what a plan keeps in host memory.
func offloaded(p finetune.Plan) string {
	var what []string
	if p.OffloadedOptimizer {
		what = append(what, "the optimiser's state")
	}
	if p.OffloadedEmbedding {
		what = append(what, "the embedding table")
	}
	if p.Offloaded > 0 {
		what = append(what, "the inputs of "+count(p.Offloaded, "block"))
	}
	if p.PinnedBytes > 0 {
		what = append(what, "streamed weights")
	}
	return strings.Join(what, " and ")
}

// precision says how a full fine-tune holds what it trains.
func precision(p finetune.Plan, dtype string) string {
	weights, moments, gradients := dtype+" weights", "fp32", "fp32"
	if p.MasterWeights {
		weights += " with fp32 masters"
	} else if dtype != "fp32" {
		weights += " with stochastic rounding"
	}
	if p.Optimizer == "adamw8bit" {
		moments = "8-bit"
	}
	if p.Gradients != tensor.F32 {
		gradients = dtype
	}
	return fmt.Sprintf("%s, %s gradients and %s moments", weights, gradients, moments)
}

func (f *finetuneFlags) train(ctx context.Context, c *console, t *training) error {
	var rates *bench.Rates
	if f.model.jit.Profile {
		rates = measureRates(ctx, c, t.setup, f.model.jit)
	}
	if err := f.demonstrate(ctx, c, t, "before"); err != nil {
		return err
	}
	if err := t.job.Run(ctx); errors.Is(err, jit.ErrOutOfMemory) {
		return fmt.Errorf("%w; if another program shares the device, leave it room with --max-memory", err)
	} else if err != nil {
		return err
	}
	if err := f.demonstrate(ctx, c, t, "after"); err != nil {
		return err
	}
	if f.model.jit.Profile {
		printProfile(c, t.job.Kernels(), f.stepsTaken, rates)
	}
	stats := t.dev.Stats()
	done := fields{"out": f.options.Out, "peak_bytes": stats.PeakBytes, "driver_bytes": stats.DriverBytes, "compiled": stats.Compiled}
	if best, ok := t.job.Best(); ok {
		done["best_step"], done["best_loss"] = best.Step, best.Loss
		for name, value := range best.Metrics {
			done["best_"+name] = value
		}
	}
	c.event("done", done)
	result := "adapter"
	if f.lora.Full {
		result = "model"
	}
	c.printf("saved the %s; try it with: heddle generate --%[1]s %s\n", result, shellWord(f.options.Out))
	return nil
}
