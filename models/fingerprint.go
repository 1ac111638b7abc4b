package models

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// sampleBytes is how much of each tensor a fingerprint reads.
const sampleBytes = 256

// samples returns the middle of each of c's tensors, in the order of their names
// in the files.
func (c *checkpoint) samples() []*io.SectionReader {
	var all []*io.SectionReader
	for _, name := range slices.Sorted(maps.Keys(c.tensors)) {
		data := c.tensors[name].Data
		n := min(data.Size(), sampleBytes)
		all = append(all, io.NewSectionReader(data, (data.Size()-n)/2, n))
	}
	return all
}

// fingerprint tells m's weights from another model's, wherever their files lie and
// however they are sharded. Checkpoints record it, so it must never change.
func (m *Model) fingerprint() (string, error) {
	if m.random {
		return fmt.Sprint("random, of seed ", m.options.Seed), nil
	}
	sum := sha256.New()
	for _, sample := range m.samples {
		if _, err := io.Copy(sum, io.NewSectionReader(sample, 0, sample.Size())); err != nil {
			return "", fmt.Errorf("reading the weights of %s: %w", m.origin.Model, err)
		}
	}
	return fmt.Sprintf("fingerprint %.8x", sum.Sum(nil)), nil
}

// arithmeticKeys are those of config.json that change results, and no tensor's shape.
var arithmeticKeys = []string{
	"num_attention_heads", "num_key_value_heads", "head_dim", "query_pre_attn_scalar",
	"rms_norm_eps", "layer_norm_epsilon", "residual_in_fp32", "hidden_act", "hidden_activation",
	"attn_logit_softcapping", "final_logit_softcapping",
	"sliding_window", "use_sliding_window", "max_window_layers", "sliding_window_pattern", "layer_types",
	"rope_theta", "rope_local_base_freq", "rope_scaling", "rope_parameters", "partial_rotary_factor",
	"max_position_embeddings", "original_max_position_embeddings",
}

// arithmetic is the fingerprint of those keys as the file gives them, for what is
// computed from them may round otherwise on another machine. Checkpoints record it
// too, so a key may be added only if no model that loads today has it.
func (m *Model) arithmetic() (string, error) {
	var keys jsonObject
	if err := pyjson.Unmarshal(m.text, &keys); err != nil {
		return "", err
	}
	maps.DeleteFunc(keys, func(key string, _ json.RawMessage) bool { return !slices.Contains(arithmeticKeys, key) })
	text, err := json.Marshal(keys) // sorted, and without spaces
	sum := sha256.Sum256(text)
	return fmt.Sprintf("fingerprint %.8x", sum[:]), err
}
