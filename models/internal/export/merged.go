package export

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/internal/safetensors"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// shardBytes is the size at which transformers 4 starts another file. Tests lower it.
var shardBytes = int64(5e9)

// MergedFiles returns the files of a merged export, with config.json last, for a caller that
// manages the folder itself. Each tensor keeps its dtype, and each weights file has the given
// metadata. The files may be written many times, and read the weights anew each time.
func MergedFiles(ctx context.Context, dev *jit.Device, m *pretrained.Model, a *lora.Adapter, metadata map[string]string, notice func(string)) ([]weights.File, error) {
	e := newExporter(ctx, dev, m, a, "", Options{Notice: notice})
	maps.Copy(e.metadata, metadata)
	return e.merged()
}

func (e *exporter) merged() ([]weights.File, error) {
	dtype := cmp.Or(e.DType, e.adapter.Weight(e.arch.Embedding).DType)
	if !dtype.IsFloat() {
		return nil, fmt.Errorf("merged weights must be f32, bf16 or f16, not %v", dtype)
	}
	e.conflicts = append([]string{
		sentencePieceName, "special_tokens_map.json", "added_tokens.json", "chat_template.jinja", "chat_template.json", "additional_chat_templates/*.jinja",
	}, weights.CheckpointNames...)
	source, tokenizerSource := e.model.Sources(e.ctx)
	tokenizer, err := e.tokenizerFiles(tokenizerSource)
	if err != nil {
		return nil, err
	}
	configs, err := e.configFiles(source, dtype)
	if err != nil {
		return nil, err
	}
	return slices.Concat(e.weightFiles(), tokenizer, configs), e.checkSources(source)
}

// checkSources refuses the base model's folder and any adapter's, which not even
// Overwrite may destroy.
func (e *exporter) checkSources(source weights.Source) error {
	here, err := os.Stat(e.dir)
	if err != nil {
		return nil //nolint:nilerr // writing will create it, or say why not
	}
	// The name of a source is a path only if it is absolute.
	if base, err := os.Stat(source.Name); err == nil && filepath.IsAbs(source.Name) && os.SameFile(here, base) {
		return fmt.Errorf("%s is the base model's own folder; export to another", e.dir)
	}
	if _, err := os.Stat(filepath.Join(e.dir, lora.ConfigName)); err == nil {
		return fmt.Errorf("%s holds %s, which transformers would apply on top of the merged weights; export to another folder", e.dir, lora.ConfigName)
	}
	return nil
}

func (e *exporter) weightFiles() []weights.File {
	var shards [][]safetensors.Source
	var filled, total int64
	add := func(sources ...safetensors.Source) { // to one shard
		var size int64
		for _, t := range sources {
			n, _ := t.Size() // writing reports any error
			size += n
		}
		if shards == nil || filled+size > shardBytes {
			shards, filled = append(shards, nil), 0
		}
		filled, total = filled+size, total+size
		shards[len(shards)-1] = append(shards[len(shards)-1], sources...)
	}
	root := e.mergedRoot()
	for _, t := range e.mergedTensors() {
		sources := e.sources(t, cmp.Or(e.DType, t.DType))
		for i := range sources {
			sources[i].Name = strings.Replace(sources[i].Name, e.arch.Root(), root, 1)
		}
		add(sources...)
	}
	for _, name := range slices.Sorted(maps.Keys(e.arch.Constants)) {
		values := e.arch.Constants[name]
		info := safetensors.Info{Name: strings.Replace(name, e.arch.Root(), root, 1), DType: "I64", Shape: []int{len(values)}}
		add(safetensors.Source{Info: info, WriteData: func(w io.Writer) error { return binary.Write(w, binary.LittleEndian, values) }})
	}
	for _, t := range e.keptTensors() {
		add(t)
	}
	var files []weights.File
	weightMap := map[string]string{}
	for i, shard := range shards {
		name := weights.SafetensorsName
		if len(shards) > 1 {
			name = fmt.Sprintf("model-%05d-of-%05d.safetensors", i+1, len(shards))
		}
		for _, t := range shard {
			weightMap[t.Name] = name
		}
		files = append(files, weights.TensorFile(name, e.metadata, shard))
	}
	if len(shards) > 1 {
		files = append(files, weights.JSONFile(weights.SafetensorsName+weights.IndexSuffix, map[string]any{"metadata": map[string]int64{"total_size": total}, "weight_map": weightMap}))
	}
	return files
}

// sources returns t as the tensors that the checkpoint has for it.
func (e *exporter) sources(t output, dtype tensor.DType) []safetensors.Source {
	if t.module.Unstacked {
		return e.unstacked(t, dtype)
	}
	shape := t.Shape
	if t.module.Transposed && len(shape) == 3 {
		t, shape = t.then((*tensor.Tensor).T), []int{shape[0], shape[2], shape[1]}
	}
	return []safetensors.Source{{
		Info:      safetensors.Info{Name: t.module.Path + t.suffix, DType: safetensors.DTypeOf(ir.DType(dtype)), Shape: shape},
		WriteData: e.stream(t, dtype, func(raw []byte) []byte { return raw }),
	}}
}

// sentencePieceName is a file that transformers does not need beside tokenizer.json,
// but that llama.cpp's converter does.
const sentencePieceName = "tokenizer.model"

func (e *exporter) tokenizerFiles(source weights.Source) ([]weights.File, error) {
	contents, err := e.tokenizer.Files()
	if err != nil {
		return nil, err
	}
	if !e.adapter.ChangesVocabulary() {
		model, err := source.ReadFile(sentencePieceName)
		if err == nil {
			contents[sentencePieceName] = model
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return weights.TextFiles(contents), nil
}

// configFiles keeps the source's keys, in whichever spelling it has them, and
// changes those that the export makes untrue.
func (e *exporter) configFiles(source weights.Source, dtype tensor.DType) ([]weights.File, error) {
	config, generation := pyjson.Fields{}, pyjson.Fields{}
	if err := pyjson.Unmarshal(e.arch.Text, &config); err != nil {
		return nil, err
	}
	delete(config, "quantization_config")
	delete(config, "auto_map") // which names Python files that are not copied
	config.Set("dtype", weights.TorchDTypes[dtype])
	config.Set("torch_dtype", weights.TorchDTypes[dtype])
	config.Set("tie_word_embeddings", e.tied())
	config.Set("vocab_size", e.model.Vocabulary(e.adapter))
	if err := source.ReadJSON(pretrained.GenerationName, &generation); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if stop := e.model.Generation(e.adapter).Stop; len(stop) > 0 {
		generation.Set("eos_token_id", stop)
		generation.Set("_from_model_config", false) // or transformers may prefer config.json's
	}
	files, err := e.modelConfigFiles(source, config)
	return append([]weights.File{weights.JSONFile(pretrained.GenerationName, generation)}, files...), err
}
