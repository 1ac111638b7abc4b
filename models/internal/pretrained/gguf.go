package pretrained

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"sync"
	"testing/fstest"

	"github.com/heddle-ml/heddle/models/internal/family"
	"github.com/heddle-ml/heddle/models/internal/gguf"
	"github.com/heddle-ml/heddle/models/internal/ollama"
	"github.com/heddle-ml/heddle/models/internal/vocab"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

// A ggufFolder has the files that the model of a GGUF would have beside its weights. Each
// is made when it is first opened, so a tokenizer that heddle cannot read does not keep
// the weights from being used with another.
type ggufFolder map[string]func() ([]byte, error)

func (f ggufFolder) Open(name string) (fs.File, error) {
	files := fstest.MapFS{}
	if content := f[name]; content != nil {
		data, err := content()
		if err != nil {
			return nil, err
		}
		files[name] = &fstest.MapFile{Data: data}
	}
	return files.Open(name)
}

// asFolder gives a source that has a GGUF open that GGUF's folder in place of its own.
func (l Loader) asFolder(s weights.Source) weights.Source {
	file := s.GGUF
	if file == nil {
		return s
	}
	file.Rename(ollama.Translate(file.Keys))
	tok := vocab.OfGGUF(file.Keys)
	s.FS = ggufFolder{
		weights.ConfigName: sync.OnceValues(func() ([]byte, error) { return family.ConfigOfGGUF(file) }),
		GenerationName: func() ([]byte, error) {
			return json.Marshal(map[string]any{"eos_token_id": append([]int{}, tok.Stops()...)})
		},
		tokenizerName: sync.OnceValues(tok.Spec),
		tokenizerConfigName: sync.OnceValues(func() ([]byte, error) {
			l.translateTemplate(file.Keys, tok)
			return tok.Config()
		}),
	}
	return s
}

// translateTemplate gives a GGUF without a chat template the one in Ollama's manifest.
func (l Loader) translateTemplate(keys gguf.Keys, tok vocab.GGUF) {
	source := gguf.Get(keys, ollama.TemplateKey, "")
	if keys[vocab.GGUFTemplateKey] != nil || source == "" || l.ChatTemplate != "" {
		return
	}
	template, err := ollama.Jinja(source, tok.SpecialAt)
	if err != nil {
		l.noticef("the model's chat template is in Go's syntax and cannot be translated, so chats need --chat-template: %.200s", fmt.Sprint(err))
		return
	}
	if tok.AddsBOS() { // which Ollama adds to what the template writes
		template = "{{ bos_token }}" + template
	}
	keys[vocab.GGUFTemplateKey] = template
}

func (m *Model) loadGGUF(file *weights.Checkpoint) error {
	storage, err := m.storageFor(file.IsQuantized())
	if err != nil {
		return err
	}
	m.samples = file.Samples()
	return m.arch.LoadGGUF(file, storage)
}
