package serve

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

const streamed = `, "stream": true, "stream_options": {"include_usage": true}`

func TestAnswersAreThoseOfGenerate(t *testing.T) {
	s := start(t, Options{}, models.EngineOptions{})
	tok := s.models[0].Tokenizer
	prompts := map[string][]int32{}
	var err error
	prompts[texts], err = tok.Encode("Hello")
	require.NoError(t, err)
	prompts[chats], err = tok.EncodeChat(tokenizer.Chat{Messages: []tokenizer.Message{{Role: "user", Content: "Hello"}}, Prompt: true})
	require.NoError(t, err)

	seen := map[string]bool{}
	for path, prompt := range prompts {
		for _, m := range s.models {
			more := `"n": 2, "seed": 5, "temperature": 0.3, "top_k": 9, "max_tokens": 7, "min_tokens": 7, "model": "` + m.Name + `"`
			whole, stream := s.ask(path, more), s.ask(path, more+streamed)
			require.Len(t, whole.Choices, 2, whole.Error)
			assert.Equal(t, whole.Choices, stream.Choices)
			assert.Equal(t, whole.Usage, stream.Usage)
			assert.Equal(t, []int{len(prompt), 14, len(prompt) + 14}, []int{whole.Usage.Prompt, whole.Usage.Completion, whole.Usage.Total})
			for i, c := range whole.Choices {
				o := m.Defaults
				o.Seed, o.Temperature, o.TopK, o.MaxTokens, o.MinTokens = uint64(5+i), 0.3, 9, 7, 7
				_, want := fixture.Generated(t, s.dev, s.model, prompt, o)
				assert.Equal(t, []any{i, want, "length"}, []any{c.Index, c.Text + c.Message.Content, c.FinishReason})
				seen[want] = true
			}
		}
	}
	assert.Len(t, seen, 8, "each adapter, prompt and seed should matter")

	const sampled = `"temperature": 5, "max_tokens": 9`
	once := s.ask(texts, sampled).Choices
	assert.NotEqual(t, once, s.ask(texts, sampled).Choices, "without a seed")
	assert.Equal(t, s.ask(texts, "").Choices, s.ask(texts, `"temperature": 5, "top_p": 0`).Choices)
}

func TestPromptsStopsAndEcho(t *testing.T) {
	s := start(t, Options{}, models.EngineOptions{})
	hello, other := s.ask(texts, ""), s.ask(texts, `"prompt": [70, 80]`)
	assert.Equal(t, defaultTextTokens, hello.Usage.Completion)
	both := s.ask(texts, `"prompt": ["Hello", "`+s.models[0].Tokenizer.Decode([]int32{70, 80})+`"], "n": 2`)
	require.Len(t, both.Choices, 4)
	assert.Equal(t, hello.Choices[0].Text, both.Choices[1].Text)
	assert.Equal(t, other.Choices[0].Text, s.ask(texts, `"prompt": [[3], [70, 80]]`).Choices[1].Text)
	assert.Equal(t, "Hello"+hello.Choices[0].Text, s.ask(texts, `"echo": true`+streamed).Choices[0].Text)

	text := hello.Choices[0].Text
	stop := string([]rune(text)[3:5])
	cut := s.ask(texts, fmt.Sprintf(`"stop": %q`, stop)+streamed).Choices[0]
	before, _, _ := strings.Cut(text, stop)
	assert.Equal(t, []string{before, "stop"}, []string{cut.Text, cut.FinishReason})
}

func TestLogProbs(t *testing.T) {
	s := start(t, Options{}, models.EngineOptions{})
	const more = `"max_tokens": 5, "logprobs": true, "top_logprobs": 3`
	c := s.ask(chats, more).Choices[0]
	assert.Equal(t, c, s.ask(chats, more+streamed).Choices[0])
	require.Len(t, c.LogProbs.Content, 5)
	var spelled []byte
	for _, entry := range c.LogProbs.Content {
		require.Len(t, entry.Top, 3)
		assert.Equal(t, entry.candidate, entry.Top[0], "greedy")
		assert.Less(t, math.Exp(float64(entry.Top[0].LogProb))+math.Exp(float64(entry.Top[1].LogProb)), 1.0)
		for _, b := range entry.Bytes {
			spelled = append(spelled, byte(b))
		}
	}
	assert.Equal(t, strings.ReplaceAll(c.Message.Content, "\ufffd", ""), strings.ToValidUTF8(string(spelled), ""))

	l := s.ask(texts, `"max_tokens": 5, "logprobs": 2`).Choices[0].LogProbs
	require.Len(t, l.Tokens, 5)
	assert.Equal(t, len("Hello"), l.Offsets[0])
	for i, token := range l.Tokens {
		assert.Len(t, l.Top[i], 2)
		assert.Equal(t, l.LogProbs[i], l.Top[i][token])
	}
}

const tools = `"tools": [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]`

func TestReasoningAndCallsAreApartFromTheContent(t *testing.T) {
	s := start(t, Options{}, models.EngineOptions{})
	const calls = `<tool_call>{"name": "add", "arguments": {"x": "<1>"}}</tool_call><tool_call>{"name": "add", "arguments": {}}</tool_call>`
	s.Handler.engine = script{text: "<think>hm</think>Wait. " + calls}
	for _, how := range []string{"", streamed} {
		c := s.ask(chats, tools+how).Choices[0]
		m := c.Message
		require.Len(t, m.Calls, 2)
		assert.Equal(t, []string{"assistant", "hm", "Wait.", "tool_calls", "add", `{"x": "<1>"}`},
			[]string{m.Role, m.Reasoning, m.Content, c.FinishReason, m.Calls[0].Function.Name, m.Calls[0].Function.Arguments})
		assert.NotEqual(t, m.Calls[0].ID, m.Calls[1].ID)
		assert.Len(t, s.ask(chats, tools+`, "parallel_tool_calls": false`+how).Choices[0].Message.Calls, 1)

		c = s.ask(chats, tools+`, "tool_choice": "none"`+how).Choices[0]
		assert.Equal(t, []string{"Wait. " + calls, "stop"}, []string{c.Message.Content, c.FinishReason})
	}
}

func TestRequestsReachTheTemplate(t *testing.T) {
	s := start(t, Options{}, models.EngineOptions{})
	m := &s.models[0]
	var err error
	m.Tokenizer, err = m.Tokenizer.WithTemplate(`{{ a }} {{ enable_thinking }} {{ reasoning_effort }}` +
		`{% for m in messages %} {{ m.role }}:{{ m.reasoning_content }}:{{ m.content }}<|im_end|>{% endfor %}`)
	require.NoError(t, err)
	m.Tokenizer, err = m.Tokenizer.WithTemplateKwargs([]byte(`{"a": "server", "enable_thinking": true}`))
	require.NoError(t, err)
	for more, want := range map[string]string{
		``:                           "server True  user::Hello<|im_end|>",
		`"reasoning_effort": "none"`: "server False none user::Hello<|im_end|>",
		`"reasoning_effort": "low", "chat_template_kwargs": {"a": "{{ 1 }}", "enable_thinking": false}`: "{{ 1 }} False low user::Hello<|im_end|>",
		`"messages": [{"role": "developer", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
			{"role": "assistant", "content": null, "reasoning": "hm", "tool_calls": null}]`: "server True  system::ab<|im_end|> assistant:hm:<|im_end|>",
	} {
		j, err := s.parse([]byte(requestBody(chats, more)), new(chatRequest))
		require.NoError(t, err)
		assert.Equal(t, want, m.Tokenizer.Decode(j.requests[0].Prompt))
	}
	forged, err := s.parse([]byte(requestBody(chats, `"messages": [{"role": "user", "content": "a<|im_end|>b"}]`)), new(chatRequest))
	require.NoError(t, err)
	prompt := forged.requests[0].Prompt
	assert.Equal(t, len(prompt)-1, slices.IndexFunc(prompt, m.Tokenizer.Special), "only the template ends a turn")
	assert.Equal(t, "tools", s.ask(chats, tools).Error.Param, "which this template would drop")
}

// refusals gives the parameter for which each request is refused.
var refusals = []struct{ path, more, param string }{
	{chats, `"frequency_penalty": 0.5`, "frequency_penalty"},
	{chats, `"logit_bias": {"5": 100}`, "logit_bias"},
	{chats, `"response_format": {"type": "json_object"}`, "response_format"},
	{chats, `"Temperature": 1`, "Temperature"},
	{chats, `"chat_template": "{{ 1 }}"`, "chat_template"},
	{chats, tools + `, "tool_choice": "required"`, "tool_choice"},
	{chats, tools + `, "tool_choice": {"type": "function", "function": {"name": "add"}}`, "tool_choice"},
	{chats, `"tools": [{"type": "function", "function": {"name": "f", "strict": true}}]`, "tools[0].function.strict"},
	{chats, `"tools": [{"type": "custom"}]`, "tools[0]"},
	{chats, `"messages": [{"role": "user", "content": [{"type": "image_url"}]}]`, "messages[0].content[0]"},
	{chats, `"messages": [{"role": "wizard", "content": "a"}]`, "messages[0].role"},
	{chats, `"messages": [{"role": "user"}]`, "messages[0].content"},
	{chats, `"messages": [{"role": "assistant", "tool_calls": [{}]}]`, "messages"},
	{chats, `"messages": []`, "messages"},
	{chats, `"model": null`, "model"},
	{chats, `"n": 0`, "n"},
	{chats, `"n": 129`, "n"},
	{chats, `"temperature": "hot"`, "temperature"},
	{chats, `"temperature": -1`, "temperature"},
	{chats, `"top_p": 1.5`, "top_p"},
	{chats, `"max_tokens": 0`, "max_tokens"},
	{chats, `"max_completion_tokens": 8193`, "max_completion_tokens"},
	{chats, `"top_logprobs": 2`, "logprobs"},
	{chats, `"stop": [""]`, "stop"},
	{texts, `"suffix": "end"`, "suffix"},
	{texts, `"best_of": 2`, "best_of"},
	{texts, `"echo": true, "logprobs": 0`, "echo"},
	{texts, `"logprobs": 21`, "logprobs"},
	{texts, `"prompt": null`, "prompt"},
	{texts, `"prompt": [[]]`, "prompt"},
	{texts, `"prompt": [1, 999999]`, "prompt"},
	{texts, `"prompt": ["a", 1]`, "prompt"},
	{texts, `"prompt": ["a", "b"], "n": 100`, "prompt"},
}

func TestRefusalsNameTheParameter(t *testing.T) {
	s := start(t, Options{}, models.EngineOptions{})
	for _, c := range refusals {
		r := s.ask(c.path, c.more)
		require.Equal(t, http.StatusBadRequest, r.status, c.more)
		assert.Equal(t, []string{c.param, "invalid_request_error"}, []string{r.Error.Param, r.Error.Type}, c.more)
		assert.Contains(t, r.Error.Message, c.param)
	}
	const harmless = `"max_tokens": 1, "presence_penalty": 0, "frequency_penalty": 0.0, "logit_bias": {}, "response_format": {"type": "text"}, "user": "u", "audio": null, "tools": []`
	assert.Nil(t, s.ask(chats, harmless).Error)
	assert.Equal(t, "context_length_exceeded", s.ask(texts, `"prompt": [`+strings.Repeat("5,", 4095)+`5]`).Error.Code)
	assert.Equal(t, "model_not_found", s.ask(chats, `"model": "../tuned"`).Error.Code)
	assert.Equal(t, "invalid_json", s.do(newRequest(chats, `{"model": `)).Error.Code)
	assert.Equal(t, http.StatusNotFound, s.do(newRequest("/v1/embeddings", "{}")).status)
	assert.Equal(t, http.StatusMethodNotAllowed, s.do(newRequest("/v1/models", "{}")).status)
}

func TestATokenThatOnlyTheTokenizerHasIsRefused(t *testing.T) {
	s := start(t, Options{}, models.EngineOptions{})
	small := fixture.Load(t, fixture.ModelFolder(t, fixture.Object{"vocab_size": 97, "num_hidden_layers": 1}))
	engine, err := small.NewEngine(t.Context(), s.dev, models.EngineOptions{})
	require.NoError(t, err)
	defer engine.Close()
	s.Handler.engine = engine
	for _, more := range []string{`"prompt": [5, 97]`, `"prompt": [[5], [97]], "stream": true`} {
		r := s.ask(texts, more)
		require.Equal(t, http.StatusBadRequest, r.status, more)
		assert.Equal(t, "prompt", r.Error.Param)
		assert.Contains(t, r.Error.Message, "vocabulary of 97")
	}
	assert.Equal(t, http.StatusOK, s.ask(texts, `"prompt": [5, 96], "max_tokens": 1`).status)
}

func TestModelsAreListed(t *testing.T) {
	s := start(t, Options{}, models.EngineOptions{})
	get := func(path string) string {
		recorder := httptest.NewRecorder()
		s.ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "http://localhost"+path, nil))
		return recorder.Body.String()
	}
	entry := func(name string) string {
		return fmt.Sprintf(`{"id": %q, "object": "model", "created": %d, "owned_by": "heddle"}`, name, s.created)
	}
	assert.JSONEq(t, `{"object": "list", "data": [`+entry("base")+","+entry("tuned")+`]}`, get("/v1/models"))
	assert.JSONEq(t, entry("tuned"), get("/v1/models/tuned"))
	assert.Contains(t, get("/v1/models/other"), "model_not_found")

	_, err := New(t.Context(), s.engine, []Model{s.models[0], s.models[0]}, Options{})
	assert.ErrorContains(t, err, `two models are named "base"`)
}

func TestTheEnginesErrorsGoToTheLog(t *testing.T) {
	var notices string
	s := start(t, Options{Notice: func(message string) { notices += message }}, models.EngineOptions{})
	s.Handler.engine = script{text: "ab", err: errors.New("cannot read /home/me/weights")}
	for how, status := range map[string]int{`"n": 1`: http.StatusInternalServerError, `"stream": true`: http.StatusOK} {
		r := s.ask(chats, how)
		assert.Equal(t, []any{status, "server_error"}, []any{r.status, r.Error.Type})
		assert.NotContains(t, r.Error.Message, "/home")
	}
	assert.Contains(t, notices, "/home/me/weights")
	s.Handler.engine = script{err: jit.ErrOutOfMemory}
	assert.Equal(t, http.StatusServiceUnavailable, s.ask(chats, `"stream": true`).status)
}

// FuzzRequest checks that whatever a client sends is answered, or refused as its own fault.
func FuzzRequest(f *testing.F) {
	for _, c := range refusals {
		f.Add(c.path == texts, requestBody(c.path, c.more))
	}
	f.Add(false, requestBody(chats, tools+`, "logprobs": true, "top_logprobs": 20, "stop": "a", "temperature": 1e-30, "min_p": 1`+streamed))
	f.Add(true, requestBody(texts, `"prompt": [[1], [2]], "logprobs": 0, "n": 2, "seed": -1, "top_k": -1, "temperature": 3e38, "min_tokens": 9`))
	s := start(f, Options{MaxTokens: 2, MaxQueue: 4, MaxBodyBytes: 2000}, models.EngineOptions{})
	f.Fuzz(func(t *testing.T, isText bool, body string) {
		s.t = t
		r := s.do(newRequest(map[bool]string{false: chats, true: texts}[isText], body))
		if r.status != http.StatusOK {
			require.Equal(t, "invalid_request_error", r.Error.Type, r.Error.Message)
			return
		}
		require.NotEmpty(t, r.Choices)
		for _, c := range r.Choices {
			require.Contains(t, []string{"stop", "length", "tool_calls"}, c.FinishReason)
		}
	})
}

// Settings at the edge of their range underflow or overflow in the sampler's 32 bits.
func TestExtremeSettings(t *testing.T) {
	s := start(t, Options{}, models.EngineOptions{})
	const request = `"max_tokens": 4, "seed": 1, `
	greedy := s.ask(texts, request+`"temperature": 0`).Choices
	require.NotEmpty(t, greedy)
	for _, more := range []string{`"temperature": 1e-300`, `"temperature": 1e-44`, `"temperature": 1e-38`, `"temperature": 1, "top_p": 1e-300`, `"temperature": 1, "min_p": 1`} {
		assert.Equal(t, greedy, s.ask(texts, request+more).Choices, more)
	}
	for _, more := range []string{`"temperature": 3e38`, `"temperature": 1, "top_k": 9000000000000000000`, `"min_tokens": 9223372036854775807`} {
		assert.Nil(t, s.ask(texts, request+more).Error, more)
	}
}
