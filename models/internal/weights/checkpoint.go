package weights

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/internal/safetensors"
	"github.com/heddle-ml/heddle/models/internal/gguf"
	"github.com/heddle-ml/heddle/models/internal/pytorch"
	"github.com/heddle-ml/heddle/tensor"
)

// The files of a model's folder. An index of shards can stand in for either file of
// weights, under that file's name with IndexSuffix.
const (
	ConfigName      = "config.json"
	SafetensorsName = "model.safetensors"
	TorchName       = "pytorch_model.bin"
	IndexSuffix     = ".index.json"
)

// CheckpointNames are the files that [FindCheckpoint] looks for, in order. As
// transformers does, it prefers safetensors.
var CheckpointNames = []string{SafetensorsName, SafetensorsName + IndexSuffix, TorchName, TorchName + IndexSuffix}

// HasWeights reports whether s is known to hold a model's checkpoint.
func (s Source) HasWeights() bool { return slices.ContainsFunc(CheckpointNames, s.Has) }

// A Checkpoint is some open files of tensors. Loading takes the tensors out one by
// one, so that any that is left over can be refused.
type Checkpoint struct {
	Tensors  map[string]safetensors.Tensor
	Metadata map[string]string
	Keys     gguf.Keys // of a GGUF, whose tensors have llama.cpp's names for their types
	Closers

	source Source
	file   string // stands for all the files in messages
}

// Closers closes several things as one.
type Closers []io.Closer

// Close closes them all, and joins their errors.
func (cs Closers) Close() (err error) {
	for _, c := range cs {
		err = errors.Join(err, c.Close())
	}
	return err
}

// FindCheckpoint opens the weights in a model's folder.
func FindCheckpoint(s Source) (*Checkpoint, error) {
	if i := slices.IndexFunc(CheckpointNames, s.MayHave); i >= 0 {
		return OpenCheckpoint(s, CheckpointNames[i])
	}
	return nil, fmt.Errorf("%s has no %s and no %s, nor an index of their shards; for a GGUF name its file, or on the Hub its type as in ORG/NAME:Q4_K_M",
		s.Label, SafetensorsName, TorchName)
}

// OpenCheckpoint reads the headers of a safetensors or PyTorch file, or of the shards
// that an index lists. The files stay open.
func OpenCheckpoint(s Source, file string) (*Checkpoint, error) {
	shards := []string{file}
	if strings.HasSuffix(file, IndexSuffix) {
		var index struct {
			Files map[string]string `json:"weight_map"`
		}
		if err := s.ReadJSON(file, &index); err != nil {
			return nil, err
		}
		shards = slices.Compact(slices.Sorted(maps.Values(index.Files)))
	}
	c := &Checkpoint{source: s, file: file, Tensors: map[string]safetensors.Tensor{}}
	for _, shard := range shards {
		if !fs.ValidPath(shard) || strings.ContainsAny(shard, `\:`) {
			return nil, c.Errorf("the shard %.100q is not inside the model's folder", shard)
		}
	}
	for _, shard := range shards {
		if err := c.addShard(shard); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	return c, nil
}

func (c *Checkpoint) addShard(shard string) error {
	f, size, err := c.source.OpenRegular(shard)
	if err != nil {
		return err
	}
	c.Closers = append(c.Closers, f)
	header, r := &safetensors.File{}, f.(io.ReaderAt) // as the files of every source are
	if path.Ext(shard) == path.Ext(TorchName) {
		header.Tensors, err = pytorch.Read(r, size)
	} else {
		header, err = safetensors.Read(r, size)
	}
	if err != nil {
		return c.source.fileError(shard, err)
	}
	c.Metadata = header.Metadata
	for _, t := range header.Tensors {
		if c.Has(t.Name) {
			return c.source.fileError(shard, fmt.Errorf("tensor %.100q is in another shard too", t.Name))
		}
		c.Tensors[t.Name] = t
	}
	return nil
}

// Errorf returns an error that starts with the path of c.
func (c *Checkpoint) Errorf(format string, args ...any) error {
	return c.source.fileError(c.file, fmt.Errorf(format, args...))
}

// Has reports whether c still holds a tensor.
func (c *Checkpoint) Has(name string) bool {
	_, ok := c.Tensors[name]
	return ok
}

// find returns the first tensor's name that is path and one of some suffixes, or "".
func (c *Checkpoint) find(path string, suffixes []string) string {
	if i := slices.IndexFunc(suffixes, func(suffix string) bool { return c.Has(path + suffix) }); i >= 0 {
		return path + suffixes[i]
	}
	return ""
}

// remove takes a tensor out of c.
func (c *Checkpoint) remove(name string) (safetensors.Tensor, error) {
	t, ok := c.Tensors[name]
	if !ok {
		return t, c.Errorf("tensor %q is missing", name)
	}
	delete(c.Tensors, name)
	return t, nil
}

// Take removes a tensor of floats of the given shape. It is read when a run needs it, so c must stay open.
func (c *Checkpoint) Take(name string, shape ...int) (Stored, error) {
	return c.takeIf(name, tensor.DType.IsFloat, "F32, BF16 or F16", shape)
}

// takeArray is Take for a tensor of one dtype.
func (c *Checkpoint) takeArray(name string, dtype tensor.DType, shape ...int) (Stored, error) {
	return c.takeIf(name, func(d tensor.DType) bool { return d == dtype }, string(safetensors.DTypeOf(ir.DType(dtype))), shape)
}

func (c *Checkpoint) takeIf(name string, fits func(tensor.DType) bool, wanted string, shape []int) (Stored, error) {
	t, err := c.remove(name)
	element, _ := t.DType.IR()
	dtype := tensor.DType(element)
	switch {
	case err != nil:
		return Stored{}, err
	case !fits(dtype):
		return Stored{}, c.Errorf("tensor %q is %s, not %s", name, t.DType, wanted)
	case !slices.Equal(t.Shape, shape):
		return Stored{}, c.Errorf("tensor %q has the shape %.100s, but this model needs %v", name, fmt.Sprint(t.Shape), shape)
	}
	return FromBytes(t.Data, dtype, shape), nil
}

// TakeIntoMemory is Take, but reads the tensor at once so that it outlives its file.
func (c *Checkpoint) TakeIntoMemory(name string, shape ...int) (Stored, error) {
	if t, ok := c.Tensors[name]; ok && slices.Equal(t.Shape, shape) {
		raw := make([]byte, t.Data.Size())
		if _, err := io.ReadFull(t.Data, raw); err != nil {
			return Stored{}, c.Errorf("%w", err)
		}
		t.Data = io.NewSectionReader(bytes.NewReader(raw), 0, t.Data.Size())
		c.Tensors[name] = t
	}
	return c.Take(name, shape...)
}

// Rename gives each tensor the name that f returns, and drops it if that is "".
func (c *Checkpoint) Rename(f func(name string) string) {
	renamed := map[string]safetensors.Tensor{}
	for _, name := range slices.Sorted(maps.Keys(c.Tensors)) {
		renamed[f(name)] = c.Tensors[name]
	}
	delete(renamed, "")
	c.Tensors = renamed
}

// CheckAllTaken refuses a tensor that nothing uses, since without it the model
// would compute something other than what was saved.
func (c *Checkpoint) CheckAllTaken() error {
	if len(c.Tensors) == 0 {
		return nil
	}
	return c.Errorf("tensor %.100q has no place in this model as it is configured", slices.Sorted(maps.Keys(c.Tensors))[0])
}

// Samples returns up to 256 bytes from the middle of each tensor, in the order of
// their names. Together they tell one checkpoint from another, however it is sharded.
func (c *Checkpoint) Samples() (samples []*io.SectionReader) {
	for _, name := range slices.Sorted(maps.Keys(c.Tensors)) {
		data := c.Tensors[name].Data
		n := min(data.Size(), 256)
		samples = append(samples, io.NewSectionReader(data, (data.Size()-n)/2, n))
	}
	return samples
}

// Fingerprint hashes the [Checkpoint.Samples] of a model or an adapter. Training checkpoints
// record it, so it must never change.
func Fingerprint(samples []*io.SectionReader) (string, error) {
	sum := sha256.New()
	for _, sample := range samples {
		if _, err := io.Copy(sum, io.NewSectionReader(sample, 0, sample.Size())); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("fingerprint %.8x", sum.Sum(nil)), nil
}
