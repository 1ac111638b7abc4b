package family

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// The paths of a decoder in transformers' class for text alone, and in its multimodal class.
const (
	TextRoot       = "model"
	MultimodalRoot = "model.language_model"
)

// Multimodal describes a checkpoint of which the decoder is only the text model.
type Multimodal struct {
	Root      string // the decoder's path
	TextClass string // transformers' class for the decoder alone
	Others    string // a regular expression for modules of other parts that are named like the decoder's
	// Config is the whole config.json, if a merged export is to be multimodal too. The
	// family then lists the other parts in kept.
	Config json.RawMessage
}

// An outerConfig holds the keys of a multimodal config.json that concern the decoder.
type outerConfig struct {
	Text    json.RawMessage         `json:"text_config"`
	Classes []string                `json:"architectures"`
	EOS     pyjson.OneOrMany[int32] `json:"eos_token_id"`
	Tied    bool                    `json:"tie_word_embeddings"`
}

// readTextConfig makes text_config the config that a reads, and returns the keys around it.
func (a *Architecture) readTextConfig(textType string) (outer outerConfig) {
	a.read(&outer)
	if len(outer.Text) == 0 {
		a.refuse("text_config is missing")
	}
	a.Type, a.Text = textType, outer.Text
	return outer
}

// readEitherClass is [Architecture.readTextConfig] for a checkpoint that is of the multimodal class,
// or of textClass if architectures says so. others is as in [Multimodal].
func (a *Architecture) readEitherClass(textClass, others string) outerConfig {
	a.Multimodal = &Multimodal{Root: MultimodalRoot, TextClass: textClass, Others: others, Config: a.Text}
	outer := a.readTextConfig(a.Type + "_text")
	if slices.Contains(outer.Classes, textClass) {
		a.Multimodal.Root = TextRoot
	}
	return outer
}

// acceptEitherRoot lets checkpoints and adapters of either class load, whichever this model has.
func (a *Architecture) acceptEitherRoot() {
	a.renames = []string{MultimodalRoot + ".", a.Root() + ".", TextRoot + ".", a.Root() + "."}
}

// useLLaVALayout describes a checkpoint with a language model, a vision tower and a projector, under
// their published names or those that transformers gives them on loading. a.Text must still be the whole config.
func (a *Architecture) useLLaVALayout(textClass string) {
	a.Multimodal = &Multimodal{Root: MultimodalRoot, TextClass: textClass, Others: `.*vision_tower\..*`, Config: a.Text}
	a.renames = []string{"language_model.model.", MultimodalRoot + ".", "language_model.lm_head.", "lm_head."}
	a.kept = []string{"vision_tower.", "multi_modal_projector.", "model.vision_tower.", "model.multi_modal_projector."}
}

// Root returns the path of a transformer's decoder.
func (a *Architecture) Root() string {
	if a.Multimodal != nil {
		return a.Multimodal.Root
	}
	return TextRoot
}

// className matches what can be imported from transformers, and is safe to show as code.
var className = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_]{0,99}$`)

// Class returns transformers' class in which the modules have the paths that they have here.
// That is the one in config.json's architectures, if it names one.
func (a *Architecture) Class() string {
	switch {
	case className.MatchString(a.class):
		return a.class
	case a.Root() == MultimodalRoot:
		return "AutoModelForImageTextToText"
	}
	return "AutoModelForCausalLM"
}

// Keeps reports whether a stored tensor belongs to a part of the checkpoint that the
// decoder does not use, but that a merged export copies.
func (a *Architecture) Keeps(stored string) bool {
	return slices.ContainsFunc(a.kept, func(prefix string) bool { return strings.HasPrefix(stored, prefix) })
}
