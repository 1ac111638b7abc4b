package models

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/vocab"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// modelfile returns the file from which Ollama makes a model, under a header that
// names the weights.
func (e *exporter) modelfile(header string) outputFile {
	var b strings.Builder
	fmt.Fprintln(&b, header)
	if e.tokenizer.Template() != "" {
		if template, err := goTemplate(e.tokenizer); err != nil {
			e.notice("the Modelfile has no chat template: %v", err)
		} else {
			fmt.Fprintf(&b, "TEMPLATE \"\"\"%s\"\"\"\n", template)
		}
	}
	o := e.DefaultGenerateOptions()
	for _, id := range o.Stop {
		// A Modelfile has no escapes, so other text could end the value.
		if text := e.tokenizer.Decode([]int32{id}); text != "" && strconv.Quote(text) == `"`+text+`"` {
			fmt.Fprintf(&b, "PARAMETER stop \"%s\"\n", text)
		}
	}
	fmt.Fprintf(&b, "PARAMETER temperature %g\nPARAMETER top_k %d\nPARAMETER top_p %g\nPARAMETER repeat_penalty %g\n",
		o.Temperature, o.TopK, o.TopP, o.RepetitionPenalty)
	return textFile("Modelfile", b.String())
}

// goTemplate translates a chat template into Ollama's language, which is Go's
// text/template, for chats without tools. It renders chats of marked messages and
// keeps what stands between the marks.
func goTemplate(t *tokenizer.Tokenizer) (string, error) {
	turns, err := textAround(t, "user", "assistant", "user")
	if err != nil {
		return "", err
	}
	start, answer, nextQuestion, lastAnswer := turns[0], turns[1], turns[2], turns[3]
	bos := t.Decode(vocab.Of(t).Prefix) // Ollama adds it
	opening := literal(strings.TrimPrefix(start, bos))
	if system, err := textAround(t, "system", "user"); err == nil {
		opening = fmt.Sprintf("{{ if .System }}%s{{ .System }}%s{{ else }}%s{{ end }}",
			literal(strings.TrimPrefix(system[0], bos)), literal(system[1]), opening)
	}
	return opening + fmt.Sprintf(`
{{- range $i, $m := .Messages }}
{{- $last := eq (len (slice $.Messages $i)) 1 }}
{{- if eq .Role "user" }}{{ .Content }}{{ if $last }}%s{{ else }}%s{{ end }}
{{- else if eq .Role "assistant" }}{{ .Content }}{{ if not $last }}%s{{ end }}
{{- end }}
{{- end }}`, literal(lastAnswer), literal(answer), literal(nextQuestion)), nil
}

// textAround returns what a template writes before, between and after messages
// with the given roles, when it prompts for an answer.
func textAround(t *tokenizer.Tokenizer, roles ...string) ([]string, error) {
	const mark = "\uf8ffmessage\uf8ff"
	chat := tokenizer.Chat{Prompt: true}
	for _, role := range roles {
		chat.Messages = append(chat.Messages, tokenizer.Message{Role: role, Content: mark})
	}
	text, err := t.Render(chat)
	if err != nil {
		return nil, err
	}
	parts := strings.Split(text, mark)
	if len(parts) != len(roles)+1 {
		return nil, fmt.Errorf("the template writes %d of %d messages", len(parts)-1, len(roles))
	}
	return parts, nil
}

// literal returns an action that writes text, which can thus neither act in the
// template nor end the Modelfile's quotes.
func literal(text string) string {
	quoted := strconv.Quote(text)
	return `{{ "` + strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `\x22`) + `" }}`
}
