package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/heddle-ml/heddle/cmd/heddle/internal/bench"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/finetune"
)

type finetuneFlags struct {
	jobFlags
	dryRun     bool
	stepsTaken int
}

func finetuneCommand(c *console) *cobra.Command {
	var f finetuneFlags
	cmd := &cobra.Command{
		Use:        "finetune",
		Short:      "Train a LoRA adapter, or all weights",
		SuggestFor: []string{"train", "tune", "sft"},
		Long: `Finetune trains a LoRA adapter, and writes it to --out in PEFT's format, with its metrics, a plot
and a run.yaml that repeats the run. It fits the job to the device's memory by itself. Ctrl-C saves
a checkpoint. Under mpirun or srun, the ranks share each step's rows.

With no flags it teaches the built-in model to document Go as a pirate would. With --json it prints
a plan line, step and eval lines, and last a done line.`,
		Example: `  heddle finetune
  heddle finetune --model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl --out adapter
  heddle finetune --model Qwen/Qwen3-0.6B --data sums.jsonl --reward number --out sums
  heddle finetune --model random:llama3-8b --data random:2048 --dry-run --target sm_86`,
		Annotations: map[string]string{
			commonSection: "model data out eval-split epochs lr batch accum rank quant full resume dry-run",
			dataSection:   rowsHelp,
			methodSection: methodsHelp,
		},
		Args: onlyFlags("data"),
		PreRunE: func(*cobra.Command, []string) error {
			return cmp.Or(mustBe(f.options.Out != "", "out", "a folder"), f.check())
		},
		RunE: c.action(func(ctx context.Context) error { return f.run(ctx, c) }),
	}
	set, o := cmd.Flags(), &f.options
	f.add(set)
	set.StringVar(&o.Out, "out", "out", "the `folder` for the adapter, the metrics and the checkpoints")
	f.addRun(set)
	return cmd
}

// addRun adds the flags that do not affect the compiled kernels.
func (f *finetuneFlags) addRun(set *pflag.FlagSet) {
	o := &f.options
	set.IntVar(&o.SaveEvery, "save-every", 0, "save a checkpoint every `N` steps (default every ten minutes)")
	set.BoolVar(&o.Resume, "resume", false, "continue from the newest whole checkpoint in --out")
	set.BoolVar(&o.Overwrite, "overwrite", false, "replace the result that is in --out, once the new run has finished")
	set.BoolVar(&f.dryRun, "dry-run", false, "print the steps and the memory plan, and stop; with --target it needs no card")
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
	command := "heddle generate --" + result + " " + shellWord(f.options.Out)
	if system := f.data.options.System; system != "" {
		command += " --system " + shellWord(system)
	}
	c.printf("saved the %s; try it with: %s\n", result, command)
	return nil
}
