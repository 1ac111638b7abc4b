package pretrained

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/checkpoint"
	"github.com/heddle-ml/heddle/models/internal/hub"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

// This file finds the files that the name of a model or an adapter stands for.

func (l Loader) openBuiltIn(dir string) weights.Source {
	sub, _ := fs.Sub(l.BuiltIn, dir) // callers pass valid paths
	return weights.Source{FS: sub, Label: path.Base(dir), Name: path.Base(dir)}
}

// OpenSource opens "tiny", a folder, a GGUF or a Hub name, in that order of preference.
func (l Loader) OpenSource(ctx context.Context, name string) (weights.Source, error) {
	if name == tinyName {
		return l.openBuiltIn(tinyName), nil
	}
	s, err := weights.Open(ctx, name, hub.Options{CacheDir: l.HubCacheDir, Token: l.HubToken, Notice: l.Notice, Progress: l.Progress})
	return l.asFolder(s), err
}

// openModel is OpenSource, for which a folder with a GGUF and none of a model's other files stands for that GGUF.
func (l Loader) openModel(ctx context.Context, name string) (weights.Source, error) {
	s, err := l.OpenSource(ctx, name)
	if err != nil || slices.ContainsFunc([]string{weights.ConfigName, tokenizerName, lora.ConfigName}, s.MayHave) {
		return s, err
	}
	s, err = s.WithOnlyGGUF(ctx)
	if err != nil {
		return s, errors.Join(err, s.Close())
	}
	return l.asFolder(s), nil
}

// openShape opens the X of random:X, which is a built-in config.json or any source of one.
func (l Loader) openShape(ctx context.Context, x string) (weights.Source, error) {
	known, _ := fs.Glob(l.openBuiltIn("shapes"), "*") // it is embedded
	if slices.Contains(known, x) {
		return l.openBuiltIn("shapes/" + x), nil
	}
	s, err := l.OpenSource(ctx, x)
	if err != nil {
		err = fmt.Errorf("%s takes %s or a folder with a %s: %w", RandomPrefix, strings.Join(known, ", "), weights.ConfigName, err)
	}
	return s, err
}

func isFile(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode().IsRegular()
}

// OpenAdapter opens a folder, a Hub name or the checkpoint file of a training run.
func (l Loader) OpenAdapter(ctx context.Context, name string) (*lora.Saved, error) {
	if isFile(name) {
		return openCheckpoint(name)
	}
	s, err := l.OpenSource(ctx, name)
	if err != nil {
		return nil, err
	}
	if !s.MayHave(lora.ConfigName) && s.HasWeights() {
		return nil, errors.Join(fmt.Errorf("%s is a model and no adapter; name it as --model", s.Label), s.Close())
	}
	return lora.Open(s)
}

func openCheckpoint(path string) (*lora.Saved, error) {
	file, folder, err := checkpoint.OpenAdapter(path)
	if err != nil {
		return nil, err
	}
	saved, err := lora.Open(weights.Source{FS: folder, Label: path})
	if err == nil {
		err = file.AddWeights(saved.Tensors)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	saved.Closers = append(saved.Closers, file)
	return saved, nil
}

// IsAdapter reports whether a name is that of an adapter and not of a model.
func (l Loader) IsAdapter(ctx context.Context, name string) (bool, error) {
	if strings.HasPrefix(name, RandomPrefix) {
		return false, nil
	}
	if isFile(name) && name != tinyName {
		return checkpoint.IsCheckpoint(name), nil
	}
	s, err := l.OpenSource(ctx, name)
	if err != nil {
		return false, err
	}
	return lora.IsAdapter(s), s.Close()
}
