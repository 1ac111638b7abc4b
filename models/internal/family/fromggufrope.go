package family

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// readRoPE is the inverse of [GGUF.describeRoPE]. It spells the result as both transformers 4 and 5 do.
func (c *ggufConfig) readRoPE() {
	theta, context := cmp.Or(c.number("rope.freq_base"), 1e4), c.size("context_length")
	original, factor := cmp.Or(c.size("rope.scaling.original_context_length"), context), cmp.Or(c.number("rope.scaling.factor"), c.number("rope.scale_linear"), 1)
	c.rope = object{"rope_type": "default", "rope_theta": theta}
	kind, _ := c.key("rope.scaling.type").(string)
	switch long := c.vector("rope_factors_long"); {
	case long != nil:
		maps.Copy(c.rope, object{
			"rope_type": "longrope", "long_factor": long, "short_factor": c.vector("rope_factors_short"), "factor": float64(context) / float64(max(original, 1)),
			"attention_factor": cmp.Or(c.number("rope.scaling.attn_factor"), 1), "original_max_position_embeddings": original,
		})
	case kind == "yarn":
		maps.Copy(c.rope, object{"rope_type": kind, "factor": factor, "original_max_position_embeddings": original})
	case kind == "none", factor == 1:
	case kind == "linear", kind == "":
		maps.Copy(c.rope, object{"rope_type": "linear", "factor": factor})
	default:
		c.refuse("the RoPE scaling %.50q is not supported", kind)
	}
	c.set(object{"rope_theta": theta, "rope_parameters": c.rope})
	if c.rope["rope_type"] != "default" {
		c.config["rope_scaling"] = c.rope
	}
}

// readPartialRoPE reads how much of a head is rotated, in the families where that can be less than all.
func (c *ggufConfig) readPartialRoPE() {
	size := float64(max(c.headSize(), 1))
	rotated := cmp.Or(c.number("rope.dimension_count"), size)
	share := rotated / size
	if math.Floor(size*share) < rotated {
		share = math.Nextafter(share, 1)
	}
	c.config["partial_rotary_factor"], c.rope["partial_rotary_factor"] = share, share
}

// readLlama3RoPE finds the parameters that give the divisors of a file's frequencies. The
// share of each that is interpolated is a clamped line over the rotations of its pair. The
// line is that of the published Llamas, or else it goes through two neighbouring pairs.
func (c *ggufConfig) readLlama3RoPE() {
	const context = 8192 // any other would only scale the two limits
	divisors := c.vector("rope_freqs")
	if divisors == nil || slices.Max(divisors) == 1 && slices.Min(divisors) == 1 {
		return
	}
	factor, theta := float64(slices.Max(divisors)), cmp.Or(c.number("rope.freq_base"), 1e4)
	rotations := func(i int) float64 {
		return context * math.Pow(theta, -float64(i)/float64(len(divisors))) / (2 * math.Pi)
	}
	share := func(i int) float64 { return (1 - 1/float64(divisors[i])) / (1 - 1/factor) }
	gives := func(low, high float64) bool {
		for i, d := range divisors {
			t := min(max((high-rotations(i))/(high-low), 0), 1)
			if !(math.Abs((1-t+t/factor)*float64(d)-1) < 1e-5) {
				return false
			}
		}
		return true
	}
	low, high := 1.0, 4.0
	for i := 1; !gives(low, high); i++ {
		if i == min(len(divisors), 1<<11) {
			c.refuse("rope_freqs.weight is not of Llama 3's kind, and no other is supported")
			return
		}
		width := (rotations(i-1) - rotations(i)) / (share(i) - share(i-1))
		high = rotations(i) + share(i)*width
		low = high - width
	}
	if c.rope["rope_type"] != "default" {
		c.refuse("RoPE cannot have both %v scaling and rope_freqs.weight", c.rope["rope_type"])
	}
	maps.Copy(c.rope, object{"rope_type": "llama3", "factor": factor, "low_freq_factor": low, "high_freq_factor": high, "original_max_position_embeddings": context})
	c.config["rope_scaling"] = c.rope
}
