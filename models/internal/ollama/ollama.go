// Package ollama finds the models that Ollama has pulled, in its folder of manifests and
// blobs. It never asks Ollama's server or its registry.
package ollama

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// Prefix starts the name of such a model.
const Prefix = "ollama:"

const (
	defaultHost      = "registry.ollama.ai"
	defaultNamespace = "library"
	layerPrefix      = "application/vnd.ollama.image."
	maxManifestBytes = 1 << 20
)

// A Model is the blobs that a manifest lists.
type Model struct {
	Blobs string   // the folder that holds them
	GGUF  []string // the names of its parts
	// Template is the name of its chat template, in Go's syntax, or "".
	Template string
}

// stores returns the folders that may hold models. The last is that of Ollama's service on Linux.
func stores() []string {
	if dir := os.Getenv("OLLAMA_MODELS"); dir != "" {
		return []string{dir}
	}
	home, _ := os.UserHomeDir() // without one, the first folder does not exist
	return []string{filepath.Join(home, ".ollama", "models"), "/usr/share/ollama/.ollama/models"}
}

// shortName turns the path of a manifest into the name that `ollama list` prints.
func shortName(manifest string) string {
	i := strings.LastIndexByte(manifest, '/')
	name := strings.TrimPrefix(manifest[:i], "manifests/") + ":" + manifest[i+1:]
	if rest, ok := strings.CutPrefix(name, defaultHost+"/"); ok {
		return strings.TrimPrefix(rest, defaultNamespace+"/")
	}
	return name
}

// Find returns a model, given its name as `ollama run` takes it.
func Find(name string) (Model, error) {
	wanted := strings.TrimPrefix(strings.TrimPrefix(name, defaultHost+"/"), defaultNamespace+"/")
	if !strings.Contains(wanted[strings.LastIndexByte(wanted, '/')+1:], ":") {
		wanted += ":latest"
	}
	var known []string
	for _, dir := range stores() {
		manifests, _ := fs.Glob(os.DirFS(dir), "manifests/*/*/*/*") // the pattern is valid
		for _, manifest := range manifests {
			known = append(known, shortName(manifest))
			if !strings.EqualFold(shortName(manifest), wanted) {
				continue
			}
			m, err := readManifest(dir, manifest)
			if err != nil {
				return m, fmt.Errorf("%s: %w", filepath.Join(dir, manifest), err)
			}
			return m, nil
		}
	}
	if known == nil {
		return Model{}, fmt.Errorf("there are no models of Ollama's in %s; pull one, or set OLLAMA_MODELS to their folder", strings.Join(stores(), " or "))
	}
	return Model{}, fmt.Errorf("%.100q is not among the models that Ollama has pulled: %.2000s", wanted, strings.Join(known, ", "))
}

// Has reports whether Ollama has pulled a model that heddle can open.
func Has(name string) bool {
	_, err := Find(name)
	return err == nil
}

func readManifest(dir, manifest string) (Model, error) {
	if info, err := fs.Stat(os.DirFS(dir), manifest); err != nil || !info.Mode().IsRegular() || info.Size() > maxManifestBytes {
		return Model{}, errors.New("it is not a plain file within the limit of 1 MiB")
	}
	text, err := fs.ReadFile(os.DirFS(dir), manifest)
	if err != nil {
		return Model{}, err
	}
	m, err := parseManifest(text)
	m.Blobs = filepath.Join(dir, "blobs")
	return m, err
}

var digest = regexp.MustCompile(`^sha256[:-][0-9a-fA-F]{64}$`)

func parseManifest(text []byte) (m Model, _ error) {
	var manifest struct {
		Layers []struct{ MediaType, Digest string }
	}
	if err := pyjson.Unmarshal(text, &manifest); err != nil {
		return m, err
	}
	for _, layer := range manifest.Layers {
		kind, blob := strings.TrimPrefix(layer.MediaType, layerPrefix), strings.Replace(layer.Digest, ":", "-", 1)
		switch {
		case !digest.MatchString(layer.Digest):
			return m, fmt.Errorf("%.100q is not the digest of a blob", layer.Digest)
		case kind == "adapter":
			return m, errors.New("the model has an adapter, which heddle cannot apply; name the model that it was created from")
		case kind == "model" && !slices.Contains(m.GGUF, blob):
			m.GGUF = append(m.GGUF, blob)
		case kind == "template":
			m.Template = blob
		}
	}
	if m.GGUF == nil {
		return m, errors.New("the model has no GGUF; it may run in Ollama's cloud or on MLX")
	}
	return m, nil
}
