package models

import (
	"context"
	"embed"

	"github.com/heddle-ml/heddle/models/internal/pretrained"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/models/tokenizer"
	"github.com/heddle-ml/heddle/tensor"
)

// Options say how a model is loaded. Start from [DefaultOptions]. Errors call each
// option by its flag in the heddle command.
type Options struct {
	// DType is that of weights and activations: F32, BF16 or F16.
	DType tensor.DType
	// Quant says how the blocks' matrices are quantised on load: "none", "nf4",
	// "int8", "int4" or "int2". It has no effect on a quantised checkpoint.
	Quant string
	// MatMul says how those matrices are multiplied: "exact", or "int8", which changes results
	// by more than rounding. It is for devices with [jit.Info.FasterInInt8].
	MatMul string
	// Tokenizer is a folder or Hub name that replaces the model's own.
	Tokenizer string
	// ChatTemplate replaces the tokenizer's own; see [tokenizer.Tokenizer.WithTemplate].
	ChatTemplate string
	// TemplateKwargs is a JSON object of variables for the chat template, such as
	// {"enable_thinking": false}.
	TemplateKwargs string
	// ForAdapter names an adapter whose tokenizer and chat template replace the
	// model's, where Tokenizer and ChatTemplate are not set. Its weights are not applied:
	// [Model.LoadAdapter] reads those.
	ForAdapter string
	// AddTokens are new special tokens of the tokenizer. [Model.NewAdapter] grows the
	// embedding and the head for them, and trains their rows.
	AddTokens []string
	// Seed chooses the weights of a random model.
	Seed uint64
	// Trainable keeps the weights in fp32 and rounds them to DType in each forward pass,
	// so that an optimiser can update [Model.Vars].
	Trainable bool

	// HubCacheDir is the folder that keeps downloads from the Hub, or "off". The
	// default is that of Hugging Face's tools, which HF_HUB_CACHE or HF_HOME names.
	// It need not be writable: what it cannot take goes to temporary files, which
	// last until the model is closed.
	HubCacheDir string
	// HubToken opens private and gated repositories. The default is HF_TOKEN, or the
	// token that Hugging Face's tools have saved.
	HubToken string
	// WeightCacheDir is the folder that keeps weights which are quantised or converted on load,
	// if they fit neither the device nor the host's memory. The default is heddle/weights in
	// [os.UserCacheDir]. With "off", or if it cannot be written, they go to temporary files.
	WeightCacheDir string

	// Notice, if set, is told when downloads cannot be kept or files are ignored. It and
	// Progress are called from the goroutine that is loading, in [Model.LoadAdapter] too.
	// Notice is also told if generating or evaluating has to stream the weights.
	Notice func(message string)
	// Progress, if set, follows each download, in bytes. The task is the file's name.
	Progress func(task string, done, total int64)
}

// DefaultOptions returns fp32 and the defaults of the heddle command.
func DefaultOptions() Options {
	return Options{DType: tensor.F32, Quant: weights.NoQuant, MatMul: weights.ExactMatMul, Seed: defaultSeed}
}

const defaultSeed = 3407

//go:embed tiny shapes
var builtIn embed.FS

func (o Options) loader() pretrained.Loader {
	return pretrained.Loader{Options: pretrained.Options(o), BuiltIn: builtIn}
}

// Load opens a model. The name is one of
//
//   - a folder, as transformers saves it, or as Mamba's authors do;
//   - ORG/NAME or ORG/NAME@REVISION on the Hugging Face Hub;
//   - a GGUF: its file, ORG/NAME:TYPE on the Hub, or ollama:NAME if Ollama has pulled it;
//   - "tiny", a small built-in Llama that writes Go;
//   - "random:X", seeded random weights with tiny's tokenizer, where X is
//     a built-in shape such as llama3-8b or qwen3.5-9b (docs/models.md lists them),
//     or any name above, of which only config.json is read.
//
// Load checks every tensor's name and shape, but reads no matrix: each goes from its
// file to the device when a run first needs it.
func Load(ctx context.Context, name string, o Options) (*Model, error) {
	m, err := o.loader().Load(ctx, name)
	return (*Model)(m), err
}

// Inspect reads the config.json of what [Load] would open, and nothing else.
func Inspect(ctx context.Context, name string, o Options) (Config, error) {
	m, err := o.loader().Open(ctx, name, pretrained.ConfigPart)
	if err != nil {
		return Config{}, err
	}
	return (*Model)(m).Config(), m.Close()
}

// LoadTokenizer returns the tokenizer that [Load] would, and needs no weights.
func LoadTokenizer(ctx context.Context, name string, o Options) (*tokenizer.Tokenizer, error) {
	m, err := o.loader().Open(ctx, name, pretrained.TokenizerPart)
	if err != nil {
		return nil, err
	}
	return m.Tokenizer(nil), m.Close()
}
