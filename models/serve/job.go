package serve

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/heddle-ml/heddle/models"
)

// A job is a request that has been checked. It has one of the engine's requests for each choice.
type job struct {
	model    *Model
	kind     requestKind
	requests []models.Request
	choices  []choice
	samples  int // the choices for each prompt

	stream        bool
	streamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	}
	promptTokens, cachedTokens, completionTokens int
}

func (j *job) run(ctx context.Context, engine generator, out *responder) error {
	promptName, prefix, whole, chunk := j.kind.names()
	head := object{"id": prefix + rand.Text(), "object": whole, "created": time.Now().Unix(), "model": j.model.Name}
	if j.stream {
		head["object"] = chunk
	}
	response := func(choices []object, usage object) object {
		body := maps.Clone(head)
		body["choices"], body["usage"] = choices, usage
		return body
	}

	cached, ended := make([]int, len(j.choices)), make([]bool, len(j.choices))
	for token, err := range engine.Generate(ctx, j.requests...) {
		if errors.Is(err, models.ErrUnknownToken) {
			return badParameter("invalid_value", promptName, "cannot be used: %v", err)
		} else if err != nil {
			return err
		}
		i := token.Request
		if ended[i] {
			continue
		}
		j.completionTokens++
		cached[i] = max(cached[i], token.SharedTokens)
		ended[i] = j.choices[i].add(token)
		if j.stream {
			if part := j.take(i); part != nil {
				err = out.event(response([]object{part}, nil))
			}
		}
		if err != nil {
			return err
		} else if !slices.Contains(ended, false) {
			break
		}
	}
	for i := 0; i < len(cached); i += j.samples { // a prompt's other samples share with its first
		j.cachedTokens += cached[i]
	}

	if !j.stream {
		choices := make([]object, len(j.choices))
		for i := range choices {
			choices[i] = j.take(i)
		}
		return out.send(http.StatusOK, response(choices, j.usage()))
	}
	if j.streamOptions.IncludeUsage {
		if err := out.event(response([]object{}, j.usage())); err != nil {
			return err
		}
	}
	return out.data([]byte("[DONE]"))
}

func (j *job) take(i int) object {
	part := j.choices[i].take(j.stream)
	if part != nil {
		part["index"] = i
	}
	return part
}

func (j *job) usage() object {
	return object{
		"prompt_tokens": j.promptTokens, "completion_tokens": j.completionTokens, "total_tokens": j.promptTokens + j.completionTokens,
		"prompt_tokens_details": object{"cached_tokens": j.cachedTokens},
	}
}
