// Package bench times workloads on a device, each beside its floor, or roofline time: the time
// that its arithmetic or its memory traffic alone would take at the best rates
// that the device shows.
package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

// A Result is the median time of a workload.
type Result struct {
	Name         string
	Time, Floor  time.Duration
	Flops, Bytes float64 // the least that it must compute, and move to or from memory
	PeakBytes    int     // of a step: the most that the device has held
	Tokens       int     // of a step
}

// A Bench times workloads on one device.
type Bench struct {
	Device *jit.Device
	DType  tensor.DType
	// Duration is how long a compute-bound workload is timed, after a warm-up of two fifths
	// of that. A card takes tenths of a second to settle at its power limit, and its clock
	// then still varies. Memory-bound workloads draw less power, and take a third as long.
	Duration time.Duration
	// Only skips the workloads whose names do not contain it.
	Only   string
	Report func(Result)

	Rates Rates // from which floors are computed
}

// Rates are a device's peak bytes and operations per second.
type Rates struct{ Bandwidth, Arithmetic float64 }

// Floor returns the time that the work would take at those rates.
func (r Rates) Floor(flops, bytes float64) time.Duration {
	return time.Duration(max(flops/r.Arithmetic, bytes/r.Bandwidth) * float64(time.Second))
}

// Calibrate sets Rates by a large copy and a large matmul, and reports both. It
// comes before any suite.
func (b *Bench) Calibrate(ctx context.Context) error {
	n, negate := b.scaled(8192, 1024), b.rowwise(rowFunction{matrices: 1, f: func(x, _ []val) val { return x[0].Neg() }}, false)
	negate.Name = "copy"
	copied, err := b.time(ctx, negate)
	if err != nil {
		return err
	}
	multiplied, err := b.time(ctx, b.matmul(n, n, n, true))
	if err != nil {
		return err
	}
	b.Rates = Rates{copied.Bytes / copied.Time.Seconds(), multiplied.Flops / multiplied.Time.Seconds()}
	b.Add(copied)
	b.Add(multiplied)
	return nil
}

// Add reports a result with its floor.
func (b *Bench) Add(r Result) {
	r.Floor = b.Rates.Floor(r.Flops, r.Bytes)
	b.Report(r)
}

// scaled picks the size for a GPU or that for a CPU.
func (b *Bench) scaled(gpu, cpu int) int {
	if strings.HasPrefix(b.Device.Info().ID, "cuda") {
		return gpu
	}
	return cpu
}

type val = *tensor.Tensor

// A workload is a function of random tensors.
type workload struct {
	Result
	inputs func(random func(shape ...int) val) []val
	f      func(x []val) []val
}

func (b *Bench) run(ctx context.Context, workloads []workload) error {
	for _, w := range workloads {
		if !strings.Contains(w.Name, b.Only) {
			continue
		}
		r, err := b.time(ctx, w)
		if err != nil {
			return err
		}
		b.Add(r)
	}
	return nil
}

// time runs a small workload on several sets of inputs in turn, so that it
// neither finds them in the cache nor waits for the host.
func (b *Bench) time(ctx context.Context, w workload) (Result, error) {
	const maxSets = 16
	sets := min(int(float64(b.scaled(256<<20, 0))/w.Bytes)+1, maxSets)
	var vars []*tensor.Var
	defer func() {
		for _, v := range vars {
			v.Free()
		}
	}()
	hold := func(init val) *tensor.Var {
		vars = append(vars, tensor.NewVar(w.Name, init))
		return vars[len(vars)-1]
	}
	seed := int32(0)
	random := func(shape ...int) val { // zeros would draw less power
		seed++
		return tensor.Normal(tensor.Scalar(seed), shape...).Cast(b.DType)
	}
	var updates []val
	for range sets {
		inputs := w.inputs(random)
		for i, x := range inputs {
			inputs[i] = hold(x).Value()
		}
		for _, y := range w.f(inputs) {
			updates = append(updates, hold(tensor.Zeros(y.DType(), y.Shape()...)).Set(y))
		}
	}
	p, err := b.Device.Compile(nil, tensor.Group(updates...))
	if err == nil {
		defer p.Close()
		w.Time, err = b.median(ctx, p, b.duration(w))
	}
	if err != nil {
		return Result{}, fmt.Errorf("%s: %w", w.Name, err)
	}
	w.Time /= time.Duration(sets)
	return w.Result, nil
}

func (b *Bench) duration(w workload) time.Duration {
	const computeBound = 100 // operations per byte
	if w.Flops > computeBound*w.Bytes {
		return b.Duration
	}
	return b.Duration / 3
}

// median returns the time of a run, from rounds of many runs. A round is long enough that
// neither its final sync nor changes of the GPU's clock matter.
func (b *Bench) median(ctx context.Context, p *jit.Program, duration time.Duration) (time.Duration, error) {
	// The first runs load the program and size the rounds, of which some warm up.
	const singles, warmUp, timed = 3, 2, 5
	var times []time.Duration
	for runs := 1; len(times) < singles+warmUp+timed; {
		start := time.Now()
		for range runs {
			if _, err := p.Run(ctx); err != nil {
				return 0, err
			}
		}
		if err := b.Device.Sync(ctx); err != nil {
			return 0, err
		}
		each := max(time.Since(start)/time.Duration(runs), 1)
		times = append(times, each)
		if len(times) >= singles {
			runs = int(duration/timed/each) + 1
		}
	}
	return median(times[singles+warmUp:]), nil
}

func median[T cmp.Ordered](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
