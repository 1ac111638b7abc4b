package finetune

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/dataset"
)

// narrowLlama returns a random model whose head is not its embedding, and which
// is small enough for the simulator.
func narrowLlama(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(`{
		"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 16, "intermediate_size": 56,
		"num_attention_heads": 1, "head_dim": 16, "vocab_size": 16, "tie_word_embeddings": false, "initializer_range": 0.2
	}`), 0o600))
	return "random:" + dir
}

// The CPU ignores offloading, so the simulator takes the last choice as well.
func TestNoChoiceChangesTheGradient(t *testing.T) {
	tr := newTrial()
	tr.model, tr.Batch, tr.lora.Dropout = narrowLlama(t), 1, 0.5
	tr.examples = []dataset.Example{{Text: strings.Repeat("~1", 40)}}
	r, err := tr.plan(t)
	require.NoError(t, err)
	choices := r.choices("auto", math.MaxInt)
	leanest := choices[len(choices)-1]
	require.Equal(t, choice{passTokens: 128, recomputed: 2, mlpTokens: 64, offloaded: 2, embedding: true}, leanest)
	require.Greater(t, r.data.Stats().Longest, leanest.mlpTokens)

	wantLoss, want := r.gradient(t)
	check := func(r *outcome, c choice) {
		require.NoError(t, r.adopt(c))
		loss, grad := r.gradient(t)
		require.InEpsilon(t, wantLoss, loss, 1e-6, "%+v", c)
		requireNear(t, want, grad, 1e-5)
	}
	for _, c := range choices[1:] {
		c.embedding = false // it is on the device by now
		check(r, c)
	}
	tr.on = "sim"
	r, err = tr.plan(t)
	require.NoError(t, err)
	check(r, leanest)
}

func TestChoicesStayWithinTheHostsMemory(t *testing.T) {
	tr := newTrial()
	tr.model = narrowLlama(t)
	r, err := tr.plan(t)
	require.NoError(t, err)
	table, input := bytesOf(r.table), 8192*16*4
	plain := choice{passTokens: 8192, recomputed: 2, mlpTokens: 2048}
	with := func(embedding bool, offloaded int) choice {
		c := plain
		c.embedding, c.offloaded = embedding, offloaded
		return c
	}
	require.Equal(t, []choice{
		{passTokens: 8192},
		{passTokens: 8192, recomputed: 1},
		{passTokens: 8192, recomputed: 2},
		{passTokens: 8192, recomputed: 2, mlpTokens: 4096},
		plain, with(true, 0), with(true, 1), with(true, 2),
	}, r.savings(8192, "auto", table+2*input))
	require.Equal(t, with(true, 1), r.leanest(8192, "auto", table+2*input-1))
	require.Equal(t, plain, r.leanest(8192, "auto", 0))
	require.Equal(t, choice{passTokens: 8192}, r.leanest(8192, "off", math.MaxInt))

	host, err := hostBudget(jit.Info{ID: "cpu"})
	require.NoError(t, err)
	require.Zero(t, host, "the CPU has nowhere to offload to")
}
