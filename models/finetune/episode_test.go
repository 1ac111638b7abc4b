package finetune

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

func TestReplyWritesToolResultsAsTheTemplateDoes(t *testing.T) {
	tok, err := tokenizer.Load(os.DirFS("../tokenizer/testdata/qwen3"))
	require.NoError(t, err)
	endOfTurn, err := tok.EndOfTurn()
	require.NoError(t, err)
	prompt := dataset.Prompt{
		Messages: []tokenizer.Message{{Role: "user", Content: "2+3?"}},
		Tools:    json.RawMessage(`[{"type": "function", "function": {"name": "add", "parameters": {}}}]`),
	}
	prompt.IDs, err = tok.EncodeChat(tokenizer.Chat{Messages: prompt.Messages, Tools: prompt.Tools, Prompt: true})
	require.NoError(t, err)
	o := DefaultGenerateOptions()
	o.Stop = []int32{endOfTurn}
	e := newEpisode(0, prompt, tok, o)
	require.Error(t, e.Reply(tokenizer.Message{Role: "tool", Content: "5"}), "the model has not had a turn")

	const (
		call   = "<think>\nso\n</think>\n\n<tool_call>\n{\"name\":\"add\",\"arguments\":{}}\n</tool_call>" // spaced otherwise than by the template
		result = "\n<|im_start|>tool\n5<|im_end|>\n<|im_start|>assistant\n"
	)
	for range 2 {
		tokens, err := tok.Tokenize(call + "<|im_end|>")
		require.NoError(t, err)
		turn := models.Completion{Text: call, FinishReason: models.FinishStop}
		for _, token := range tokens {
			turn.Tokens = append(turn.Tokens, models.Token{ID: token.ID})
		}
		e.addTurn(e.Row.IDs, turn)
		require.NotNil(t, e.last.Reply.ToolCalls)
		require.NoError(t, e.Reply(tokenizer.Message{Role: "tool", Content: "5"}))
	}
	require.Equal(t, strings.Repeat(call+"<|im_end|>"+result, 2), tok.Decode(e.Row.IDs[len(prompt.IDs):]))
	var trained []int32
	for i, id := range e.Row.IDs {
		if e.Row.Targets[i] {
			trained = append(trained, id)
		}
	}
	require.Equal(t, strings.Repeat(call+"<|im_end|>", 2), tok.Decode(trained))
}
