package lora

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/internal/safetensors"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/models/tokenizer"
	"github.com/heddle-ml/heddle/tensor"
)

// The files of an adapter's folder.
const (
	ConfigName     = "adapter_config.json"
	WeightsName    = "adapter_model.safetensors"
	oldWeightsName = "adapter_model.bin" // which PEFT wrote by default before 0.7
)

// peftPrefix comes before a module's path in the names of an adapter's tensors.
const peftPrefix = "base_model.model."

// PEFT warns of keys that it does not know in its config, so the rest of an Origin
// goes into the metadata of the weights.
const (
	quantKey = "heddle.quant"
	seedKey  = "heddle.seed"
)

func (o *Origin) metadata() map[string]*string {
	return map[string]*string{
		quantKey: &o.Quant, "heddle.tokenizer": &o.Tokenizer, "heddle.chat_template": &o.ChatTemplate, "heddle.prompt_format": &o.PromptFormat,
	}
}

// IsAdapter reports whether s holds an adapter and no model.
func IsAdapter(s weights.Source) bool { return s.Has(ConfigName) && !s.HasWeights() }

// A Saved is an adapter's open files.
type Saved struct {
	Source weights.Source
	Config Config
	Origin Origin
	*weights.Checkpoint
}

// Open reads the config and the header of an adapter. Closing the result closes s too,
// and so does a failure.
func Open(s weights.Source) (*Saved, error) {
	config, err := weights.ParseFile(s, ConfigName, ParseConfig)
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	file := WeightsName
	if !s.MayHave(file) && s.MayHave(oldWeightsName) {
		file = oldWeightsName
	}
	c, err := weights.OpenCheckpoint(s, file)
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	c.Closers = append(c.Closers, s)
	seed, err := strconv.ParseUint(cmp.Or(c.Metadata[seedKey], "0"), 10, 64)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the adapter %s has %s = %.30q, which is no seed", s.Label, seedKey, c.Metadata[seedKey]), c.Close())
	}
	origin := Origin{Model: config.Base, Revision: pyjson.ValueOr(config.Revision, ""), Seed: seed}
	for key, field := range origin.metadata() {
		*field = c.Metadata[key]
	}
	return &Saved{s, config, origin, c}, nil
}

// Load reads a saved adapter into memory, and gives it a tokenizer. A full adapter keeps the
// files open instead. rename gives the present name of a stored tensor of the model, or "" to
// skip the adapter's tensors for it.
func (b *Base) Load(s *Saved, tok *tokenizer.Tokenizer, rename func(string) string) (*Adapter, error) {
	s.Rename(func(name string) string {
		name = rename(strings.TrimPrefix(name, peftPrefix))
		if name == "" {
			return ""
		}
		return peftPrefix + name
	})
	if err := b.checkStacked(s); err != nil {
		return nil, err
	}
	fingerprint, err := weights.Fingerprint(s.Samples())
	if err != nil {
		return nil, err
	}
	s.Config.vocabulary = b.storedVocabulary(s)
	take := s.TakeIntoMemory
	if s.Config.Type == fullType {
		take = s.Take
	}
	a, err := b.build(s.Config, func(p param) (*tensor.Tensor, error) {
		stored, err := take(p.name, p.shape...)
		if err != nil {
			return nil, err
		}
		return stored.Whole(), nil
	})
	if err != nil {
		return nil, err
	}
	origin := b.Origin
	origin.PromptFormat = s.Origin.PromptFormat
	a.setBase(b, origin, tok)
	a.trainedQuant, a.fingerprint = s.Origin.Quant, fingerprint
	err = cmp.Or(b.takeFrozen(a, s.Checkpoint), s.CheckAllTaken(), b.checkVocabulary(a))
	if err == nil && a.IsFull() {
		a.source, s.Closers = s.Closers, nil
	}
	return a, err
}

// tableSuffixes follow the path of the embedding or the head in PEFT's names for its whole weight.
var tableSuffixes = []string{".base_layer.weight", ".token_adapter.base_layer.weight", ".original_module.weight", ".weight"}

// takeFrozen takes the embedding and the head that PEFT stores if they were resized,
// or beside a LoRA pair on either. They replace the base's, from which they may differ.
func (b *Base) takeFrozen(a *Adapter, c *weights.Checkpoint) error {
	for _, m := range b.Tables() {
		for _, suffix := range tableSuffixes {
			name := peftPrefix + m.Path + suffix
			if !c.Has(name) {
				continue
			}
			s, err := c.TakeIntoMemory(name, a.vocabulary, m.Shape[1])
			if err != nil {
				return err
			}
			a.frozen[m.Weight.Name()] = weights.Plain(name, s, b.DType)
		}
		delete(c.Tensors, peftPrefix+m.Path+".modules_to_save.weight") // a second name for the copy
	}
	if r := a.TokenRows(b.Head); r != nil && r == a.TokenRows(b.Embedding) {
		delete(c.Tensors, peftPrefix+b.Head.Path+tokenRowsSuffix) // and for the shared rows
	}
	return nil
}

// Save writes a into a folder in PEFT's format, with its tokenizer, and the config last.
func (a *Adapter) Save(dir string) error {
	if a.IsFull() {
		return errors.New("a full adapter has no form in PEFT's format; export the model with it instead")
	}
	if (weights.Source{FS: os.DirFS(dir)}).HasWeights() {
		return fmt.Errorf("%s holds a model, whose tokenizer the adapter's would replace; save it to another folder", dir)
	}
	return a.ReadLocked(context.Background(), func() error {
		files, err := a.Files()
		if err != nil {
			return err
		}
		return weights.WriteFiles(dir, files...)
	})
}

// Files returns what Save writes. Nobody may update a until they are written.
func (a *Adapter) Files() ([]weights.File, error) { return a.files(a.Origin(), a.Tokenizer(), a.vars) }

// FilesAfterTraining returns what Save writes after [Adapter.TrainOn], by path with
// slashes, except that the weights file leaves out a's Vars. It needs no device.
func (a *Adapter) FilesAfterTraining(b *Base, template, promptFormat string) (map[string][]byte, error) {
	origin, tok, err := a.afterTraining(b, template, promptFormat)
	if err != nil {
		return nil, err
	}
	files, err := a.files(origin, tok, nil)
	contents := map[string][]byte{}
	for _, file := range files {
		var data bytes.Buffer
		err = cmp.Or(err, file.Write(&data))
		contents[file.Name] = data.Bytes()
	}
	return contents, err
}

// files returns the files of a's folder, with the given Vars.
func (a *Adapter) files(origin Origin, tok *tokenizer.Tokenizer, vars []*tensor.Var) ([]weights.File, error) {
	config := a.config
	config.Type, config.Task, config.Base, config.Revision = cmp.Or(config.Type, "LORA"), "CAUSAL_LM", origin.Model, nil
	if origin.Revision != "" {
		config.Revision = &origin.Revision
	}
	metadata := map[string]string{"format": "pt"}
	for key, field := range origin.metadata() {
		if *field != "" {
			metadata[key] = *field
		}
	}
	if origin.Seed != 0 {
		metadata[seedKey] = strconv.FormatUint(origin.Seed, 10)
	}
	var tensors []safetensors.Source
	add := func(name string, t *tensor.Tensor) {
		info := safetensors.Info{Name: name, DType: safetensors.DTypeOf(ir.DType(t.DType())), Shape: t.Shape()}
		tensors = append(tensors, safetensors.Source{Info: info, WriteData: func(w io.Writer) error {
			size := int64(t.Size() * t.DType().Bytes())
			_, err := io.CopyBuffer(w, io.NewSectionReader(t, 0, size), make([]byte, min(size+1, 1<<23)))
			return err
		}})
	}
	for _, v := range vars {
		add(v.Name(), v.Value())
	}
	for _, w := range slices.SortedFunc(maps.Values(a.frozen), func(v, w *weights.Weight) int { return cmp.Compare(v.Name(), w.Name()) }) {
		add(w.Name(), w.Whole())
	}
	texts, err := tok.Files()
	return append(weights.TextFiles(texts), weights.TensorFile(WeightsName, metadata, tensors), weights.JSONFile(ConfigName, config)), err
}
