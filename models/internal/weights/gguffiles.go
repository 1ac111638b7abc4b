package weights

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/internal/safetensors"
	"github.com/heddle-ml/heddle/models/internal/gguf"
	"github.com/heddle-ml/heddle/models/internal/ollama"
)

// This file finds and opens the files of a GGUF.

const ggufExtension = ".gguf"

// splitName matches the name of a part of a GGUF, as llama-gguf-split writes it.
var splitName = regexp.MustCompile(`^(.*)-(\d{5})-of-(\d{5})\.gguf$`)

// isGGUF reports whether a file has the name of a GGUF or, as Ollama's blobs do, its first bytes.
func isGGUF(file string) bool {
	if strings.EqualFold(path.Ext(file), ggufExtension) {
		return true
	}
	f, err := os.Open(file)
	if err != nil {
		return false
	}
	defer f.Close()
	start := make([]byte, len(gguf.Magic))
	_, err = io.ReadFull(f, start)
	return err == nil && string(start) == gguf.Magic
}

func openOllama(name string) (Source, error) {
	m, err := ollama.Find(name)
	if err != nil {
		return Source{}, err
	}
	s, template := Source{FS: os.DirFS(m.Blobs), Label: ollama.Prefix + name, Name: ollama.Prefix + name}, []byte(nil)
	if m.Template != "" {
		template, err = s.ReadFile(m.Template)
	}
	if err == nil {
		s, err = s.withGGUF(m.GGUF...)
	}
	if err != nil {
		return Source{}, err
	}
	s.GGUF.Keys[ollama.TemplateKey] = string(template)
	return s, nil
}

// ggufs lists the GGUF models in s, each by its first part. It leaves out vision towers and adapters.
func (s Source) ggufs(ctx context.Context) (names []string, err error) {
	if s.snapshot != nil {
		names, err = s.snapshot.List(ctx)
	} else {
		names, err = fs.Glob(s.FS, "*")
	}
	return slices.DeleteFunc(names, func(name string) bool {
		part, base := splitName.FindStringSubmatch(name), strings.ToLower(path.Base(name))
		return path.Ext(base) != ggufExtension || part != nil && part[2] != "00001" || strings.Contains(base, "mmproj") || base == "adapter.gguf"
	}), err
}

// selectGGUF opens the GGUF of a repository that has a path, or whose name ends in a
// quantisation such as Q4_K_M. Of several such names the shortest wins, as UD-Q4_K_M is another type.
func (s Source) selectGGUF(ctx context.Context, choice string) (Source, error) {
	all, err := s.ggufs(ctx)
	if err != nil {
		return s, err
	}
	ending := regexp.MustCompile(`(?i)(^|[-._/])` + regexp.QuoteMeta(choice) + `(-00001-of-\d{5})?(\.gguf)?$`)
	matches := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return !ending.MatchString(name) })
	if len(matches) == 0 {
		return s, fmt.Errorf("%s names no GGUF of that repository, which has: %.2000s", s.Label, listOrNone(all))
	}
	s.Name += ":" + choice
	length := func(name string) int { return len(splitName.ReplaceAllString(path.Base(name), "$1.gguf")) }
	return s.withGGUF(slices.MinFunc(matches, func(a, b string) int { return length(a) - length(b) }))
}

func listOrNone(names []string) string {
	if len(names) == 0 {
		return "none"
	}
	return strings.Join(names, ", ")
}

// WithOnlyGGUF returns s with its one GGUF open, or as it is if it has none or cannot be listed.
func (s Source) WithOnlyGGUF(ctx context.Context) (Source, error) {
	all, _ := s.ggufs(ctx)
	switch {
	case len(all) == 0:
		return s, nil
	case len(all) == 1:
		return s.withGGUF(all[0])
	case s.snapshot != nil:
		return s, fmt.Errorf("%s has several GGUFs; choose one by its type or its name, as in %s:Q4_K_M. It has: %.2000s", s.Label, s.Name, listOrNone(all))
	}
	return s, fmt.Errorf("%s has several GGUFs; name one of the files: %.2000s", s.Label, listOrNone(all))
}

// Reads reports whether a file on disk is a part of the GGUF that s has open.
func (s Source) Reads(file string) bool {
	target, err := os.Stat(file)
	return err == nil && s.GGUF != nil && slices.ContainsFunc(s.GGUF.Closers, func(part io.Closer) bool {
		info, err := part.(fs.File).Stat() // as addGGUF opened it
		return err == nil && os.SameFile(info, target)
	})
}

// withGGUF returns s with a GGUF open. The files are all its parts in order, or any one of them.
func (s Source) withGGUF(files ...string) (Source, error) {
	c := &Checkpoint{source: Source{Label: s.Label}, Tensors: map[string]safetensors.Tensor{}}
	part := splitName.FindStringSubmatch(files[0])
	if part != nil {
		files = []string{fmt.Sprintf("%s-00001-of-%s.gguf", part[1], part[3])}
	}
	for i := 0; i == 0 || i < gguf.Get(c.Keys, "split.count", 1); i++ {
		if i == len(files) && part != nil {
			files = append(files, fmt.Sprintf("%s-%05d-of-%s.gguf", part[1], i+1, part[3]))
		}
		if i == len(files) {
			return s, errors.Join(c.Errorf("it is one of several parts, which must have names such as model-00001-of-00002.gguf"), c.Close())
		}
		if err := c.addGGUF(s, files[i], i); err != nil {
			if part != nil {
				err = fmt.Errorf("the part %s: %w", files[i], err)
			}
			return s, errors.Join(c.Errorf("%w", err), c.Close())
		}
	}
	s.GGUF = c
	return s, nil
}

func (c *Checkpoint) addGGUF(s Source, file string, part int) error {
	f, size, err := s.OpenRegular(file)
	if err != nil {
		return errors.Unwrap(err) // without the file's path, which the caller gives
	}
	c.Closers = append(c.Closers, f)
	keys, tensors, err := gguf.Read(f.(io.ReaderAt), size) // as the files of every source are
	if err != nil {
		return err
	}
	if number := gguf.Get(keys, "split.no", 0); number != part {
		return fmt.Errorf("it is part %d of a model, where part %d is needed", number+1, part+1)
	}
	if part == 0 {
		c.Keys = keys
	}
	for _, t := range tensors {
		if c.Has(t.Name) {
			return fmt.Errorf("tensor %.100q is there twice", t.Name)
		}
		c.Tensors[t.Name] = safetensors.Tensor{Info: safetensors.Info{Name: t.Name, DType: safetensors.DType(t.Type.String()), Shape: t.Shape}, Data: t.Data}
	}
	return nil
}
