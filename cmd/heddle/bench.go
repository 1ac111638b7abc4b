package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-ml/heddle/cmd/heddle/internal/bench"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
)

// kernelSuites are the suites that need no model.
var kernelSuites = map[string]func(*bench.Bench, context.Context) error{
	"matmul": (*bench.Bench).MatMul, "attention": (*bench.Bench).Attention, "fused": (*bench.Bench).Fused, "dequant": (*bench.Bench).Dequant,
	"int8": (*bench.Bench).Int8,
}

type benchFlags struct {
	model    modelFlags
	data     dataFlags
	lora     models.AdapterOptions
	rows     int
	steps    int
	decode   decodeFlags
	only     string
	duration time.Duration
}

func benchCommand(c *console) *cobra.Command {
	f := benchFlags{lora: models.DefaultAdapterOptions()}
	suites := slices.Sorted(maps.Keys(kernelSuites)) // unless the arguments name some
	cmd := &cobra.Command{
		Use:   "bench [step|matmul|int8|attention|fused|dequant|decode]...",
		Short: "Time kernels, training steps and decoding",
		Long: `Bench gives the median time of each workload beside its floor: what its arithmetic or
its memory traffic alone would take, at the rates of a large matmul and a large copy,
which are measured too. With no suite named, it runs the last five of these:

  step       a training step of --model on --data
  decode     a step of generation by --model, for --batch sequences
  attention  causal attention, forward and backward
  dequant    matmuls with quantised operands
  fused      norms, softmax and gating, forward and backward
  int8       the matmuls of Llama-3-8B in 8 bits
  matmul     the matmuls of Llama-3-8B and of its adapter`,
		Example:     "  heddle bench step --model random:llama3-8b --data random:2048",
		ValidArgs:   append([]string{"step", "decode"}, suites...),
		Annotations: map[string]string{commonSection: "model data batch steps modules dropout dora full profile"},
		Args:        cobra.OnlyValidArgs,
		PreRunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				suites = args
			}
			f.decode.Sequences = 1
			if cmd.Flags().Changed("batch") {
				f.decode.Sequences = f.rows
			}
			return cmp.Or(
				f.decode.check(),
				f.data.check(),
				mustBe(f.rows > 0 && f.rows <= math.MaxInt16, "batch", "from 1 to 32767"),
				mustBe(f.steps > 0 && f.steps <= math.MaxInt16, "steps", "from 1 to 32767"),
				mustBe(f.lora.Dropout >= 0 && f.lora.Dropout < 1, "dropout", "at least 0 and below 1"),
				mustBe(f.duration >= 0, "duration", "0 or more"),
			)
		},
		RunE: c.action(func(ctx context.Context) error { return f.run(ctx, c, suites) }),
	}
	f.model.add(cmd.Flags())
	f.data.add(cmd.Flags(), &f.model)
	cmd.Flags().IntVar(&f.rows, "batch", 2, "the rows of a step, or the sequences to decode, which are 1 unless this is given")
	cmd.Flags().IntVar(&f.steps, "steps", 8, "the steps to time, after as many to warm up")
	cmd.Flags().StringSliceVar(&f.lora.Modules, "modules", f.lora.Modules, "the layers that a step adapts, such as q_proj,v_proj, unless --adapter is given")
	cmd.Flags().Float64Var(&f.lora.Dropout, "dropout", f.lora.Dropout, "the share of the adapter's inputs that a step drops")
	cmd.Flags().BoolVar(&f.lora.DoRA, "dora", false, "time a step of DoRA")
	cmd.Flags().BoolVar(&f.lora.Full, "full", false, "time a step that trains all weights")
	f.decode.add(cmd.Flags(), &f.model)
	cmd.Flags().StringVar(&f.only, "only", "", "skip the kernels whose names do not contain this")
	cmd.Flags().DurationVar(&f.duration, "duration", 500*time.Millisecond, "how long to time a compute-bound kernel; a memory-bound one takes a third of that")
	cmd.AddCommand(benchGraphsCommand(c))
	return cmd
}

func (f *benchFlags) run(ctx context.Context, c *console, suites []string) error {
	s, err := f.model.open(ctx, c)
	if err != nil {
		return err
	}
	defer s.close()
	b := &bench.Bench{Device: s.dev, DType: s.model.DType(), Duration: f.duration, Only: f.only}
	timed := 0
	b.Report = func(r bench.Result) {
		timed++
		seconds := r.Time.Seconds()
		ms, tflops, gbs, share := seconds*1e3, r.Flops/seconds/1e12, r.Bytes/seconds/1e9, r.Floor.Seconds()/seconds
		line := fields{"name": r.Name, "ms": ms, "tflops": tflops, "gb_per_s": gbs, "floor_ms": share * ms, "share": share}
		if r.PeakBytes > 0 {
			line["peak_bytes"] = r.PeakBytes
		}
		if r.Tokens > 0 {
			line["tokens_per_s"] = float64(r.Tokens) / seconds
		}
		c.event("bench", line)
		c.printf("%-36s %10.4f ms %8.3g TFLOP/s %6.0f GB/s %4.0f%% of the floor's speed\n", r.Name, ms, tflops, gbs, 100*share)
	}
	calibrate := sync.OnceValue(func() error {
		defer func() { timed = 0 }()
		return inIsolation(ctx, b, f.model.jit, (*bench.Bench).Calibrate)
	})
	for _, suite := range slices.Compact(suites) {
		if suite != "decode" {
			err = calibrate()
		}
		switch {
		case err != nil:
		case suite == "step":
			err = f.step(ctx, c, s, b)
		case suite == "decode":
			err = f.decode.run(ctx, c, s, b, f.lora, calibrate)
		default:
			err = inIsolation(ctx, b, f.model.jit, kernelSuites[suite])
		}
		if err != nil {
			return err
		}
	}
	if timed == 0 {
		return fmt.Errorf("no kernel of these suites has --only %q in its name", f.only)
	}
	return nil
}

func (f *benchFlags) step(ctx context.Context, c *console, s *setup, b *bench.Bench) error {
	f.data.options.RandomRows = f.rows * f.steps
	data, err := f.data.openFor(ctx, c, s)
	if err != nil {
		return err
	}
	defer data.Close()
	adapter := s.adapter
	if adapter == nil {
		adapter, err = s.model.NewAdapter(f.lora)
		if err != nil {
			return err
		}
		defer adapter.Free()
	}
	return b.Step(ctx, s.model, adapter, data, f.rows, f.steps)
}

// inIsolation times kernels on a second handle of b's device. There they run strictly one
// after another, and their memory does not count towards a step's peak.
func inIsolation(ctx context.Context, b *bench.Bench, o jit.Options, kernels func(*bench.Bench, context.Context) error) error {
	o.Profile, o.Serial = false, true
	dev, err := jit.Open(b.Device.Info().ID, o)
	if err != nil {
		return err
	}
	defer func(first *jit.Device) { b.Device = first }(b.Device)
	b.Device = dev
	return errors.Join(kernels(b, ctx), dev.Close())
}
