package family

func init() {
	register("qwen2", `{"num_key_value_heads": 32, "use_sliding_window": false, "sliding_window": 4096,
		"max_window_layers": 28, "max_position_embeddings": 32768}`, qwen2)
}

func qwen2(a *Architecture) {
	t := newTransformer(a)
	t.attention.QKVBias = true
	if t.UseWindow {
		t.useWindows(func(block int) bool { return block >= t.MaxWindowLayers })
	}
	t.build(t.preNormBlock)
	t.describe(GGUF{Architecture: "qwen2", squareAttention: true})
}
