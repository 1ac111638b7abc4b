package weights

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/heddle-ml/heddle/internal/redact"
	"github.com/heddle-ml/heddle/models/internal/hub"
	"github.com/heddle-ml/heddle/models/internal/ollama"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

const maxFileBytes = 64 << 20

// A Source is a folder of untrusted files: on disk, on the Hub or built in.
type Source struct {
	fs.FS
	Label    string // what messages call it
	Name     string // what finds it again from another directory
	Revision string // the commit, if it is on the Hub
	// GGUF is set if the source is one. Its opener then replaces FS by the files that its keys stand for.
	GGUF     *Checkpoint
	snapshot *hub.Snapshot // if it is on the Hub
}

// Open opens a folder, a GGUF or a model of Ollama's or, if there is none of that name,
// a repository on the Hub. ORG/NAME:TYPE is a GGUF in a repository.
func Open(ctx context.Context, name string, o hub.Options) (Source, error) {
	if info, err := os.Stat(name); err == nil {
		abs, err := filepath.Abs(name)
		switch {
		case info.IsDir() || err != nil:
			return Source{FS: os.DirFS(abs), Label: name, Name: abs}, err
		case info.Mode().IsRegular() && isGGUF(name):
			return Source{FS: os.DirFS(filepath.Dir(abs)), Label: name, Name: abs}.withGGUF(filepath.Base(abs))
		}
		return Source{}, fmt.Errorf("%s is a file, and no GGUF; name the folder that holds it", name)
	}
	if model, ok := strings.CutPrefix(name, ollama.Prefix); ok && redact.URL(name) == name {
		return openOllama(model)
	}
	return openRepository(ctx, name, o)
}

// hubGGUF matches ORG/NAME:TYPE@REV.
var hubGGUF = regexp.MustCompile(`^([\w.-]+/[\w.-]+):([\w./-]+)(@.*)?$`)

func openRepository(ctx context.Context, name string, o hub.Options) (Source, error) {
	repository, choice := name, ""
	if parts := hubGGUF.FindStringSubmatch(name); parts != nil && redact.URL(name) == name {
		repository, choice = parts[1]+parts[3], parts[2]
	}
	repo, err := hub.Parse(repository)
	if err != nil && ollama.Has(name) {
		return Source{}, fmt.Errorf("there is no folder %q; the model that Ollama has pulled is %s%[1]s", name, ollama.Prefix)
	}
	if choice == "" && strings.HasSuffix(name, ggufExtension) {
		return Source{}, fmt.Errorf("there is no file %q; a GGUF on the Hub is ORG/NAME:TYPE, as in ORG/NAME:Q4_K_M", redact.URL(name))
	}
	if err != nil {
		return Source{}, fmt.Errorf("%q is neither a folder nor a Hub name such as ORG/NAME", redact.URL(name))
	}
	snapshot, err := hub.New(o).Open(ctx, repo)
	if err != nil {
		return Source{}, fmt.Errorf("there is no folder %q, and from the Hub: %w", redact.URL(name), err)
	}
	s := Source{FS: snapshot.FS(ctx), Label: name, Name: repo.Name, Revision: snapshot.Commit, snapshot: snapshot}
	if choice == "" {
		return s, nil
	}
	s, err = s.selectGGUF(ctx, choice)
	if err != nil {
		return Source{}, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close closes a GGUF, and deletes the downloads that no cache could take. Closing twice is harmless.
func (s Source) Close() (err error) {
	if s.GGUF != nil {
		err = s.GGUF.Close()
		s.GGUF.Closers = nil
	}
	if s.snapshot != nil {
		err = errors.Join(err, s.snapshot.Close())
	}
	return err
}

// WithContext returns s with downloads under ctx. A later call needs that, since the
// context that opened s may have ended.
func (s Source) WithContext(ctx context.Context) Source {
	if s.snapshot != nil && s.GGUF == nil {
		s.FS = s.snapshot.FS(ctx)
	}
	return s
}

// PinnedName returns a name that opens the same revision again.
func (s Source) PinnedName() string { return strings.TrimSuffix(s.Name+"@"+s.Revision, "@") }

// fileError puts the path of one of s's files before err.
func (s Source) fileError(file string, err error) error {
	if path, ok := errors.AsType[*fs.PathError](err); ok && path.Path == file {
		err = path.Err
	}
	if s.GGUF != nil || file == "" { // the files of a GGUF are heddle's own making
		return fmt.Errorf("%s: %w", s.Label, err)
	}
	return fmt.Errorf("%s: %w", filepath.Join(s.Label, file), err)
}

// MayHave reports false only for a file that is known to be missing, so that any other
// error comes up when the file is read.
func (s Source) MayHave(file string) bool {
	_, err := fs.Stat(s.FS, file)
	return !errors.Is(err, fs.ErrNotExist)
}

// Has reports whether a file is known to exist.
func (s Source) Has(file string) bool {
	_, err := fs.Stat(s.FS, file)
	return err == nil
}

// OpenRegular opens a file and returns its size. It refuses any but a regular one, since
// opening a named pipe would block forever.
func (s Source) OpenRegular(file string) (fs.File, int64, error) {
	info, err := fs.Stat(s.FS, file)
	if err != nil {
		return nil, 0, s.fileError(file, err)
	}
	if !info.Mode().IsRegular() {
		return nil, 0, s.fileError(file, errors.New("not a regular file"))
	}
	f, err := s.Open(file)
	if err != nil {
		return nil, 0, s.fileError(file, err)
	}
	return f, info.Size(), nil
}

// ReadFile reads a file other than weights. A missing one gives [fs.ErrNotExist].
func (s Source) ReadFile(file string) ([]byte, error) {
	f, size, err := s.OpenRegular(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if size > maxFileBytes {
		return nil, s.fileError(file, fmt.Errorf("it has %d bytes, and the limit is 64 MiB", size))
	}
	text, err := io.ReadAll(f)
	if err != nil {
		return nil, s.fileError(file, err)
	}
	return text, nil
}

// ReadJSON decodes a file into v.
func (s Source) ReadJSON(file string, v any) error {
	text, err := s.ReadFile(file)
	if err != nil {
		return err
	}
	if err := pyjson.Unmarshal(text, v); err != nil {
		return s.fileError(file, err)
	}
	return nil
}

// ParseFile returns what parse makes of a JSON file, and names the file in its errors.
func ParseFile[T any](s Source, file string, parse func(text []byte) (T, error)) (v T, err error) {
	var text json.RawMessage
	if err := s.ReadJSON(file, &text); err != nil {
		return v, err
	}
	v, err = parse(text)
	if err != nil {
		return v, s.fileError(file, err)
	}
	return v, nil
}
