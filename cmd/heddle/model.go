package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/tensor"
)

const (
	builtinModel = "tiny"
	noDevice     = "none" // compiles for a target, and cannot run
)

var (
	randomModels = []string{
		"random:llama3-8b", "random:smollm2-135m", "random:llama3-1b", "random:llama3-70b", "random:mamba-130m",
		"random:qwen3-0.6b", "random:qwen3-8b", "random:qwen3-30b-a3b", "random:qwen3.5-0.8b", "random:qwen3.5-9b", "random:qwen3.5-35b-a3b",
		"random:gemma4-e4b", "random:gpt-oss-20b", "random:gpt-oss-120b",
	}
	templates = []string{"chatml", "llama3", "mistral", "gemma", "phi3"}
)

var dtypes = map[string]tensor.DType{"fp32": tensor.F32, "bf16": tensor.BF16, "fp16": tensor.F16}

// modelFlags say which model a command takes, and where it runs.
type modelFlags struct {
	set *pflag.FlagSet

	model, adapter, tokenizer, template string
	kwargs                              string
	tokens                              []string
	seed                                uint64

	promptFormat string // that the adapter was trained with; resolve sets it

	device, dtype, quant, matmul string
	jit                          jit.Options
	maxMemory                    size

	// needsNoGPU is set by a command that the CPU serves well, to leave out why there is no GPU.
	needsNoGPU bool
	// servesBase keeps the model's own chat template beside the adapter's.
	servesBase bool
}

// addNames adds the flags that choose a model and its tokenizer.
func (f *modelFlags) addNames(set *pflag.FlagSet) {
	f.set = set
	nameVar(set, &f.model, "model", builtinModel, "the `name` of a folder, a Hub model (ORG/NAME[@REV]) or a GGUF (FILE, ORG/NAME:TYPE, ollama:NAME); "+
		"for random weights, random:FOLDER or a shape such as "+randomModels[0])
	nameVar(set, &f.adapter, "adapter", "", "the `name` of a PEFT folder, a Hub adapter or a run's checkpoint file; it brings its own --model, --quant, tokenizer and template")
	nameVar(set, &f.tokenizer, "tokenizer", "", "a folder or Hub `name` (default the adapter's or the model's)")
	nameVar(set, &f.template, "chat-template", "", "a Jinja `file`, or one of "+strings.Join(templates, ", ")+" (default the adapter's or the model's)")
	set.Var(jsonObject{(*name)(&f.kwargs)}, "template-kwargs", `variables for the chat template, such as {"enable_thinking": false}`)
	set.Uint64Var(&f.seed, "seed", models.DefaultOptions().Seed, "the seed of all that is random")
}

// addTokens adds the flag of the commands that train, or show what would be trained.
func (f *modelFlags) addTokens(set *pflag.FlagSet) {
	set.StringSliceVar(&f.tokens, "add-tokens", nil, "new special `tokens`, such as '<call>,</call>'; the embeddings grow, and their new rows are trained")
}

// add adds the flags of a command that runs a model.
func (f *modelFlags) add(set *pflag.FlagSet) {
	f.addNames(set)
	f.device = "auto"
	set.Var(device{(*name)(&f.device)}, "device", "cpu, cuda, cuda:N, sim for the PTX simulator, or auto for a card if there is one")
	set.Var(target{(*name)(&f.jit.Target)}, "target", "the architecture to generate code for, sm_50 to sm_121 (default the card's)")
	choiceVar(set, &f.dtype, "dtype", "the type of the model's weights and activations; auto suits the device", "auto", "fp32", "bf16", "fp16")
	choiceVar(set, &f.quant, "quant", "quantise the base model on load; nf4 is QLoRA's", "none", "nf4", "int8", "int4", "int2")
	choiceVar(set, &f.matmul, "matmul", "how frozen weights are multiplied; int8 is faster, and changes results by more than rounding", "exact", "int8")
	set.Var(&f.maxMemory, "max-memory", "a budget such as 8GiB for all memory on the device (default what is free)")
}

// resolve returns the arguments of [models.Load], but for the dtype. What the
// flags leave open comes from the adapter, if it records its base.
func (f *modelFlags) resolve(ctx context.Context, c *console) (name string, o models.Options, err error) {
	o = models.DefaultOptions()
	o.Notice, o.Progress = c.notice, c.transfers()
	modelIsAdapter, err := models.IsAdapter(ctx, f.model, o)
	switch {
	case err != nil:
		return "", o, err
	case modelIsAdapter && f.adapter != "" && f.adapter != f.model:
		return "", o, fmt.Errorf("--model %s is an adapter too; to put --adapter on top of it, first export it as merged", f.model)
	case modelIsAdapter: // it counts as --adapter, as in transformers
		f.adapter = f.model
	}
	var base models.Origin
	if f.adapter != "" {
		base, err = models.AdapterOrigin(ctx, f.adapter, o)
		if err != nil {
			return "", o, err
		}
	}
	name, f.promptFormat = f.model, base.PromptFormat
	if modelIsAdapter && base.Model == "" {
		return "", o, fmt.Errorf("%s is an adapter that names no base; give it as --adapter, and the base as --model", f.adapter)
	}
	if base.Model != "" && (!f.set.Changed("model") || modelIsAdapter) {
		name = strings.TrimSuffix(base.Model+"@"+base.Revision, "@")
	}
	o.Quant, o.Seed = cmp.Or(base.Quant, o.Quant), f.seed
	if f.set.Changed("quant") {
		o.Quant = f.quant
	}
	if base.IsRandom() {
		o.Seed = base.Seed // another seed would draw other weights
	}
	o.ForAdapter, o.Tokenizer, o.TemplateKwargs, o.AddTokens = f.adapter, f.tokenizer, f.kwargs, f.tokens
	if f.servesBase {
		o.ForAdapter, o.Tokenizer = "", cmp.Or(f.tokenizer, base.Tokenizer)
	}
	o.ChatTemplate, err = readTemplate(f.template)
	return name, o, err
}

// readTemplate returns a file's contents, or the name of a built-in template.
func readTemplate(flag string) (string, error) {
	if flag == "" || slices.Contains(templates, flag) { // a model's folder may have such a name too
		return flag, nil
	}
	file, err := os.Open(flag)
	if errors.Is(err, fs.ErrNotExist) && !strings.ContainsAny(flag, `./\`) {
		return flag, nil
	} else if err != nil {
		return "", fmt.Errorf("--chat-template: %w", err)
	}
	defer file.Close()
	const limit = 1 << 20
	switch source, err := io.ReadAll(io.LimitReader(file, limit+1)); {
	case err != nil:
		return "", fmt.Errorf("--chat-template: %w", err)
	case len(source) == 0:
		return "", fmt.Errorf("--chat-template: %s is empty", flag)
	case len(source) > limit:
		return "", fmt.Errorf("--chat-template: %s exceeds the limit of 1 MiB", flag)
	default:
		return string(source), nil
	}
}
