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
	"github.com/heddle-ml/heddle/models/internal/pretrained"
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

// The CPU ignores offloading, so the simulator takes the last plan as well.
func TestNoMemoryPlanChangesTheGradient(t *testing.T) {
	tr := newTrial()
	tr.model, tr.Batch, tr.lora.Dropout = narrowLlama(t), 1, 0.5
	tr.examples = []dataset.Example{{Text: strings.Repeat("~1", 40)}}
	r, err := tr.plan(t)
	require.NoError(t, err)
	r.planner.hostBudget = math.MaxInt
	choices := r.planner.candidates()
	smallest := choices[len(choices)-1]
	require.Equal(t, memoryPlan{PassTokens: 128, Recomputed: 2, MLPTokens: 64, Offloaded: 2, OffloadedEmbedding: true}, smallest)
	require.Greater(t, r.data.Stats().Longest, smallest.MLPTokens)

	wantLoss, want := r.gradient(t)
	check := func(r *outcome, c memoryPlan) {
		r.plan.PassTokens = c.PassTokens
		require.NoError(t, r.planner.adopt(c))
		loss, grad := r.gradient(t)
		require.InEpsilon(t, wantLoss, loss, 1e-6, "%+v", c)
		requireNear(t, want, grad, 1e-5)
	}
	for _, c := range choices[1:] {
		c.OffloadedEmbedding = false // it is on the device by now
		check(r, c)
	}
	tr.on = "sim"
	r, err = tr.plan(t)
	require.NoError(t, err)
	check(r, smallest)
}

func TestRefusalCountsOnlyTheWeightsOnTheDevice(t *testing.T) {
	tr := newTrial()
	tr.model = narrowLlama(t)
	r, err := tr.plan(t)
	require.NoError(t, err)
	p := r.planner
	p.budget = 1
	// With the tokenizer's 2,048 tokens the model has 73,040 fp32 weights, and its embedding takes 128 KiB.
	for host, want := range map[int]string{0: "285.4KiB", math.MaxInt: "157.4KiB"} {
		p.hostBudget = host
		smallest := p.smallest(128, "auto")
		_, err := p.need(t.Context(), smallest)
		require.NoError(t, err)
		require.ErrorContains(t, p.refuse(t.Context(), smallest), "the model's weights are "+want)
	}
}

func TestMemoryPlansStayWithinTheHostsMemory(t *testing.T) {
	tr := newTrial()
	tr.model = narrowLlama(t)
	r, err := tr.plan(t)
	require.NoError(t, err)
	table, input := totalBytes(r.planner.tables), 8192*16*4
	within := func(host int) *planner {
		r.planner.hostBudget = host
		return r.planner
	}
	plain := memoryPlan{PassTokens: 8192, Recomputed: 2, MLPTokens: 2048}
	with := func(embedding bool, offloaded int) memoryPlan {
		c := plain
		c.OffloadedEmbedding, c.Offloaded = embedding, offloaded
		return c
	}
	require.Equal(t, []memoryPlan{
		{PassTokens: 8192},
		{PassTokens: 8192, Recomputed: 1},
		{PassTokens: 8192, Recomputed: 2},
		{PassTokens: 8192, Recomputed: 2, MLPTokens: 4096},
		plain, with(true, 0), with(true, 1), with(true, 2),
	}, within(table+2*input).savings(8192, "auto"))
	require.Equal(t, with(true, 1), within(table+2*input-1).smallest(8192, "auto"))
	require.Equal(t, plain, within(0).smallest(8192, "auto"))
	require.Equal(t, memoryPlan{PassTokens: 8192}, within(math.MaxInt).smallest(8192, "off"))

	host, err := pretrained.HostBudget(jit.Info{ID: "cpu"})
	require.NoError(t, err)
	require.Zero(t, host, "the CPU has nowhere to offload to")
}
