package openai

import (
	"net/http"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func testGoClient(t *testing.T, url string) {
	ctx, client := t.Context(), openai.NewClient(option.WithBaseURL(url), option.WithAPIKey(key))
	list, err := client.Models.List(ctx)
	require.NoError(t, err)
	require.Len(t, list.Data, 2)
	assert.Equal(t, []string{"tiny", "tuned"}, []string{list.Data[0].ID, list.Data[1].ID})

	chat := func(question string) openai.ChatCompletionNewParams {
		return openai.ChatCompletionNewParams{Model: "tuned", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(question)}}
	}
	streamed := func(p openai.ChatCompletionNewParams) openai.ChatCompletion {
		p.StreamOptions.IncludeUsage = openai.Bool(true)
		var all openai.ChatCompletionAccumulator
		stream := client.Chat.Completions.NewStreaming(ctx, p)
		for stream.Next() {
			require.True(t, all.AddChunk(stream.Current()))
		}
		require.NoError(t, stream.Err())
		return all.ChatCompletion
	}

	p := chat("Hi")
	p.N, p.Logprobs, p.TopLogprobs = openai.Int(2), openai.Bool(true), openai.Int(2)
	whole, err := client.Chat.Completions.New(ctx, p)
	require.NoError(t, err)
	assert.Equal(t, `"A greeting."`, whole.Choices[0].Message.JSON.ExtraFields["reasoning_content"].Raw())
	for _, r := range []openai.ChatCompletion{*whole, streamed(p)} {
		require.Len(t, r.Choices, 2)
		c := r.Choices[1]
		assert.Equal(t, []string{"Hello there.", "stop"}, []string{c.Message.Content, c.FinishReason})
		assert.Len(t, c.Logprobs.Content, int(r.Usage.CompletionTokens/2))
		assert.Len(t, c.Logprobs.Content[0].TopLogprobs, 2)
	}

	p = chat("Add 2")
	p.Tools = []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "add"})}
	whole, err = client.Chat.Completions.New(ctx, p)
	require.NoError(t, err)
	for _, r := range []openai.ChatCompletion{*whole, streamed(p)} {
		m := r.Choices[0].Message
		require.Len(t, m.ToolCalls, 1, m.Content)
		call := m.ToolCalls[0]
		assert.Equal(t, []string{"tool_calls", "add"}, []string{r.Choices[0].FinishReason, call.Function.Name})
		assert.JSONEq(t, `{"x": 2}`, call.Function.Arguments)
		next := p
		next.Messages = []openai.ChatCompletionMessageParamUnion{p.Messages[0], m.ToParam(), openai.ToolMessage("4", call.ID)}
		assert.Equal(t, "It is 4.", streamed(next).Choices[0].Message.Content)
	}

	text, err := client.Completions.New(ctx, openai.CompletionNewParams{
		Model: "tiny", Prompt: openai.CompletionNewParamsPromptUnion{OfString: openai.String("func main() {")}, MaxTokens: openai.Int(3), Logprobs: openai.Int(1),
	})
	require.NoError(t, err)
	assert.Len(t, text.Choices[0].Logprobs.Tokens, 3)
	assert.Equal(t, openai.CompletionChoiceFinishReasonLength, text.Choices[0].FinishReason)

	var refusal *openai.Error
	p.FrequencyPenalty = openai.Float(1)
	_, err = client.Chat.Completions.New(ctx, p)
	require.ErrorAs(t, err, &refusal)
	assert.Equal(t, []any{http.StatusBadRequest, "frequency_penalty"}, []any{refusal.StatusCode, refusal.Param})
	_, err = client.Models.List(ctx, option.WithAPIKey("wrong"))
	require.ErrorAs(t, err, &refusal)
	assert.Equal(t, http.StatusUnauthorized, refusal.StatusCode)
}
