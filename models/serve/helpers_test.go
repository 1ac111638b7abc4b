package serve

import (
	"context"
	"encoding/json"
	"io"
	"iter"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/fixture"
)

const chats, texts = "/v1/chat/completions", "/v1/completions"

// A testServer serves a small model as "base", and with an adapter as "tuned".
type testServer struct {
	*Handler
	t      testing.TB
	url    string
	dev    *jit.Device
	model  *models.Model
	engine *models.Engine
	stop   func() error
}

func start(t testing.TB, o Options, eo models.EngineOptions) *testServer {
	s := &testServer{t: t, dev: fixture.OpenCPU(t)}
	tok, err := models.LoadTokenizer(t.Context(), "tiny", fixture.Options())
	require.NoError(t, err)
	s.model = fixture.Load(t, fixture.ModelFolder(t, fixture.Object{"max_position_embeddings": 4096, "vocab_size": tok.Len()}))
	adapter := fixture.LoadAdapter(t, s.model, fixture.AdapterFolder(t, s.model, `{"r": 2, "lora_alpha": 32, "target_modules": ["v_proj", "down_proj"]}`))
	tok, err = s.model.Tokenizer().WithTemplate("chatml")
	require.NoError(t, err)
	base, tuned := s.model.DefaultGenerateOptions(), s.model.DefaultGenerateOptions()
	tuned.Adapter = adapter

	s.engine, err = s.model.NewEngine(context.WithoutCancel(t.Context()), s.dev, eo)
	require.NoError(t, err)
	s.Handler, err = New(t.Context(), s.engine, []Model{{"base", tok, base}, {"tuned", tok, tuned}}, o)
	require.NoError(t, err)
	listener, err := Listen("127.0.0.1:0", o)
	require.NoError(t, err)
	s.url = "http://" + listener.Addr().String()
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error, 1)
	go func() { served <- s.Serve(ctx, listener) }()
	s.stop = sync.OnceValue(func() error {
		cancel()
		return <-served
	})
	t.Cleanup(func() {
		assert.NoError(t, s.stop())
		assert.NoError(t, s.engine.Close())
	})
	return s
}

// A script stands in for the engine. It answers every request with its text, a byte at a time, and then fails with any err.
type script struct {
	text string
	err  error
}

func (script) Context() int { return 4096 }

func (s script) Generate(_ context.Context, requests ...models.Request) iter.Seq2[models.Token, error] {
	return func(yield func(models.Token, error) bool) {
		for at := range len(s.text) {
			for i := range requests {
				t := models.Token{Request: i, Text: s.text[at : at+1]}
				if at == len(s.text)-1 && s.err == nil {
					t.FinishReason = models.FinishStop
				}
				if !yield(t, nil) {
					return
				}
			}
		}
		if s.err != nil {
			yield(models.Token{}, s.err)
		}
	}
}

// A response has the fields of every kind of response and chunk.
type response struct {
	status     int
	ID, Object string
	Choices    []responseChoice
	Usage      *struct {
		Prompt     int `json:"prompt_tokens"`
		Completion int `json:"completion_tokens"`
		Total      int `json:"total_tokens"`
	}
	Error *struct{ Message, Type, Param, Code string }
}

type responseChoice struct {
	Index          int
	Text           string
	Message, Delta responseMessage
	FinishReason   string `json:"finish_reason"`
	LogProbs       responseLogProbs
}

type responseMessage struct {
	Role, Content string
	Reasoning     string `json:"reasoning_content"`
	Calls         []struct {
		ID       string
		Index    int
		Function struct{ Name, Arguments string }
	} `json:"tool_calls"`
}

type responseLogProbs struct {
	Content []struct {
		candidate
		Top []candidate `json:"top_logprobs"`
	}
	textLogProbs
}

// readResponse reads a body, and joins a stream's chunks as a client does.
func readResponse(status int, body io.Reader) (r response, err error) {
	text, err := io.ReadAll(body)
	r.status = status
	if err != nil {
		return r, err
	} else if !strings.HasPrefix(string(text), "data: ") {
		return r, json.Unmarshal(text, &r)
	}
	for event := range strings.SplitSeq(strings.TrimSuffix(string(text), "\n\n"), "\n\n") {
		var chunk response
		if event == "data: [DONE]" {
			return r, nil
		} else if err := json.Unmarshal([]byte(strings.TrimPrefix(event, "data: ")), &chunk); err != nil {
			return r, err
		}
		r.ID, r.Object, r.Usage, r.Error = chunk.ID, chunk.Object, chunk.Usage, chunk.Error
		for _, part := range chunk.Choices {
			for len(r.Choices) <= part.Index {
				r.Choices = append(r.Choices, responseChoice{Index: len(r.Choices)})
			}
			r.Choices[part.Index].add(part)
		}
	}
	if r.Error == nil {
		return r, io.ErrUnexpectedEOF
	}
	return r, nil
}

func (c *responseChoice) add(part responseChoice) {
	m, d, l, more := &c.Message, part.Delta, &c.LogProbs, part.LogProbs
	c.Text, c.FinishReason = c.Text+part.Text, c.FinishReason+part.FinishReason
	m.Role, m.Content, m.Reasoning, m.Calls = m.Role+d.Role, m.Content+d.Content, m.Reasoning+d.Reasoning, append(m.Calls, d.Calls...)
	l.Content, l.Tokens, l.LogProbs = append(l.Content, more.Content...), append(l.Tokens, more.Tokens...), append(l.LogProbs, more.LogProbs...)
	l.Top, l.Offsets = append(l.Top, more.Top...), append(l.Offsets, more.Offsets...)
}

func newRequest(path, body string) *http.Request {
	return httptest.NewRequest(http.MethodPost, "http://localhost"+path, strings.NewReader(body))
}

// do answers a request without the network.
func (s *testServer) do(r *http.Request) response {
	recorder := httptest.NewRecorder()
	s.ServeHTTP(recorder, r)
	got, err := readResponse(recorder.Code, recorder.Body)
	require.NoError(s.t, err)
	return got
}

// ask posts a question, or for texts a prompt, to "base". more has further parameters, which take precedence.
func (s *testServer) ask(path, more string) response {
	return s.do(newRequest(path, requestBody(path, more)))
}

func requestBody(path, more string) string {
	body := `{"model": "base", "messages": [{"role": "user", "content": "Hello"}]`
	if path == texts {
		body = `{"model": "base", "prompt": "Hello"`
	}
	return body + strings.TrimSuffix(", "+more, ", ") + "}"
}
