package pretrained

import (
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// This file holds what only a training loop asks of a model.

// Fingerprint tells m's weights from another model's, wherever their files are and
// however they are sharded. Training checkpoints record it, so it must never change.
func (m *Model) Fingerprint() (string, error) {
	if m.random {
		return fmt.Sprint("random, of seed ", m.loader.Seed), nil
	}
	fingerprint, err := weights.Fingerprint(m.samples)
	if err != nil {
		return "", fmt.Errorf("reading the weights of %s: %w", m.base.Origin.Model, err)
	}
	return fingerprint, nil
}

// Untrained returns the special tokens among ids whose row of the embedding or of the
// head is zero, and stays so under a. Base models that never saw a chat have such
// tokens, and cannot learn to read or write them.
func (m *Model) Untrained(a *lora.Adapter, ids []int32) (untrained []int32, _ error) {
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		if m.random || id < 0 || int(id) >= m.arch.Vocabulary() || !m.Tokenizer(a).Special(id) {
			continue
		}
		for _, table := range m.arch.Tables() {
			rows := a.TokenRows(table)
			if rows != nil && slices.Contains(rows.IDs, int(id)) || a.Pair(table) != nil || a.Weight(table) != table.Weight || table.Weight.Packed() {
				continue
			}
			row, err := tensor.ToSlice[float32](table.Weight.Rows(int(id), int(id)+1))
			if err != nil {
				return nil, err
			}
			// Llama 3's reserved tokens are not quite zero, but about 1e-21.
			if max(slices.Max(row), -slices.Min(row)) < 1e-16 {
				untrained = append(untrained, id)
				break
			}
		}
	}
	return untrained, nil
}
