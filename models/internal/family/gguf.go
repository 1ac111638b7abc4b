package family

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

// A GGUF describes a model to llama.cpp. A family fills in what is particular to it,
// and passes that to [transformer.describe], which adds the rest.
type GGUF struct {
	Architecture   string // llama.cpp's name for it
	Keys           []Key
	TiedOnly       bool   // llama.cpp has no head apart from the embedding
	NeedsNewOllama string // what Ollama's own engine would compute wrongly, or ""
	// Differences says in what ways llama.cpp would compute something else than heddle.
	Differences []string
	// Notices are the small ones among them that every GGUF of the family has, whoever wrote it.
	Notices []string
	// IgnoredPairs lists the last parts of the paths on which llama.cpp applies no LoRA pair.
	IgnoredPairs []string

	// These say what llama.cpp does for the architecture, whatever its keys are.
	names           map[string]string // of tensors, where they are not those of tensorNames
	activations     []string          // the names of its activation, if that is not SiLU
	ropeType        string            // a scaling that it has beside linear and YaRN: llama3 or longrope
	interleavedRoPE bool              // it rotates neighbouring elements, and not those half a head apart
	squareAttention bool              // it takes heads × head_dim to be the hidden size
	slides          bool              // it applies sliding windows
	scoreSize       int               // it divides scores by the root of this, if not of head_dim
	scaleIsKey      bool              // it takes the factor on scores from one of Keys
	plainYaRN       bool              // its YaRN has no gain on cosines and sines
	untruncatedYaRN bool              // it runs the published models, although it cannot turn YaRN's truncate off
	splitsGateUp    bool              // it has two matrices where the MLP has a fused one
	deltaNet        *layers.DeltaNet  // of the blocks that have one, or nil
	latent          *layers.LatentAttention

	Shapes map[*weights.Module][]int      // of weights, where llama.cpp has other axes
	parts  func(*weights.Module) []string // overrides [GGUF.Parts], unless it returns nil

	// describe sets these.
	Tensors      []Key // of []float32, which the file holds beside the weights
	Context      int   // max_position_embeddings
	ExactContext int   // the longest text on which a missing sliding window does not matter
	ShortContext int   // the longest for which LongRoPE has its short factors, or 0
	HeadSize     int
	t            *transformer

	// These say what the base GGUF holds in one tensor, as its adapters must too.
	Stacks       []Stack
	fusedExperts []*weights.Module // their gate and up projections
}

// A Key is an int, a float64, a bool, a string or a []int32, under a name that follows the architecture's.
type Key struct {
	Name  string
	Value any
}

func (g *GGUF) add(keys ...Key) { g.Keys = append(g.Keys, keys...) }

// set replaces the value of a key that g has.
func (g *GGUF) set(name string, value any) {
	g.Keys[slices.IndexFunc(g.Keys, func(k Key) bool { return k.Name == name })].Value = value
}

func (g *GGUF) differs(format string, args ...any) {
	g.Differences = append(g.Differences, fmt.Sprintf(format, args...))
}

// tensorNames gives llama.cpp's names for the last part of a module's path.
var tensorNames = map[string]string{
	"embed_tokens": "token_embd", "norm": "output_norm", "lm_head": "output",
	"input_layernorm": "attn_norm", "q_proj": "attn_q", "k_proj": "attn_k", "v_proj": "attn_v", "qkv_proj": "attn_qkv",
	"q_norm": "attn_q_norm", "k_norm": "attn_k_norm", "o_proj": "attn_output", "post_attention_layernorm": "ffn_norm",
	"gate_proj": "ffn_gate", "up_proj": "ffn_up", "gate_up_proj": "ffn_up", "down_proj": "ffn_down",
}

// inBlock returns llama.cpp's name for a part of a block.
func inBlock(block int, name string) string { return fmt.Sprintf("blk.%d.%s", block, name) }

// Name returns llama.cpp's name for a module, such as blk.3.attn_q.
func (g *GGUF) Name(m *weights.Module) string {
	name := cmp.Or(g.names[m.Leaf()], tensorNames[m.Leaf()], m.Leaf())
	if g.inDeltaNet(m) {
		name = deltaNetNames[m.Leaf()]
	}
	if m.Block < 0 {
		return name
	}
	return inBlock(m.Block, name)
}

// Parts returns llama.cpp's names for the equal ranges of rows that it holds a module in.
// Most modules are one part.
func (g *GGUF) Parts(m *weights.Module) []string {
	if g.parts != nil && g.parts(m) != nil {
		return g.parts(m)
	}
	if g.splitsGateUp && m.Leaf() == g.t.mlp.Fused {
		return []string{inBlock(m.Block, "ffn_gate"), inBlock(m.Block, "ffn_up")}
	}
	return []string{g.Name(m)}
}

// describe completes g and makes it the architecture's. It comes after t.build.
func (t *transformer) describe(g GGUF) {
	a := t.attention
	g.t, g.HeadSize, g.Context, g.ExactContext = t, a.HeadSize, t.Context, t.Context
	g.Keys = append([]Key{
		{"embedding_length", t.Hidden}, {"feed_forward_length", t.Intermediate},
		{"attention.head_count", a.Heads}, {"attention.head_count_kv", a.KVHeads},
		{"attention.key_length", a.HeadSize}, {"attention.value_length", a.HeadSize},
		{"attention.layer_norm_rms_epsilon", t.NormEpsilon},
	}, g.Keys...)
	if window := slices.Max(t.windows); window > 0 && (!g.slides || !t.slidesBy(t.windowPeriod())) {
		g.ExactContext = min(t.Context, window)
	}
	if g.activations == nil {
		g.activations = []string{"silu", "swish"}
	}
	if !slices.Contains(g.activations, t.Activation) {
		g.differs("llama.cpp would use the activation %s in place of %s", g.activations[0], t.Activation)
	}
	if g.squareAttention && a.Heads*a.HeadSize != t.Hidden {
		g.differs("llama.cpp's %s expects heads × head_dim to be the hidden size", g.Architecture)
	}
	if a.RoPE.Type == "longrope" && a.RoPE.OriginalContext < t.Context {
		g.ShortContext = a.RoPE.OriginalContext
	}
	g.describeRoPE(a.RoPE, t.slidingRoPE)
	t.GGUF = &g
}

// windowPeriod returns the period for llama.cpp, which slides all blocks but the last
// of each period, and crashes unless some block is such a last one.
func (t *transformer) windowPeriod() int { return cmp.Or(slices.Index(t.windows, 0)+1, t.Layers) }

// slidesBy reports whether the blocks with a window are all but the last of each period.
func (t *transformer) slidesBy(period int) bool {
	for block, window := range t.windows {
		if slides := (block+1)%period != 0; slides != (window > 0) {
			return false
		}
	}
	return true
}

// windowKeys describes the sliding windows, or gives the size none if no block has one.
func (t *transformer) windowKeys(none int) []Key {
	if window := slices.Max(t.windows); window > 0 {
		return []Key{{"attention.sliding_window", window}, {"attention.sliding_window_pattern", t.windowPeriod()}}
	}
	return []Key{{"attention.sliding_window", none}}
}

func (g *GGUF) describeRoPE(full, sliding *layers.RoPE) {
	r := full
	if !slices.Contains(g.t.windows, 0) {
		r = sliding // for the block that llama.cpp will not slide
	}
	g.add(Key{"rope.freq_base", r.Theta}, Key{"rope.dimension_count", 2 * len(r.Unscaled)})
	if sliding != full {
		g.add(Key{"rope.freq_base_swa", sliding.Theta})
		// Ollama before 0.30 reads another key. Later versions take a file with that key for
		// one of their own old ones, and scale its RoPE by 8 unless it gives a factor.
		if sliding.Theta != 1e4 {
			g.add(Key{"rope.local.freq_base", sliding.Theta})
			if r.Type == "default" || r.Type == "dynamic" {
				g.add(Key{"rope.scaling.type", "linear"}, Key{"rope.scaling.factor", 1.0})
			}
		}
		if sliding.Type != "default" {
			g.differs("llama.cpp would not scale the RoPE of sliding layers")
		}
	}
	originalContext := Key{"rope.scaling.original_context_length", r.OriginalContext}
	switch {
	case r.Type == "default", r.Type == "dynamic": // which scales only beyond the GGUF's context
	case r.Type == "linear", r.Type == "yarn":
		g.add(Key{"rope.scaling.type", r.Type}, Key{"rope.scaling.factor", r.Factor}, originalContext)
		switch {
		case r.Type != "yarn":
		case cmp.Or(r.BetaFast, 32) != 32 || cmp.Or(r.BetaSlow, 1) != 1 || !r.Truncate && !g.untruncatedYaRN:
			g.differs("llama.cpp would use YaRN's default beta_fast, beta_slow and truncate")
		case !r.Truncate:
			g.Notices = append(g.Notices, "llama.cpp rounds the ends of YaRN's ramp, as it does in every GGUF of this family, so its results differ slightly")
		case g.untruncatedYaRN:
			g.add(Key{truncateKey, true})
		}
	case r.Type != g.ropeType:
		g.differs("llama.cpp's %s has no %s RoPE scaling", g.Architecture, r.Type)
	case r.Type == "llama3":
		g.Tensors = []Key{{"rope_freqs", divisors(r, r.Frequencies)}}
	case r.Type == "longrope":
		g.add(originalContext, Key{"rope.scaling.attn_factor", r.Gain})
		g.Tensors = []Key{{"rope_factors_long", divisors(r, r.Long)}, {"rope_factors_short", divisors(r, r.Frequencies)}}
	}
}

// divisors returns what r's unscaled frequencies are divided by to give the scaled ones.
func divisors(r *layers.RoPE, scaled []float64) (factors []float32) {
	for i, f := range scaled {
		factors = append(factors, float32(r.Unscaled[i]/f))
	}
	return factors
}

// Conversion says how llama.cpp's form of m's tensors differs. Its outputs move only
// within heads, unless [GGUF.NeedsAllRows] says otherwise.
func (g *GGUF) Conversion(m *weights.Module) (c weights.Conversion) {
	leaf := m.Leaf()
	switch {
	case m.Kind == weights.Experts:
		return weights.Conversion{Outputs: separateProjections(m)}
	case g.inDeltaNet(m):
		return deltaNetConversion(g.deltaNet, m)
	case leaf == "A_log":
		c.NegExp = true
	case m.ZeroCentered:
		c.Offset = 1
	case g.interleavedRoPE && (leaf == "q_proj" || leaf == "k_proj"):
		c.Outputs = weights.Swap{A: 2, B: g.HeadSize / 2, Run: 1}
	}
	// The last module that the queries go through takes any factor on the scores that no key expresses.
	if leaf == "q_norm" || leaf == "q_proj" && g.t.attention.QKNorm == nil {
		if factor := g.queryFactor(m.Block); math.Abs(factor-1) > 1e-9 {
			c.Factor = factor
		}
	}
	return c
}

func (g *GGUF) queryFactor(block int) float64 {
	a := g.t.attentionOf(block)
	factor := a.Scale * math.Sqrt(float64(cmp.Or(g.scoreSize, a.HeadSize)))
	if g.scaleIsKey {
		factor = 1
	}
	if a.RoPE != nil && a.RoPE.Type == "yarn" {
		gain := a.RoPE.Gain
		if !g.plainYaRN {
			gain /= 1 + 0.1*math.Log(a.RoPE.Factor)
		}
		factor *= gain * gain // once from the query and once from the key
	}
	return factor
}
