package family

func init() {
	register("qwen3", `{"num_key_value_heads": 32, "head_dim": 128, "use_sliding_window": false, "sliding_window": 4096,
		"max_window_layers": 28, "max_position_embeddings": 32768}`, qwen3)
}

func qwen3(a *Architecture) {
	t := newTransformer(a)
	t.attention.QKVBias, t.attention.OutBias, t.attention.QKNorm = t.AttentionBias, t.AttentionBias, &t.norm
	if t.UseWindow {
		t.useWindows(func(block int) bool { return block >= t.MaxWindowLayers })
	}
	t.build(t.preNormBlock)
	t.describe(GGUF{Architecture: "qwen3"})
}
