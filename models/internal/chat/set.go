package chat

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/vocab"
)

// These are transformers' names for a tokenizer's templates.
const (
	Default = "default"
	ToolUse = "tool_use"
)

// File returns the path, in a model's folder, of the template with that name.
func File(name string) string {
	if name == Default {
		return "chat_template.jinja"
	}
	return "additional_chat_templates/" + name + ".jinja"
}

// Env is what a template is given besides the conversation.
type Env struct {
	Vocabulary *vocab.Vocabulary
	Named      map[string]int32 // the ids of variables such as bos_token
	Kwargs     *pyjson.Object   // more variables, or nil
	Now        time.Time        // what strftime_now formats; zero for the time of each render
}

// ParseKwargs reads a JSON object of template variables. Blank text and null give nil.
func ParseKwargs(text []byte) (*pyjson.Object, error) {
	v, err := pyjson.Unpack(string(text))
	if err != nil || v == nil {
		return nil, err
	}
	kwargs, ok := v.(*pyjson.Object)
	if !ok {
		return nil, errors.New(`expected a JSON object, such as {"enable_thinking": false}`)
	}
	return kwargs, nil
}

// Set holds a tokenizer's templates, and compiles each when it is first needed.
// It is safe for concurrent use.
type Set struct {
	Sources  map[string]string // by name; read-only
	compiled map[string]func() (*Template, error)
}

// NewSet returns the set of the given sources, by name.
func NewSet(sources map[string]string, env Env) *Set {
	s := &Set{Sources: sources, compiled: map[string]func() (*Template, error){}}
	for name, source := range sources {
		s.compiled[name] = sync.OnceValues(func() (*Template, error) { return New(source, env) })
	}
	return s
}

// Choose returns the template for a chat that offers tools, or for one that does not.
func (s *Set) Choose(tools bool) (*Template, error) {
	name, label := Default, "chat template"
	if tools && s.compiled[ToolUse] != nil {
		name, label = ToolUse, "chat template "+ToolUse
	}
	if s.compiled[name] == nil {
		return nil, errors.New("the tokenizer has no chat template")
	}
	t, err := s.compiled[name]()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", label, err)
	}
	return t, nil
}
