package models

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/internal/safetensors"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/tensor"
)

const (
	adapterConfigName  = "adapter_config.json"
	adapterWeightsName = "adapter_model.safetensors"
	oldAdapterName     = "adapter_model.bin" // which PEFT wrote by default before 0.7
	peftPrefix         = "base_model.model."

	// PEFT warns of keys that it does not know in its config, so the rest of an
	// Origin goes into the metadata of the weights.
	quantKey     = "heddle.quant"
	tokenizerKey = "heddle.tokenizer"
	templateKey  = "heddle.chat_template"
	seedKey      = "heddle.seed"
)

// adapterFile is the part of adapter_config.json that changes results.
type adapterFile struct {
	Type     string  `json:"peft_type"`
	Task     string  `json:"task_type"`
	Base     string  `json:"base_model_name_or_path"`
	Revision *string `json:"revision"`

	Rank          int            `json:"r"`
	Alpha         float64        `json:"lora_alpha"`
	Dropout       float64        `json:"lora_dropout"`
	RSLoRA        bool           `json:"use_rslora"`
	Targets       moduleSet      `json:"target_modules"`
	Excluded      moduleSet      `json:"exclude_modules"`
	Layers        oneOrMany[int] `json:"layers_to_transform"`
	LayersPattern any            `json:"layers_pattern"`
	ModulesToSave []string       `json:"modules_to_save"`
	Ranks         overrides      `json:"rank_pattern"`
	Alphas        overrides      `json:"alpha_pattern"`

	seed uint64
	init string
}

// peftValues lists the keys of adapter_config.json that may be set, with the JSON
// values that they may have if not any. Another key must be null, false or empty.
var peftValues = map[string][]string{
	"peft_type": {`"LORA"`}, "task_type": {`"CAUSAL_LM"`}, "bias": {`"none"`},
	// The other initialisations change the base's weights, in PEFT even on loading.
	"init_lora_weights": {"true", `"gaussian"`, `"eva"`, `"orthogonal"`},

	"base_model_name_or_path": nil, "revision": nil, "r": nil, "lora_alpha": nil, "lora_dropout": nil,
	"use_rslora": nil, "target_modules": nil, "exclude_modules": nil, "layers_to_transform": nil,
	"layers_pattern": nil, "modules_to_save": nil, "rank_pattern": nil, "alpha_pattern": nil,

	// These change nothing by themselves.
	"auto_mapping": nil, "inference_mode": nil, "peft_version": nil, "runtime_config": nil, "fan_in_fan_out": nil,
	"megatron_core": nil, "qalora_group_size": nil, "loftq_config": nil, "eva_config": nil,
}

func parseAdapterFile(text []byte) (adapterFile, error) {
	c := adapterFile{Rank: 8, Alpha: 8}
	var keys jsonObject
	if err := pyjson.Unmarshal(text, &keys); err != nil {
		return c, err
	}
	// Name another method before the options that come with it.
	for _, key := range append([]string{"peft_type"}, slices.Sorted(maps.Keys(keys))...) {
		value, _ := json.Marshal(keys[key]) // without spaces
		allowed, known := peftValues[key]
		unset := slices.Contains([]string{"null", "false", `""`, "[]", "{}"}, string(value))
		if !unset && (!known || allowed != nil && !slices.Contains(allowed, string(value))) {
			return c, fmt.Errorf("the PEFT option %.50q = %.100q is not supported", key, strings.Trim(string(value), `"`))
		}
	}
	err := pyjson.Unmarshal(text, &c)
	if c.Targets.names == nil {
		c.Targets.names = []string{"q_proj", "v_proj"}
	}
	return c, err
}

// openAdapter returns a checkpoint whose files include the source.
func openAdapter(ctx context.Context, name string, o Options) (config adapterFile, c *checkpoint, err error) {
	s, err := openSource(ctx, name, o)
	if err != nil {
		return config, nil, err
	}
	if config, err = parseFile(s, adapterConfigName, parseAdapterFile); err == nil {
		file := adapterWeightsName
		if !s.has(file) && s.has(oldAdapterName) {
			file = oldAdapterName
		}
		c, err = openCheckpoint(s, file, file)
	}
	if err != nil {
		return config, nil, errors.Join(err, s.Close())
	}
	c.files = append(c.files, s)
	return config, c, nil
}

// AdapterOrigin returns what the adapter in a folder or on the Hub records of its
// base. One that PEFT wrote has a Model and a Revision at most. Of o, only what
// concerns the Hub matters.
func AdapterOrigin(ctx context.Context, name string, o Options) (Origin, error) {
	config, c, err := openAdapter(ctx, name, o)
	if err != nil {
		return Origin{}, err
	}
	seed, err := strconv.ParseUint(cmp.Or(c.metadata[seedKey], "0"), 10, 64)
	if err != nil {
		err = fmt.Errorf("the adapter %s has %s = %.30q, which is no seed", name, seedKey, c.metadata[seedKey])
	}
	return Origin{
		Model: config.Base, Revision: valueOr(config.Revision, ""), Seed: seed,
		Quant: c.metadata[quantKey], Tokenizer: c.metadata[tokenizerKey], ChatTemplate: c.metadata[templateKey],
	}, errors.Join(err, c.files.Close())
}

// LoadAdapter reads a LoRA adapter in PEFT's format from a folder or the Hub. It
// refuses options that change results in ways that heddle lacks, such as DoRA.
// The files are read in full, so the adapter may be saved over them. The Hub is
// reached with the [Options] that m was loaded with.
func (m *Model) LoadAdapter(ctx context.Context, name string) (a *Adapter, err error) {
	if err := m.check(nil); err != nil {
		return nil, err
	}
	config, c, err := openAdapter(ctx, name, m.options)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.files.Close()) }()
	c.rename(func(name string) string {
		name, _ = strings.CutPrefix(name, peftPrefix)
		if name = m.currentName(name); name == "" {
			return ""
		}
		return peftPrefix + name
	})
	a, err = m.newAdapter(config, func(p part) (*tensor.Tensor, error) {
		s, err := c.takeIntoMemory(p.name, p.shape)
		if err != nil {
			return nil, err
		}
		return s.whole(), nil
	})
	if err == nil {
		err = errors.Join(a.takeFrozen(m, c), c.checkAllTaken())
	}
	if err != nil {
		return nil, fmt.Errorf("the adapter %s does not fit %s: %w", name, m.source.label, err)
	}
	a.trainedQuant = c.metadata[quantKey]
	return a, nil
}

// takeFrozen takes the embedding and the head that PEFT stores beside a LoRA pair
// on either of them. They replace the base's, from which they may differ.
func (a *Adapter) takeFrozen(m *Model, c *checkpoint) error {
	a.frozen = map[string]*weight{}
	for _, mod := range []*module{m.embedding, m.head} {
		for _, suffix := range []string{".base_layer.weight", ".original_module.weight", ".weight"} {
			name := peftPrefix + mod.path + suffix
			if !c.has(name) {
				continue
			}
			s, err := c.takeIntoMemory(name, mod.shape)
			if err != nil {
				return err
			}
			a.frozen[mod.weight.Name()] = plainWeight(name, s, m.options.DType)
		}
		delete(c.tensors, peftPrefix+mod.path+".modules_to_save.weight") // a second name for the copy
	}
	return nil
}

// Save writes a into a folder in PEFT's format, with the origin of the model that
// last trained it in a job, or else made or loaded it.
// Each file appears whole or not at all, and the config last. The adapter must have
// been used in a run, which gives its Vars their values.
func (a *Adapter) Save(dir string) error {
	return a.lock().Read(context.Background(), func() error { return a.save(dir) })
}

func (a *Adapter) save(dir string) error {
	config, origin := a.config, a.origin.Load()
	config.Type, config.Task, config.Base, config.Revision = "LORA", "CAUSAL_LM", origin.Model, nil
	if origin.Revision != "" {
		config.Revision = &origin.Revision
	}
	metadata := map[string]string{"format": "pt", quantKey: origin.Quant, tokenizerKey: origin.Tokenizer, templateKey: origin.ChatTemplate}
	if origin.Seed != 0 {
		metadata[seedKey] = strconv.FormatUint(origin.Seed, 10)
	}
	maps.DeleteFunc(metadata, func(_, value string) bool { return value == "" })

	var tensors []safetensors.Source
	add := func(name string, t *tensor.Tensor) {
		info := safetensors.Info{Name: name, DType: safetensors.DTypeOf(ir.DType(t.DType())), Shape: t.Shape()}
		tensors = append(tensors, safetensors.Source{Info: info, WriteData: func(w io.Writer) error { return writeBytes(w, t) }})
	}
	for _, v := range a.vars {
		add(v.Name(), v.Value())
	}
	for _, w := range slices.SortedFunc(maps.Values(a.frozen), func(v, w *weight) int { return cmp.Compare(v.Name(), w.Name()) }) {
		add(w.Name(), w.whole())
	}
	return writeFiles(dir,
		outputFile{adapterWeightsName, func(w io.Writer) error { return safetensors.Write(w, metadata, tensors) }},
		jsonFile(adapterConfigName, config))
}

func writeBytes(w io.Writer, t *tensor.Tensor) error {
	raw, err := t.Bytes()
	if err == nil {
		_, err = w.Write(raw)
	}
	return err
}
