package vocab

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/gguf"
)

// This file writes the tokenizer of a GGUF as the files that transformers has for one.
// Where a key is missing, it has llama.cpp's default.

// GGUFPrefix starts the names of a tokenizer's keys.
const GGUFPrefix = "tokenizer.ggml."

// GGUFTemplateKey holds the default chat template. Any other is under this key, a dot and its name,
// and GGUFTemplateNamesKey lists those names.
const (
	GGUFTemplateKey      = "tokenizer.chat_template"
	GGUFTemplateNamesKey = "tokenizer.chat_templates"
)

type object = map[string]any

// A GGUF is the tokenizer that some keys describe.
type GGUF struct {
	keys   gguf.Keys
	tokens []string
	kinds  []int
	model  string
}

// OfGGUF returns the tokenizer of a GGUF. Its methods report what is wrong with the keys.
func OfGGUF(keys gguf.Keys) GGUF {
	g := GGUF{keys: keys}
	g.tokens, g.kinds, g.model = key[[]string](g, "tokens", nil), key[[]int](g, "token_type", nil), key(g, "model", "none")
	if g.model == "llama" && key(g, "pre", "") == "gemma4" { // as Ollama has it
		g.model = "gemma4"
	}
	return g
}

func key[T any](g GGUF, name string, otherwise T) T {
	return gguf.Get(g.keys, GGUFPrefix+name, otherwise)
}

func (g GGUF) kind(id int) Kind {
	if id < len(g.kinds) {
		return Kind(g.kinds[id]) // any other value is a normal token
	}
	return Normal
}

// id returns the token that has a role, such as bos, or -1.
func (g GGUF) id(role string) int {
	id := -1
	if g.model == "llama" {
		id = slices.Index([]string{"unknown", "bos", "eos"}, role)
	}
	id = key(g, role+"_token_id", id)
	optional := role == "unknown" || role == "padding" // a role would make a normal token special, and cut it out of words
	if id < 0 || id >= len(g.tokens) || g.kind(id) == Unused || optional && g.kind(id) == Normal {
		return -1
	}
	return id
}

// Stops returns the tokens that end generation. llama.cpp knows some by their text alone.
func (g GGUF) Stops() (ids []int) {
	all := append([]int{g.id("eos"), g.id("eot"), g.id("eom")}, key[[]int](g, "eos_token_ids", nil)...)
	for _, text := range []string{"<|endoftext|>", "<|end_of_text|>", "<|eom_id|>", "<|call|>"} {
		all = append(all, slices.Index(g.tokens, text))
	}
	listed := make([]bool, len(g.tokens))
	for _, id := range all {
		if id >= 0 && id < len(g.tokens) && !listed[id] {
			ids, listed[id] = append(ids, id), true
		}
	}
	return ids
}

// SpecialAt returns the length of the special token that text starts with, or 0, and whether it is one of Stops.
func (g GGUF) SpecialAt(text string) (length int, stops bool) {
	for id, token := range g.tokens {
		if g.kind(id) == Control && token != "" && strings.HasPrefix(text, token) {
			return len(token), slices.Contains(g.Stops(), id)
		}
	}
	return 0, false
}

// AddsBOS reports whether a text starts with that token.
func (g GGUF) AddsBOS() bool {
	rules, _ := splitterRules(key(g, "pre", ""))
	return g.id("bos") >= 0 && (g.model == "gemma4" || key(g, "add_bos_token", g.model == "llama" || rules.addsBOS))
}

// Config returns tokenizer_config.json.
func (g GGUF) Config() ([]byte, error) {
	config := object{"tokenizer_class": "PreTrainedTokenizerFast"}
	for role, name := range map[string]string{"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"} {
		if id := g.id(role); id >= 0 {
			config[name] = g.tokens[id]
		}
	}
	var templates []object
	for _, name := range append([]string{""}, gguf.Get[[]string](g.keys, GGUFTemplateNamesKey, nil)...) {
		if source := gguf.Get(g.keys, strings.TrimSuffix(GGUFTemplateKey+"."+name, "."), ""); source != "" {
			templates = append(templates, object{"name": cmp.Or(name, "default"), "template": source})
		}
	}
	if templates != nil {
		config["chat_template"] = templates
	}
	return json.Marshal(config)
}

// Spec returns tokenizer.json.
func (g GGUF) Spec() ([]byte, error) {
	ids := make(map[string]int, len(g.tokens))
	for id, token := range g.tokens {
		if g.kind(id) != Unused && token != "" {
			ids[token] = id // of two alike the last counts, as in llama.cpp
		}
	}
	model := object{"type": "BPE", "vocab": ids}
	spec := object{"version": "1.0", "model": model, "added_tokens": g.added(ids), "post_processor": g.postProcessor()}
	var err error
	switch {
	case len(ids) == 0:
		err = errors.New("it has no tokenizer")
	case g.model == "gpt2":
		err = g.byteLevel(spec, model, ids)
	case g.model == "llama", g.model == "gemma4":
		err = g.sentencePiece(spec, model, ids)
	default:
		err = fmt.Errorf("the tokenizer model %.40q is not supported", g.model)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; name the original model with --tokenizer", err)
	}
	return json.Marshal(spec)
}

// phi3Name matches the models in which llama.cpp has special tokens strip the white space after them.
var phi3Name = regexp.MustCompile(`(?i)phi-?3`)

func (g GGUF) added(ids map[string]int) []object {
	added, strips := []object{}, phi3Name.MatchString(gguf.Get(g.keys, "general.name", ""))
	for id, token := range g.tokens {
		if kind := g.kind(id); (kind == Control || kind == UserDefined || kind == Unknown) && token != "" && ids[token] == id {
			added = append(added, object{
				"id": id, "content": token, "special": kind != UserDefined, "normalized": false, "single_word": false, "lstrip": false,
				"rstrip": strips && !slices.Contains([]string{"<unk>", "<s>", "<|endoftext|>"}, token),
			})
		}
	}
	return added
}

func (g GGUF) postProcessor() object {
	tokens := object{}
	around := func(sequence string) (items []object) {
		add := func(id int) {
			tokens[g.tokens[id]] = object{"id": g.tokens[id], "ids": []int{id}, "tokens": g.tokens[id : id+1]}
			items = append(items, object{"SpecialToken": object{"id": g.tokens[id], "type_id": 0}})
		}
		if g.AddsBOS() {
			add(g.id("bos"))
		}
		items = append(items, object{"Sequence": object{"id": sequence, "type_id": 0}})
		if key(g, "add_eos_token", false) && g.id("eos") >= 0 {
			add(g.id("eos"))
		}
		return items
	}
	return object{"type": "TemplateProcessing", "single": around("A"), "pair": append(around("A"), around("B")...), "special_tokens": tokens}
}

// merges returns those that the file lists and that join two tokens into a third. The first may start with a space.
func (g GGUF) merges(ids map[string]int) (pairs [][2]string, _ error) {
	pairs = [][2]string{}
	for _, line := range key[[]string](g, "merges", nil) {
		i := strings.IndexByte(line[min(1, len(line)):], ' ') + 1
		if i == 0 {
			return nil, fmt.Errorf("the merge %.40q is not two tokens", line)
		}
		if left, right := line[:i], line[i+1:]; has(ids, left, right, left+right) {
			pairs = append(pairs, [2]string{left, right})
		}
	}
	return pairs, nil
}

func (g GGUF) byteLevel(spec, model object, ids map[string]int) (err error) {
	name := key(g, "pre", "default")
	rules, patterns := splitterRules(name)
	if patterns == nil {
		return fmt.Errorf("the pre-tokenizer %.40q is not supported", name)
	}
	byteLevel := object{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false}
	var steps []object
	for _, pattern := range patterns {
		behavior := "Isolated"
		if rest, ok := strings.CutPrefix(pattern, "Contiguous "); ok {
			behavior, pattern = "Contiguous", rest
		}
		steps = append(steps, object{"type": "Split", "pattern": object{"Regex": pattern}, "behavior": behavior, "invert": false})
	}
	spec["pre_tokenizer"], spec["decoder"] = object{"type": "Sequence", "pretokenizers": append(steps, byteLevel)}, byteLevel
	model["ignore_merges"] = rules.ignoresMerges
	model["merges"], err = g.merges(ids)
	return err
}

func (g GGUF) sentencePiece(spec, model object, ids map[string]int) (err error) {
	replace := func(old, with string) object {
		return object{"type": "Replace", "pattern": object{"String": old}, "content": with}
	}
	normalizers, decoders := []object{replace(" ", "▁")}, []object{replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}}
	if key(g, "add_space_prefix", g.model == "llama") {
		normalizers = slices.Insert(normalizers, 0, object{"type": "Prepend", "prepend": "▁"})
		decoders = append(decoders, object{"type": "Strip", "content": " ", "start": 1, "stop": 0})
	}
	spec["normalizer"], spec["decoder"] = object{"type": "Sequence", "normalizers": normalizers}, object{"type": "Sequence", "decoders": decoders}
	model["byte_fallback"], model["fuse_unk"] = true, true
	if id := g.id("unknown"); id >= 0 {
		model["unk_token"] = g.tokens[id]
	}
	if g.model == "gemma4" {
		model["merges"], err = g.merges(ids)
	} else {
		model["merges"], err = g.mergesByScore(ids)
	}
	return err
}

// mergesByScore returns every way to make a token of two others. SentencePiece first
// joins the two that make the token with the highest score.
func (g GGUF) mergesByScore(ids map[string]int) ([][2]string, error) {
	const maxTokenBytes = 1 << 10 // since the work is quadratic in it
	scores := key[[]float32](g, "scores", nil)
	if len(scores) < len(g.tokens) {
		return nil, fmt.Errorf("it has %d scores for %d tokens", len(scores), len(g.tokens))
	}
	var order []int
	for id, token := range g.tokens {
		if g.kind(id) == Normal && ids[token] == id && len(token) <= maxTokenBytes {
			order = append(order, id)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	pairs := [][2]string{}
	for _, id := range order {
		token := g.tokens[id]
		for _, i := range slices.Backward(runeStarts(token)) { // of equal scores the leftmost wins, which grows the left part
			if has(ids, token[:i], token[i:]) {
				pairs = append(pairs, [2]string{token[:i], token[i:]})
			}
		}
	}
	return pairs, nil
}

func has(ids map[string]int, tokens ...string) bool {
	return !slices.ContainsFunc(tokens, func(token string) bool {
		_, ok := ids[token]
		return !ok
	})
}

func runeStarts(text string) (starts []int) {
	for i := range text {
		starts = append(starts, i)
	}
	return starts
}
