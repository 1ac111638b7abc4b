package family

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// transformerConfig holds the keys that families with attention share, in the spellings
// of transformers 4 and 5.
type transformerConfig struct {
	Heads         int  `json:"num_attention_heads"`
	KVHeads       *int `json:"num_key_value_heads"`
	HeadSize      *int `json:"head_dim"`
	Context       int  `json:"max_position_embeddings"`
	AttentionBias bool `json:"attention_bias"`
	MLPBias       bool `json:"mlp_bias"`
	Bidirectional any  `json:"use_bidirectional_attention"` // a bool, or in Gemma 4 the tokens that it applies to

	Padding *pyjson.OneOrMany[int] `json:"pad_token_id"`

	Window          *int     `json:"sliding_window"`
	UseWindow       bool     `json:"use_sliding_window"` // which most families ignore
	MaxWindowLayers int      `json:"max_window_layers"`
	LayerTypes      []string `json:"layer_types"`

	RoPETheta       float64       `json:"rope_theta"`
	RoPEScaling     pyjson.Fields `json:"rope_scaling"`
	RoPEParameters  pyjson.Fields `json:"rope_parameters"`
	PartialRoPE     float64       `json:"partial_rotary_factor"`
	OriginalContext int           `json:"original_max_position_embeddings"`
}

// The values of layer_types.
const (
	fullAttention    = "full_attention"
	slidingAttention = "sliding_attention"
	linearAttention  = "linear_attention" // a DeltaNet or Mamba-2, in the families that have one
)

// A transformer is the common ground of families with attention. It starts with the
// settings of a Llama without biases. A family changes them, and then calls build.
type transformer struct {
	*Architecture
	transformerConfig

	norm      layers.RMSNorm
	attention layers.Attention // build gives it config.json's RoPE, unless it has one
	mlp       layers.MLP       // build gives it the function that Activation names

	windows     []int        // of each block; 0 is no window
	noRoPE      []bool       // whether each block has no position embedding
	slidingRoPE *layers.RoPE // of blocks with a window; build makes it attention's if it is nil

	// If newFinal is not nil, it declares under finalName what comes before the head in place of the norm.
	finalName string
	newFinal  func(layers.Scope) layers.Layer
}

// newTransformer reads the shared keys. layer_types may have full and sliding attention,
// and the family's own moreLayerTypes.
func newTransformer(a *Architecture, moreLayerTypes ...string) *transformer {
	t := &transformer{Architecture: a}
	a.read(&a.Config)
	a.read(&t.transformerConfig)
	a.checkConfig()
	a.checkSize("num_attention_heads", t.Heads, 1<<12)
	kvHeads, headSize := pyjson.ValueOr(t.KVHeads, t.Heads), pyjson.ValueOr(t.HeadSize, a.Hidden/t.Heads)
	a.checkSize("num_key_value_heads", kvHeads, t.Heads)
	a.checkSize("head_dim", headSize, 1<<12)
	a.checkSize("max_position_embeddings", t.Context, math.MaxInt32)
	known := append([]string{fullAttention, slidingAttention}, moreLayerTypes...)
	unknown := slices.IndexFunc(t.LayerTypes, func(name string) bool { return !slices.Contains(known, name) })
	switch {
	case t.Heads%kvHeads != 0:
		a.refuse("num_key_value_heads (%d) does not divide num_attention_heads (%d)", kvHeads, t.Heads)
	case t.Bidirectional != nil && t.Bidirectional != false && t.Bidirectional != "vision":
		a.refuse("use_bidirectional_attention is not supported")
	case t.LayerTypes != nil && len(t.LayerTypes) != a.Layers:
		a.refuse("layer_types has %d entries for %d layers", len(t.LayerTypes), a.Layers)
	case unknown >= 0:
		a.refuse("the layer type %.50q is not supported", t.LayerTypes[unknown])
	}
	t.norm = layers.RMSNorm{Size: a.Hidden, Epsilon: a.NormEpsilon}
	t.attention = layers.Attention{Hidden: a.Hidden, Heads: t.Heads, KVHeads: kvHeads, HeadSize: headSize, Scale: 1 / math.Sqrt(float64(headSize))}
	t.mlp = layers.MLP{Hidden: a.Hidden, Intermediate: a.Intermediate}
	t.windows, t.noRoPE = make([]int, a.Layers), make([]bool, a.Layers)
	return t
}

// useWindows applies sliding_window to the blocks that layer_types names or, without
// that key, to those for which slides is true.
func (t *transformer) useWindows(slides func(block int) bool) {
	if t.Window == nil {
		return
	}
	if *t.Window < 1 {
		t.refuse("sliding_window is %d; it must be positive or null", *t.Window)
	}
	for i := range t.windows {
		if t.LayerTypes == nil && slides(i) || t.LayerTypes != nil && t.LayerTypes[i] == slidingAttention {
			t.windows[i] = min(*t.Window, math.MaxInt32)
		}
	}
}

// ropeConfig reads rope_parameters. If rope_scaling, the older key, is not empty, it
// replaces all of them but rope_theta. theta applies if neither has that.
func (t *transformer) ropeConfig(parameters, scaling pyjson.Fields, theta float64) layers.RoPEConfig {
	keys := maps.Clone(parameters)
	if len(scaling) > 0 {
		keys = pyjson.Fields{"rope_theta": parameters["rope_theta"]}
		maps.Copy(keys, scaling)
	}
	if _, set := keys.Compact("rope_type"); !set && keys != nil {
		keys["rope_type"] = keys["type"] // its older name
	}
	c := layers.RoPEConfig{Theta: theta, Truncate: true, Context: t.Context}
	text, _ := json.Marshal(keys) // they were decoded from JSON
	if err := pyjson.Unmarshal(text, &c); err != nil {
		t.refuse("RoPE: %w", err)
	}
	c.Type, c.PartialFactor = cmp.Or(c.Type, "default"), cmp.Or(c.PartialFactor, t.PartialRoPE, 1)
	c.OriginalContext = cmp.Or(t.OriginalContext, c.OriginalContext, t.Context)
	return c
}

// newRoPE returns a RoPE that rotates whole heads, as it does in most families.
func (t *transformer) newRoPE(c layers.RoPEConfig) *layers.RoPE {
	if c.PartialFactor != 1 {
		t.refuse("partial_rotary_factor is not supported on %s", t.Type)
	}
	r, err := layers.NewRoPE(c, t.attention.HeadSize)
	t.check(err)
	return r
}

// build declares the decoder, with what block returns for each of its blocks.
func (t *transformer) build(block func(s layers.Scope) layers.Block) {
	t.mlp.Activation = t.activation()
	if t.attention.RoPE == nil {
		t.attention.RoPE = t.newRoPE(t.ropeConfig(t.RoPEParameters, t.RoPEScaling, t.RoPETheta))
	}
	t.slidingRoPE, t.MaxLength = cmp.Or(t.slidingRoPE, t.attention.RoPE), t.attention.RoPE.MaxLength()
	if t.newFinal == nil {
		t.finalName, t.newFinal = "norm", t.norm.New
	}
	l := layers.Layout{Root: t.Root(), Embedding: "embed_tokens", Norm: t.finalName, Vocabulary: t.VocabSize, Hidden: t.Hidden, Blocks: t.Layers}
	t.Build(l, t.newFinal, block)
	t.Embedding.Padding = t.paddingRow()
}

// paddingRow returns the row of the embedding that pad_token_id names, or nil if it names none.
// As in torch.nn.Embedding, a negative id counts from the end.
func (t *transformer) paddingRow() *int {
	if t.Padding == nil || len(*t.Padding) != 1 {
		return nil
	}
	id := (*t.Padding)[0]
	if id < -t.VocabSize || id >= t.VocabSize {
		return nil
	}
	return new((id + t.VocabSize) % t.VocabSize)
}

// attentionOf returns the settings of a block's attention, with its window and its RoPE.
func (t *transformer) attentionOf(block int) layers.Attention {
	a := t.attention
	if t.windows[block] > 0 {
		a.Window, a.RoPE = t.windows[block], t.slidingRoPE
	}
	if t.noRoPE[block] {
		a.RoPE = nil
	}
	return a
}

// newAttention declares the attention of the block s.
func (t *transformer) newAttention(s layers.Scope) layers.Layer {
	return t.attentionOf(s.Block).New(s.In("self_attn"))
}

// newMLP declares a gated MLP at s. Unlike the method value t.mlp.New, it sees the activation that build sets.
func (t *transformer) newMLP(s layers.Scope) layers.Layer { return t.mlp.New(s) }

// preNormBlock is Llama's block.
func (t *transformer) preNormBlock(s layers.Scope) layers.Block {
	return t.preNormBlockOf(s, t.newAttention, t.newMLP)
}

// preNormBlockOf is Llama's block with other layers. newMixer is given the block's scope, and newMLP that of its mlp.
func (t *transformer) preNormBlockOf(s layers.Scope, newMixer, newMLP func(layers.Scope) layers.Layer) layers.Block {
	return layers.NewBlock(
		layers.Residual(t.norm.New(s.In("input_layernorm")), newMixer(s)),
		layers.Chunked(layers.Residual(t.norm.New(s.In("post_attention_layernorm")), newMLP(s.In("mlp")))))
}
