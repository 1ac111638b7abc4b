package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-ml/heddle/cmd/heddle/internal/bench/graphs"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

type graphsFlags struct {
	options graphs.Options
	dtype   string
	explain bool
}

func benchGraphsCommand(c *console) *cobra.Command {
	f := graphsFlags{options: graphs.Options{Device: "auto"}}
	var names []string
	var list strings.Builder
	for _, w := range graphs.Workloads {
		names = append(names, w.Name)
		fmt.Fprintf(&list, "\n  %-20s %s", w.Name, w.About)
	}
	cmd := &cobra.Command{
		Use:   "graphs [NAME]...",
		Short: "Time ordinary tensor programs, and how long they take to compile",
		Long: `Graphs times the named workloads, or all but ResNet-18 and DeltaNet. The time to compile
includes the first run, and starts from an empty kernel cache. Set CUDA_CACHE_DISABLE=1
to do without the driver's cache too. On the CPU, GOMAXPROCS sets the number of threads.
` + list.String(),
		Example:   "  heddle bench graphs bert_layer vit_block --kernels 5",
		ValidArgs: names,
		Args:      cobra.OnlyValidArgs,
		PreRunE: func(*cobra.Command, []string) error {
			return cmp.Or(mustBe(f.options.Duration >= 0, "duration", "0 or more"), mustBe(f.options.Slowest >= 0, "kernels", "0 or more"))
		},
	}
	cmd.RunE = c.action(func(ctx context.Context) error { return f.run(ctx, c, cmd.Flags().Args()) })
	set := cmd.Flags()
	set.Var(device{(*name)(&f.options.Device)}, "device", "cpu, cuda, cuda:N, sim for the PTX simulator, none to compile only, or auto for a card if there is one")
	set.Var(target{(*name)(&f.options.Target)}, "target", "the architecture to generate code for, sm_50 to sm_121 (default the card's)")
	choiceVar(set, &f.dtype, "dtype", "the type of the inputs; auto is fp32 on the CPU and bf16 elsewhere", "auto", "fp32", "bf16", "fp16")
	set.DurationVar(&f.options.Duration, "duration", 120*time.Millisecond, "how long to time each workload, which runs at least three times")
	set.IntVar(&f.options.Slowest, "kernels", 0, "list this many of each workload's slowest kernels")
	set.BoolVar(&f.explain, "explain", false, "describe all of each workload's kernels")
	set.BoolVar(&f.options.Small, "small", false, "use tiny sizes, to check results quickly")
	return cmd
}

// run goes on after a workload that fails, so that one failure costs one result.
func (f *graphsFlags) run(ctx context.Context, c *console, names []string) error {
	// While this device is open, those of the workloads find the driver's context ready.
	dev, err := jit.Open(f.options.Device, jit.Options{Target: f.options.Target})
	if err != nil {
		return err
	}
	defer dev.Close()
	info := dev.Info()
	f.options.Device, f.options.DType = info.ID, tensor.BF16
	if f.dtype != "auto" {
		f.options.DType = dtypes[f.dtype]
	} else if info.ID == "cpu" {
		f.options.DType = tensor.F32
	}
	c.event("device", fields{"id": info.ID, "name": info.Name, "target": info.Target, "threads": runtime.GOMAXPROCS(0)})
	var failures []error
	for _, w := range graphs.Workloads {
		if !slices.Contains(names, w.Name) && (len(names) > 0 || w.Model) {
			continue
		}
		r, err := w.Measure(ctx, f.options)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			failures = append(failures, fmt.Errorf("%s: %w", w.Name, err))
		default:
			f.report(c, w, r)
		}
	}
	return errors.Join(failures...)
}

func (f *graphsFlags) report(c *console, w graphs.Workload, r graphs.Result) {
	ms := r.Time.Seconds() * 1e3
	line := fields{
		"name": w.Name, "about": w.About, "ms": ms, "compile_s": r.Compile.Seconds(),
		"launches": r.Launches, "kernels": r.Kernels, "workspace_bytes": r.Workspace,
	}
	if len(r.Norms) > 0 {
		// As text, because JSON has no number for a NaN.
		line["norms"], line["projection"] = strings.Fields(strings.Trim(fmt.Sprint(r.Norms), "[]")), fmt.Sprint(r.Projection)
	}
	c.printf("%-20s %10.4f ms  compiled in %5.2f s %5d launches of %3d kernels %6d MiB of workspace\n",
		w.Name, ms, r.Compile.Seconds(), r.Launches, r.Kernels, r.Workspace>>20)
	var slowest []fields
	for _, k := range r.Slowest {
		seconds := max(k.Time, 1).Seconds()
		ms, tflops, gbs := seconds*1e3, k.Flops/seconds/1e12, k.Bytes/seconds/1e9
		slowest = append(slowest, fields{"name": k.Name, "ms": ms, "launches": k.Count, "tflops": tflops, "gb_per_s": gbs, "ops": k.Ops, "why": k.Why})
		c.printf("  %9.4f ms ×%-3d %6.3g TFLOP/s %5.0f GB/s  %s: %.70s | %.100s\n", ms, k.Count, tflops, gbs, k.Name, k.Ops, k.Why)
	}
	if slowest != nil {
		line["slowest"] = slowest
	}
	if f.explain {
		line["explain"] = r.Explain
		c.printf("%s\n", r.Explain)
	}
	c.event("graph", line)
}
