package tokenizer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/chat"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// Files returns the files from which [Load] and transformers read t back, with its
// added tokens and its chat templates, which have t's template kwargs as defaults. The
// keys are paths with slashes.
func (t *Tokenizer) Files() (map[string][]byte, error) {
	spec, err := t.specFile()
	if err != nil {
		return nil, err
	}
	config := maps.Clone(t.config)
	listed := map[int32]tokenText{}
	for _, token := range t.added {
		listed[token.ID] = token.tokenText
	}
	config.set(listedKey, listed)
	// Any other class may rebuild the tokenizer by rules of its own, and give other ids.
	config.set("tokenizer_class", "PreTrainedTokenizerFast")
	config.set("model_input_names", []string{"input_ids", "attention_mask"})
	for _, key := range []string{"chat_template", "auto_map", "tokenizer_file"} {
		delete(config, key)
	}
	configText, err := marshal(config)
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{specName: spec, configName: configText}
	defaults, err := kwargsAsJinja(t.TemplateKwargs())
	if err != nil {
		return nil, err
	}
	for name, source := range t.Templates() {
		files[chat.File(name)] = []byte(defaults + strings.TrimPrefix(source, defaults))
	}
	return files, nil
}

var identifier = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// kwargsAsJinja returns the lines that give a template's variables these values
// unless its caller gives others. They render as nothing.
func kwargsAsJinja(kwargs json.RawMessage) (string, error) {
	parsed, err := chat.ParseKwargs(kwargs)
	if err != nil || parsed == nil {
		return "", err
	}
	var lines strings.Builder
	for name, value := range parsed.All() {
		if identifier.MatchString(name) { // no template can read another name
			fmt.Fprintf(&lines, "{%% if %s is not defined %%}{%% set %[1]s = %s %%}{%% endif %%}\n", name, jinjaLiteral(value))
		}
	}
	return lines.String(), nil
}

// jinjaLiteral writes a value of package pyjson as a Jinja expression.
func jinjaLiteral(v any) string {
	var items []string
	switch v := v.(type) {
	case nil:
		return "none"
	case string:
		return strconv.Quote(v) // Python reads all of Go's escapes
	case float64:
		return pyjson.FormatFloat(v)
	case []any:
		for _, item := range v {
			items = append(items, jinjaLiteral(item))
		}
		return "[" + strings.Join(items, ", ") + "]"
	case *pyjson.Object:
		for key, item := range v.All() {
			items = append(items, jinjaLiteral(key)+": "+jinjaLiteral(item))
		}
		return "{ " + strings.Join(items, ", ") + " }"
	}
	return fmt.Sprint(v)
}

// specFile returns tokenizer.json with all added tokens.
func (c *codec) specFile() ([]byte, error) {
	if !c.vocab.Amended {
		return slices.Clone(pyjson.Unmark(c.spec)), nil
	}
	var spec configFile
	if err := pyjson.Unmarshal(c.spec, &spec); err != nil {
		return nil, err
	}
	tokens := slices.SortedStableFunc(slices.Values(c.added), func(a, b addedToken) int { return cmp.Compare(a.ID, b.ID) })
	spec.set("added_tokens", tokens)
	return marshal(spec)
}

// marshal writes indented JSON, and leaves the angle brackets of tokens readable.
func marshal(v any) ([]byte, error) {
	var text bytes.Buffer
	e := json.NewEncoder(&text)
	e.SetEscapeHTML(false)
	e.SetIndent("", "  ")
	err := e.Encode(v)
	return text.Bytes(), err
}
