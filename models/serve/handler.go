// Package serve answers OpenAI's API with a model and its adapters: /v1/models,
// /v1/chat/completions and /v1/completions. docs/serving.md has the parameters, the
// limits and the rules of access.
//
// It keeps and prints nothing of a request.
package serve

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// A Model is what a request can ask for by name: the engine's model, with or without an adapter.
type Model struct {
	Name string
	// Tokenizer is the adapter's if there is one, and otherwise the model's.
	Tokenizer *tokenizer.Tokenizer
	// Defaults hold the adapter, and the settings that a request leaves out. Start from
	// [models.Model.DefaultGenerateOptions]. MaxTokens and Seed are not used.
	Defaults models.GenerateOptions
}

// Options say who may call a [Handler], and how much they may ask. The zero value holds the defaults.
type Options struct {
	// APIKey, if set, must be every request's bearer token. Without one, only
	// connections to a loopback address are answered.
	APIKey string

	// MaxBodyBytes is the size of the largest request. The default is 8 MiB.
	MaxBodyBytes int
	// MaxTokens is the most new tokens of one choice, and of a chat's unless it asks for fewer. The default is 8,192.
	MaxTokens int
	// MaxQueue is the most choices that may be running or waiting. The default is 1,024.
	MaxQueue int
	// ClientTimeout is how long a client may take to send its body, or to accept
	// one piece of the response. The default is a minute.
	ClientTimeout time.Duration

	// Notice, if set, is told of each failure that is not the client's fault.
	Notice func(message string)
}

// DefaultOptions returns the defaults of the heddle command.
func DefaultOptions() Options {
	return Options{MaxBodyBytes: 8 << 20, MaxTokens: 8192, MaxQueue: 1024, ClientTimeout: time.Minute}
}

// A Handler is an [http.Handler] for the paths under /v1.
type Handler struct {
	options Options   // without the key
	key     *[32]byte // its hash, or nil
	engine  generator
	models  []Model
	queue   *semaphore.Weighted // counts choices
	created int64
}

// A generator is a [models.Engine], or in tests a script.
type generator interface {
	Generate(context.Context, ...models.Request) iter.Seq2[models.Token, error]
	Context() int
}

// New returns a handler that serves some models from an engine, which stays the caller's to close. It
// generates a token with each, so that the weights are loaded and a model that cannot run fails here.
func New(ctx context.Context, engine *models.Engine, served []Model, o Options) (*Handler, error) {
	if min(o.MaxBodyBytes, o.MaxTokens, o.MaxQueue) < 0 || o.ClientTimeout < 0 {
		return nil, errors.New("serve: a limit is negative")
	} else if len(served) == 0 {
		return nil, errors.New("serve: there is no model")
	}
	d := DefaultOptions()
	h := &Handler{engine: engine, models: slices.Clone(served), created: time.Now().Unix(), options: Options{
		MaxBodyBytes: cmp.Or(o.MaxBodyBytes, d.MaxBodyBytes), MaxTokens: cmp.Or(o.MaxTokens, d.MaxTokens),
		MaxQueue: cmp.Or(o.MaxQueue, d.MaxQueue), ClientTimeout: cmp.Or(o.ClientTimeout, d.ClientTimeout), Notice: o.Notice,
	}}
	h.queue = semaphore.NewWeighted(int64(h.options.MaxQueue))
	if o.APIKey != "" {
		h.key = new(sha256.Sum256([]byte(o.APIKey)))
	}

	trials := make([]models.Request, len(served))
	for i, m := range served {
		if m.Name == "" || m.Tokenizer == nil {
			return nil, fmt.Errorf("serve: model %d lacks a name or a tokenizer", i+1)
		} else if h.find(m.Name) != &h.models[i] {
			return nil, fmt.Errorf("two models are named %q", m.Name)
		}
		trials[i] = models.Request{Prompt: []int32{0}, GenerateOptions: m.Defaults}
		trials[i].MaxTokens, trials[i].MinTokens = 1, 0
	}
	for _, err := range engine.Generate(ctx, trials...) {
		if err != nil {
			return nil, err
		}
	}
	return h, nil
}

// find returns the model of that name, or nil.
func (h *Handler) find(name string) *Model {
	if i := slices.IndexFunc(h.models, func(m Model) bool { return m.Name == name }); i >= 0 {
		return &h.models[i]
	}
	return nil
}

// ServeHTTP implements [http.Handler].
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	out := newResponder(w, h.options.ClientTimeout)
	out.expectBody()
	defer out.allowWrite() // for what net/http sends afterwards
	err := h.authorize(r)
	if err == nil {
		err = h.route(out, r)
	}
	if err == nil || out.lost || r.Context().Err() != nil {
		return
	}
	refusal, ok := errors.AsType[*apiError](err)
	if !ok {
		refusal = generationError(err)
		if h.options.Notice != nil {
			h.options.Notice(fmt.Sprintf("a request failed: %v", err))
		}
	}
	out.fail(refusal)
}

func (h *Handler) route(out *responder, r *http.Request) error {
	method, path := http.MethodPost, r.URL.Path
	var answer func() error
	switch name, isModel := strings.CutPrefix(path, "/v1/models/"); {
	case path == "/v1/chat/completions":
		answer = func() error { return h.complete(out, r, new(chatRequest)) }
	case path == "/v1/completions":
		answer = func() error { return h.complete(out, r, new(textRequest)) }
	case path == "/v1/models":
		method, answer = http.MethodGet, func() error { return h.listModels(out) }
	case isModel && h.find(name) != nil:
		method, answer = http.MethodGet, func() error { return out.send(http.StatusOK, h.describe(name)) }
	case isModel:
		return h.unknownModel(name)
	default:
		return refuse(http.StatusNotFound, "unknown_url", "there is no such path; this server has /v1/models, /v1/chat/completions and /v1/completions")
	}
	if r.Method != method {
		out.Header().Set("Allow", method)
		return refuse(http.StatusMethodNotAllowed, "method_not_allowed", "this path takes %s", method)
	}
	return answer()
}

type object = map[string]any

func (h *Handler) describe(name string) object {
	return object{"id": name, "object": "model", "created": h.created, "owned_by": "heddle"}
}

func (h *Handler) listModels(out *responder) error {
	list := make([]object, len(h.models))
	for i, m := range h.models {
		list[i] = h.describe(m.Name)
	}
	return out.send(http.StatusOK, object{"object": "list", "data": list})
}

func (h *Handler) unknownModel(name string) error {
	err := refuse(http.StatusNotFound, "model_not_found", "the model %.100q is not served; /v1/models lists those that are, such as %q", name, h.models[len(h.models)-1].Name)
	err.Param = "model"
	return err
}

// complete answers a request for a chat's or a text's completion.
func (h *Handler) complete(out *responder, r *http.Request, kind requestKind) error {
	// A request takes its first place before its body is read, so the queue bounds the bodies in memory too.
	if !h.queue.TryAcquire(1) {
		return h.queueFull()
	}
	defer h.queue.Release(1)
	body, err := h.readBody(out, r)
	if err != nil {
		return err
	}
	j, err := h.parse(body, kind)
	if err != nil {
		return err
	}
	more := int64(len(j.requests) - 1)
	if !h.queue.TryAcquire(more) {
		return h.queueFull()
	}
	defer h.queue.Release(more)
	return j.run(r.Context(), h.engine, out)
}

func (h *Handler) queueFull() error {
	return refuse(http.StatusTooManyRequests, "rate_limit_exceeded", "the server's queue of %d choices is full; try again shortly", h.options.MaxQueue)
}

func (h *Handler) readBody(out *responder, r *http.Request) ([]byte, error) {
	limit := int64(h.options.MaxBodyBytes)
	tooLarge := refuse(http.StatusRequestEntityTooLarge, "request_too_large", "the request passes the server's limit of %d bytes", limit)
	if r.ContentLength > limit {
		return nil, tooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(out.ResponseWriter, r.Body, limit))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLarge
	} else if err != nil {
		return nil, refuse(http.StatusBadRequest, "incomplete_body", "the request's body did not arrive whole")
	}
	out.gotBody()
	return body, nil
}
