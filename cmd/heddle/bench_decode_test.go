package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestBenchDecodesABatch(t *testing.T) {
	const decode = "bench decode --duration 0" + onLlama + " --batch 3 --context"
	assert.Contains(t, heddle(t, decode, "4", "--adapters", "2", "--sample").out, "decode 3 sequences")
	heddle(t, decode, "100000").requireFailure(t, exitFailed, "lower --context")
	heddle(t, decode, "4", "--adapters", "4").requireFailure(t, exitUsage, "adapters")
}
