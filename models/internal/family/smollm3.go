package family

func init() {
	register("smollm3", `{"num_key_value_heads": 4, "max_position_embeddings": 32768, "rope_theta": 2e6,
		"tie_word_embeddings": true, "pad_token_id": 128004, "use_sliding_window": false, "no_rope_layer_interval": 4}`, smolLM3)
}

func smolLM3(a *Architecture) {
	t := newTransformer(a)
	var c struct {
		UsesRoPE []int `json:"no_rope_layers"` // in spite of its name, 1 is a layer with RoPE
		Interval int   `json:"no_rope_layer_interval"`
	}
	a.read(&c)
	if c.UsesRoPE == nil && c.Interval < 1 {
		a.refuse("no_rope_layer_interval is %d; it must be positive", c.Interval)
	} else if c.UsesRoPE != nil && len(c.UsesRoPE) < a.Layers {
		a.refuse("no_rope_layers has %d entries for %d layers", len(c.UsesRoPE), a.Layers)
	}
	a.moreArithmetic = []string{"no_rope_layers", "no_rope_layer_interval"}
	everyFourth := true
	for block := range t.noRoPE {
		if c.UsesRoPE != nil {
			t.noRoPE[block] = c.UsesRoPE[block] == 0
		} else {
			t.noRoPE[block] = (block+1)%c.Interval == 0
		}
		everyFourth = everyFourth && t.noRoPE[block] == ((block+1)%4 == 0)
	}
	t.attention.QKVBias, t.attention.OutBias, t.mlp.Bias = t.AttentionBias, t.AttentionBias, t.MLPBias
	if t.UseWindow || t.LayerTypes != nil { // transformers makes its masks by layer_types alone
		t.useWindows(func(block int) bool { return t.noRoPE[block] })
	}
	t.build(t.preNormBlock)

	if t.AttentionBias || t.MLPBias {
		return // llama.cpp's smollm3 has no tensors for them
	}
	g := GGUF{Architecture: "smollm3", interleavedRoPE: true}
	if !everyFourth {
		g.differs("llama.cpp's smollm3 leaves RoPE out of every fourth layer, and this model's no_rope_layers are others")
	}
	t.describe(g)
}
