package family

import (
	"cmp"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

func init() {
	const shared = qwen35Defaults + `, "partial_rotary_factor": 1, "hidden_size": 2048, "num_hidden_layers": 40, "num_key_value_heads": 2,
		"hc_count": 4, "hc_lowrank": 320, "indexer_kv_heads": 1, "indexer_head_dim": 256, "indexer_budget": 2048, "indexer_compress_ratio": 4`
	const dense = `{"indexer_n_heads": 16, ` + shared + `}`
	const sparse = `{"indexer_n_heads": 4, "num_experts": 512, "num_experts_per_tok": 10, "norm_topk_prob": true,
		"moe_intermediate_size": 512, "shared_expert_intermediate_size": 512, ` + nGramDefaults + `, ` + shared + `}`
	register("qwen4_text", dense, qwen4Text)
	register("qwen4", dense, qwen35Multimodal("Qwen4ForCausalLM", qwen4Text))
	register("qwen4_moe_text", sparse, qwen4MoEText)
	register("qwen4_moe", sparse, qwen35Multimodal("Qwen4MoeForCausalLM", qwen4MoEText))
}

// indexedAttention is the value of layer_types for sparse attention. In Qwen4, full_attention means it too.
const indexedAttention = "indexed_attention"

// A qwen4 is a Qwen3.5 with sparse attention and several residual streams.
type qwen4 struct {
	*qwen35
	streams layers.HyperConnections
	nGrams  map[int]layers.NGramEmbedding // of the blocks that have one
}

func qwen4Text(a *Architecture) {
	q := newQwen4(a)
	q.buildStreams(q.newMLP)
}

func qwen4MoEText(a *Architecture) {
	q := newQwen4(a)
	var c struct {
		Normalize bool `json:"norm_topk_prob"`
	}
	a.read(&c)
	q.readNGrams()
	q.buildStreams(q.expertsWithShared(c.Normalize).New)
}

func newQwen4(a *Architecture) *qwen4 {
	q := &qwen4{qwen35: newQwen35(a, indexedAttention)}
	var c struct {
		Streams    int    `json:"hc_count"`
		Rank       int    `json:"hc_lowrank"`
		Heads      int    `json:"indexer_n_heads"`
		KVHeads    int    `json:"indexer_kv_heads"`
		HeadSize   int    `json:"indexer_head_dim"`
		Budget     int    `json:"indexer_budget"`
		GroupSize  int    `json:"indexer_compress_ratio"`
		OutputGate string `json:"output_gate_type"`
	}
	a.read(&c)
	a.checkSize("hc_count", c.Streams, min(64, weights.MaxSize/a.Hidden))
	a.checkSize("hc_lowrank", c.Rank, weights.MaxSize)
	a.checkSize("indexer_n_heads", c.Heads, 1<<10)
	a.checkSize("indexer_kv_heads", c.KVHeads, 1)
	a.checkSize("indexer_head_dim", c.HeadSize, 1<<12)
	a.checkSize("indexer_budget", c.Budget, weights.MaxSize)
	a.checkSize("indexer_compress_ratio", c.GroupSize, 1<<10)
	rope, gate := q.attention.RoPE, cmp.Or(c.OutputGate, a.Activation)
	switch {
	case c.Budget%c.GroupSize != 0:
		a.refuse("indexer_compress_ratio (%d) does not divide indexer_budget (%d)", c.GroupSize, c.Budget)
	case 2*len(rope.Unscaled) > c.HeadSize:
		a.refuse("RoPE rotates %d elements, and indexer_head_dim is only %d", 2*len(rope.Unscaled), c.HeadSize)
	case slices.Contains([]string{"dynamic", "longrope"}, rope.Type):
		a.refuse("the RoPE type %q is not supported on %s", rope.Type, a.Type)
	case gate == "sigmoid":
		q.deltaNet.OutputGate = (*tensor.Tensor).Sigmoid
	case gate != "silu":
		a.refuse("output_gate_type is %.50q; it must be silu or sigmoid", gate)
	}
	a.moreArithmetic = append(a.moreArithmetic, "indexer_budget", "indexer_compress_ratio", "output_gate_type")
	q.attention.Indexer = &layers.Indexer{Heads: c.Heads, HeadSize: c.HeadSize, Budget: c.Budget, GroupSize: c.GroupSize, Norm: q.norm}
	q.streams = layers.HyperConnections{Hidden: a.Hidden, Streams: c.Streams, Rank: c.Rank, Epsilon: a.NormEpsilon}
	return q
}

// buildStreams is [qwen35.buildWith] for blocks whose gates take the place of norms.
func (q *qwen4) buildStreams(newMLP func(layers.Scope) layers.Layer) {
	q.finalName, q.newFinal = "hyper_connection_mixer", q.streams.NewFinal
	q.build(func(s layers.Scope) layers.Block {
		lookUp := layers.Sequential()
		if e, ok := q.nGrams[s.Block]; ok {
			lookUp = layers.Residual(e.New(s.In("ple")))
		}
		return layers.NewBlock(lookUp,
			q.streams.Residual(s.In("attn_hyper_connection"), q.newMixer(s)),
			layers.Chunked(q.streams.Residual(s.In("mlp_hyper_connection"), newMLP(s.In("mlp")))))
	})
	q.Embed = layers.Sequential(q.Embed, q.streams.Widen)
}
