package main

import (
	"cmp"
	"context"

	"github.com/spf13/pflag"

	"github.com/heddle-ml/heddle/cmd/heddle/internal/bench"
	"github.com/heddle-ml/heddle/models"
)

type decodeFlags struct {
	bench.Decoding
	adapters int
	profile  *bool
}

func (f *decodeFlags) add(set *pflag.FlagSet, model *modelFlags) {
	f.profile = &model.jit.Profile
	set.IntVar(&f.Context, "context", 64, "the tokens that each sequence has before decoding is timed")
	set.IntVar(&f.adapters, "adapters", 0, "decode with so many new adapters on --modules, which the sequences take in turn")
	set.BoolVar(&f.Sample, "sample", false, "decode with a temperature, top-k and top-p, and not greedily")
	set.BoolVar(f.profile, "profile", false, "end decode with a list of a step's kernels by time")
}

func (f *decodeFlags) check() error {
	return cmp.Or(
		mustBe(f.Context > 0 && f.Context <= 1<<24, "context", "from 1 to 16777216"),
		mustBe(f.adapters >= 0 && f.adapters <= f.Sequences, "adapters", "from 0 to --batch"),
	)
}

func (f *decodeFlags) run(ctx context.Context, c *console, s *setup, b *bench.Bench, o models.AdapterOptions, calibrate func() error) error {
	d := f.Decoding
	if s.adapter != nil {
		d.Adapters = append(d.Adapters, s.adapter)
	}
	for range f.adapters {
		o.Seed++
		a, err := s.model.NewAdapter(o)
		if err != nil {
			return err
		}
		defer a.Free() // all are in use until the end
		d.Adapters = append(d.Adapters, a)
	}
	result, kernels, err := b.Decode(ctx, s.model, d)
	if err != nil {
		return err
	}
	if err := calibrate(); err != nil { // only now, since short kernels run slower for a while after its matmuls
		return err
	}
	b.Add(result)
	if *f.profile {
		printProfile(c, kernels, 1, &b.Rates)
	}
	return nil
}
