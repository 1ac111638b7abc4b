package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing/fstest"

	"github.com/heddle-ml/heddle/internal/safetensors"
)

// The files of an adapter in PEFT's format.
const (
	AdapterConfig  = "adapter_config.json"
	AdapterWeights = "adapter_model.safetensors"
)

// OpenAdapter opens a checkpoint for the adapter in it. It also returns that adapter's folder
// in PEFT's format, whose weights file [File.AddWeights] completes.
func OpenAdapter(path string) (*File, fs.FS, error) {
	if !IsCheckpoint(path) {
		return nil, nil, fmt.Errorf("%s is a file, but no checkpoint of heddle's; name the folder that holds the adapter", path)
	}
	f, err := Open(path)
	if err != nil {
		return nil, nil, err
	}
	files := f.AdapterFiles
	if f.Step == 0 {
		err = fmt.Errorf("%s was saved before the first step, and holds no weights", path)
	} else if len(files) == 0 {
		files, err = filesBeside(path)
	}
	if err != nil {
		return nil, nil, errors.Join(err, f.Close())
	}
	folder := fstest.MapFS{}
	for name, data := range files {
		folder[name] = &fstest.MapFile{Data: data}
	}
	return f, folder, nil
}

// filesBeside reads the adapter that a run keeps beside its checkpoints. A checkpoint
// of the first release has the weights, but needs these files for their shapes and the config.
func filesBeside(path string) (map[string][]byte, error) {
	files := map[string][]byte{}
	for _, name := range []string{AdapterConfig, AdapterWeights} {
		data, err := os.ReadFile(filepath.Join(filepath.Dir(path), "adapter", name))
		if err != nil {
			return nil, fmt.Errorf("%s is from the first release, so it needs its run's folder checkpoints/adapter beside it: %w", path, err)
		}
		files[name] = data
	}
	return files, nil
}

// AddWeights adds the checkpoint's weights to the tensors of a weights file, or puts them
// in place of its own. They can be read while f is open.
func (f *File) AddWeights(tensors map[string]safetensors.Tensor) error {
	for i, t := range f.Tensors {
		info := safetensors.Info{Name: t.Name, DType: safetensors.DType(cmp.Or(t.DType, "F32")), Shape: t.Shape}
		if old, ok := tensors[t.Name]; ok {
			info = old.Info
		} else if t.Shape == nil {
			continue
		}
		if size, err := info.Size(); err != nil || size != t.Bytes {
			return fmt.Errorf("%w: the bytes of tensor %.100q do not fill its shape", ErrDamaged, t.Name)
		}
		tensors[t.Name] = safetensors.Tensor{Info: info, Data: f.Data[i]}
	}
	return nil
}
