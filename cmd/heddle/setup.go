package main

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/pflag"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/finetune"
)

// A setup is a device with a model, and its adapter if there is one.
type setup struct {
	dev     *jit.Device
	model   *models.Model
	adapter *models.Adapter
	dtype   string
	others  []*models.Model // a teacher or a reference
}

// open reads no weight, and says which device and dtype it has chosen.
func (f *modelFlags) open(ctx context.Context, c *console) (s *setup, err error) {
	name, o, err := f.resolve(ctx, c)
	if err != nil {
		return nil, err
	}
	if name == builtinModel && !f.set.Changed("model") && f.adapter == "" {
		c.noticef("model: %s, a built-in toy, since neither --model nor --adapter is given", name)
	}
	s = &setup{dtype: f.dtype}
	f.jit.MaxMemory = int(f.maxMemory)
	s.dev, err = c.world.Open(ctx, f.device, f.jit)
	if err != nil {
		return nil, err
	}
	if err := c.world.RankZeroFirst(ctx, func() error { return f.load(ctx, c, s, name, o) }); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (f *modelFlags) load(ctx context.Context, c *console, s *setup, model string, o models.Options) (err error) {
	info, why := s.dev.Info(), ""
	o.DType = dtypes[s.dtype]
	if s.dtype == "auto" {
		config, err := models.Inspect(ctx, model, o)
		if err != nil {
			return err
		}
		o.DType, why = finetune.AutoDType(info, config)
		why = ", since " + why
		for name, dtype := range dtypes {
			if dtype == o.DType {
				s.dtype = name
			}
		}
	}
	if info.Note != "" && !f.needsNoGPU {
		c.noticef("no GPU: %s", info.Note)
	}
	c.noticef("device: %s, %s (%s, %s); dtype: %s%s", info.ID, info.Name, info.Target, info.MMA, s.dtype, why)
	if c.world != nil {
		c.noticef("%v", c.world)
	}
	if info.FasterInInt8() {
		o.MatMul = f.matmul
	} else if f.matmul == "int8" {
		c.noticef("--matmul int8 has no effect: this device is no faster in int8")
	}
	s.model, err = models.Load(ctx, model, o)
	if err != nil {
		return err
	}
	if s.model.Origin().Quant != o.Quant {
		c.noticef("--quant has no effect: the checkpoint is quantised already")
	}
	if f.adapter != "" {
		s.adapter, err = s.model.LoadAdapter(ctx, f.adapter)
	}
	return err
}

// close ignores errors. By now either the results have been read, or a more useful
// error is being returned.
func (s *setup) close() {
	_ = s.dev.Close()
	if s.model != nil {
		_ = s.model.Close()
	}
	for _, other := range s.others {
		_ = other.Close()
	}
}

// loadOther loads a second model for the device of s, in the same dtype. name may be that of an adapter,
// which brings its base. An empty quant is the adapter's, or none.
func (s *setup) loadOther(ctx context.Context, c *console, name, quant string, seed uint64) (model *models.Model, adapter *models.Adapter, err error) {
	other := modelFlags{set: new(pflag.FlagSet), model: name, seed: seed}
	base, o, err := other.resolve(ctx, c)
	if err != nil {
		return nil, nil, err
	}
	o.DType, o.Quant = s.model.DType(), cmp.Or(quant, o.Quant)
	err = c.world.RankZeroFirst(ctx, func() (err error) {
		model, err = models.Load(ctx, base, o)
		if err != nil {
			return err
		}
		s.others = append(s.others, model)
		if other.adapter != "" {
			adapter, err = model.LoadAdapter(ctx, other.adapter)
		}
		return err
	})
	return model, adapter, err
}

// generateOptions returns the model's defaults with s's adapter, and says which of them are not applied.
func (s *setup) generateOptions(c *console, seed uint64) models.GenerateOptions {
	if keys := s.model.IgnoredGenerationKeys(); len(keys) > 0 {
		c.noticef("these keys of generation_config.json are not applied: %s", strings.Join(keys, ", "))
	}
	o := s.model.DefaultGenerateOptions()
	o.Adapter, o.Seed = s.adapter, seed
	return o
}
