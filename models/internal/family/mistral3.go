package family

import (
	"encoding/json"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

func init() { register("mistral3", `{}`, mistral3) }

// mistral3 builds the text model of a multimodal Ministral 3 or Mistral Small 3.
func mistral3(a *Architecture) {
	outer := struct {
		Text json.RawMessage         `json:"text_config"`
		EOS  pyjson.OneOrMany[int32] `json:"eos_token_id"`
		Tied bool                    `json:"tie_word_embeddings"`
	}{Tied: true}
	a.read(&outer)
	if len(outer.Text) == 0 {
		a.refuse("text_config is missing")
	}
	text := struct {
		Type string `json:"model_type"`
	}{"mistral"}
	a.check(pyjson.Unmarshal(outer.Text, &text))
	class, ok := map[string]string{"mistral": "MistralForCausalLM", "ministral3": "Ministral3ForCausalLM"}[text.Type]
	if !ok {
		a.refuse("the text model %.50q is not supported in mistral3; these are: ministral3, mistral", text.Type)
	}
	a.useLLaVALayout(class)
	a.Type, a.Text, a.defaults = text.Type, outer.Text, families[text.Type].defaults
	families[text.Type].build(a)
	a.EOS, a.TieEmbeddings = append(a.EOS, outer.EOS...), outer.Tied
}
