package family

import (
	"slices"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

func init() {
	register("lfm2", `{"intermediate_size": 12288, "num_key_value_heads": 8, "max_position_embeddings": 128000, "rope_theta": 1000000,
		"norm_eps": 1e-5, "tie_word_embeddings": true, "conv_L_cache": 3, "pad_token_id": 0,
		"block_auto_adjust_ff_dim": true, "block_ffn_dim_multiplier": 1, "block_multiple_of": 256}`, lfm2)
}

func lfm2(a *Architecture) {
	t := newTransformer(a, "conv")
	var c struct {
		NormEpsilon float64 `json:"norm_eps"`
		ConvKernel  int     `json:"conv_L_cache"`
		ConvBias    bool    `json:"conv_bias"`
		Attention   []int   `json:"full_attn_idxs"`
		Tied        *bool   `json:"tie_embedding"`
	}
	a.read(&c)
	a.Activation, a.NormEpsilon, a.Intermediate = "silu", c.NormEpsilon, lfm2Intermediate(a)
	a.TieEmbeddings = pyjson.ValueOr(c.Tied, a.TieEmbeddings)
	a.checkConfig()
	a.checkSize("conv_L_cache", c.ConvKernel, 64)
	a.moreArithmetic = []string{"norm_eps"}
	attends := func(block int) bool {
		if t.LayerTypes != nil {
			return t.LayerTypes[block] != "conv"
		}
		return c.Attention == nil || slices.Contains(c.Attention, block)
	}

	t.norm.Epsilon, t.attention.QKNorm, t.mlp.Intermediate = a.NormEpsilon, &t.norm, a.Intermediate
	conv := layers.ShortConv{Hidden: a.Hidden, Kernel: c.ConvKernel, Bias: c.ConvBias}
	t.build(func(s layers.Scope) layers.Block {
		newMixer, name := conv.New, "conv"
		if attends(s.Block) {
			newMixer, name = t.attentionOf(s.Block).New, "self_attn"
		}
		return layers.NewBlock(
			layers.Residual(t.norm.New(s.In("operator_norm")), newMixer(s.In(name))),
			layers.Chunked(layers.Residual(t.norm.New(s.In("ffn_norm")), t.mlp.New(s.In("feed_forward")))))
	})
	a.renameModules(map[string]string{
		"q_norm": "q_layernorm", "k_norm": "k_layernorm", "o_proj": "out_proj",
		"gate_proj": "w1", "up_proj": "w3", "down_proj": "w2", "norm": "embedding_norm",
	})
	if c.ConvBias { // llama.cpp has no tensors for the biases
		return
	}

	g := GGUF{Architecture: "lfm2", Keys: []Key{{"shortconv.l_cache", c.ConvKernel}}, names: map[string]string{
		"operator_norm": "attn_norm", "q_layernorm": "attn_q_norm", "k_layernorm": "attn_k_norm", "out_proj": "attn_output",
		"w1": "ffn_gate", "w3": "ffn_up", "w2": "ffn_down", "embedding_norm": "token_embd_norm",
	}, squareAttention: true}
	g.nameBySuffix(map[string][]string{"conv.in_proj": {"shortconv.in_proj"}, "conv.conv": {"shortconv.conv"}, "conv.out_proj": {"shortconv.out_proj"}})
	if t.attention.RoPE.Type == "yarn" {
		g.differs("llama.cpp would use YaRN's default attention_factor")
	}
	t.describe(g)
	a.GGUF.setPerBlock("attention.head_count_kv", t.attention.KVHeads, attends)
}

// lfm2Intermediate returns the size of the MLPs, which the config gives before it is scaled and rounded up.
func lfm2Intermediate(a *Architecture) int {
	var c struct {
		Size       *int     `json:"block_ff_dim"`
		Adjust     bool     `json:"block_auto_adjust_ff_dim"`
		Multiplier *float64 `json:"block_ffn_dim_multiplier"`
		Multiple   int      `json:"block_multiple_of"`
	}
	a.read(&c)
	size := pyjson.ValueOr(c.Size, a.Intermediate)
	a.checkSize("block_ff_dim", size, weights.MaxSize)
	if !c.Adjust {
		return size
	}
	size = 2 * size / 3
	if c.Multiplier == nil {
		return size
	}
	a.checkSize("block_multiple_of", c.Multiple, weights.MaxSize)
	size = int(min(max(*c.Multiplier*float64(size), 0), weights.MaxSize+1))
	return (size + c.Multiple - 1) / c.Multiple * c.Multiple
}
