package models

import (
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"slices"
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
