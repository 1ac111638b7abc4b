package serve

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// These limits are OpenAI's, but for the stop strings, of which it takes 4.
const (
	maxChoices     = 128
	maxTopLogProbs = 20
	maxStops       = 16
	maxStopBytes   = 1024
)

// A requestKind is what differs between a request for a chat's completion and one for a text's.
type requestKind interface {
	// parameters returns where each of its own parameters is decoded to.
	parameters() object
	// prepare checks those, applies them to o, and returns the ids of each prompt.
	prepare(m *Model, o *models.GenerateOptions) ([][]int32, error)
	// newChoice starts an answer to the prompt with that index.
	newChoice(m *Model, prompt int, ids []int32) choice
	// names returns the prompts' parameter, the start of the response's id, and the "object" of a response and of a chunk.
	names() (prompt, id, whole, chunk string)
}

// ignored lists the parameters that change no answer.
var ignored = []string{
	"user", "metadata", "store", "service_tier", "safety_identifier", "prediction",
	"prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
}

// neutral gives the value with which each of these unsupported parameters does nothing.
var neutral = object{
	"frequency_penalty": 0.0, "presence_penalty": 0.0, "logit_bias": object{}, "best_of": 1.0, "suffix": "",
	"response_format": object{"type": "text"}, "modalities": []any{"text"}, "verbosity": "medium",
}

// decode stores each parameter in its place. Null counts as absent.
func decode(given map[string]json.RawMessage, places object) error {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		text, place := given[name], places[name]
		if bytes.Equal(text, []byte("null")) || slices.Contains(ignored, name) {
			continue
		}
		if place != nil {
			if json.Unmarshal(text, place) != nil {
				return badParameter("invalid_type", name, "does not have the type or the form that OpenAI's API gives it")
			}
			continue
		}
		var v any
		if json.Unmarshal(text, &v) != nil || !reflect.DeepEqual(v, neutral[name]) {
			return unsupported(name)
		}
	}
	return nil
}

// parse checks a request, and returns the work that it asks for.
func (h *Handler) parse(body []byte, kind requestKind) (*job, error) {
	var given map[string]json.RawMessage
	if err := json.Unmarshal(body, &given); err != nil || given == nil {
		return nil, refuse(http.StatusBadRequest, "invalid_json", "the request's body is not a JSON object")
	}
	m, err := h.chooseModel(given["model"])
	if err != nil {
		return nil, err
	}
	j, o, n, seed := &job{model: m, kind: kind}, m.Defaults, 1, rand.Int64()
	var stop pyjson.OneOrMany[string]
	var maxTokens, maxCompletionTokens *int
	places := object{
		"model": new(string), "n": &n, "seed": &seed, "stop": &stop, "stream": &j.stream, "stream_options": &j.streamOptions,
		"max_tokens": &maxTokens, "max_completion_tokens": &maxCompletionTokens, "temperature": &o.Temperature, "top_p": &o.TopP,
		"top_k": &o.TopK, "min_p": &o.MinP, "repetition_penalty": &o.RepetitionPenalty, "min_tokens": &o.MinTokens, // as in vLLM
	}
	maps.Copy(places, kind.parameters())
	if err := decode(given, places); err != nil {
		return nil, err
	}
	limit, choices := h.options.MaxTokens, min(maxChoices, h.options.MaxQueue)
	inRange := func(tokens *int) bool { return tokens == nil || *tokens >= 1 && *tokens <= limit }
	err = cmp.Or(
		mustBe(n >= 1 && n <= choices, "n", "from 1 to %d", choices),
		mustBe(inRange(maxTokens), "max_tokens", "from 1 to this server's limit of %d", limit),
		mustBe(inRange(maxCompletionTokens), "max_completion_tokens", "from 1 to this server's limit of %d", limit),
		mustBe(o.MinTokens >= 0, "min_tokens", "0 or more"),
		mustBe(o.Temperature >= 0 && o.Temperature <= math.MaxFloat32, "temperature", "0 or more"),
		mustBe(o.TopP >= 0 && o.TopP <= 1, "top_p", "from 0 to 1"),
		mustBe(o.TopK >= -1, "top_k", "0 or more"),
		mustBe(o.MinP >= 0 && o.MinP <= 1, "min_p", "from 0 to 1"),
		mustBe(o.RepetitionPenalty >= 0.01 && o.RepetitionPenalty <= 100, "repetition_penalty", "from 0.01 to 100"),
		mustBe(len(stop) <= maxStops && !slices.ContainsFunc(stop, func(s string) bool { return s == "" || len(s) > maxStopBytes }),
			"stop", "at most %d texts of 1 to %d bytes", maxStops, maxStopBytes),
	)
	if err != nil {
		return nil, err
	}
	if stop != nil {
		o.StopStrings = stop
	}
	o.TopK = max(o.TopK, 0) // vLLM's clients send -1 for no limit
	if o.TopP == 0 {
		o.TopP, o.TopK = 1, 1
	}
	o.MaxTokens = limit
	prompts, err := kind.prepare(m, &o)
	if err != nil {
		return nil, err
	}
	o.MaxTokens = pyjson.ValueOr(cmp.Or(maxCompletionTokens, maxTokens), o.MaxTokens)

	name, _, _, _ := kind.names()
	if err := mustBe(len(prompts)*n <= choices, name, "so few that with n there are at most %d choices", choices); err != nil {
		return nil, err
	}
	for i, prompt := range prompts {
		if len(prompt) == 0 {
			return nil, invalid(name, "at least one token")
		} else if most := h.engine.Context(); len(prompt) >= most {
			return nil, badParameter("context_length_exceeded", name,
				"has %d tokens, which leaves no room for an answer in this server's maximum context length of %d tokens", len(prompt), most)
		}
		j.promptTokens += len(prompt)
		for sample := range n {
			o.Seed = uint64(seed) + uint64(sample)
			j.requests = append(j.requests, models.Request{Prompt: prompt, GenerateOptions: o})
			j.choices = append(j.choices, kind.newChoice(m, i, prompt))
		}
	}
	j.samples = n
	return j, nil
}

// chooseModel returns the model that a request names. It may name none if there is only one.
func (h *Handler) chooseModel(given json.RawMessage) (*Model, error) {
	var name string
	if given != nil && json.Unmarshal(given, &name) != nil || name == "" && len(h.models) > 1 {
		return nil, invalid("model", "one of the names that /v1/models lists")
	}
	if m := h.find(cmp.Or(name, h.models[0].Name)); m != nil {
		return m, nil
	}
	return nil, h.unknownModel(name)
}
