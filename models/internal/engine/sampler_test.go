package engine_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models/internal/engine"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
)

// keptProbabilities applies temperature, top-k and top-p by sorting.
func keptProbabilities(logits []float32, o pretrained.GenerationConfig) []float64 {
	order := make([]int, len(logits))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int { return cmp.Compare(logits[j], logits[i]) })
	if 0 < o.TopK && o.TopK < len(order) {
		least := logits[order[o.TopK-1]]
		order = slices.DeleteFunc(order, func(i int) bool { return logits[i] < least })
	}
	weight := func(i int) float64 { return math.Exp(float64(logits[i]) / o.Temperature) }
	var total, kept float64
	for _, i := range order {
		total += weight(i)
	}
	p := make([]float64, len(logits))
	for _, i := range order {
		if kept == 0 || kept < o.TopP*total {
			p[i], kept = weight(i), kept+weight(i)
		}
	}
	for i := range p {
		p[i] /= kept
	}
	return p
}

func TestTopKAndTopP(t *testing.T) {
	dev, random := fixture.OpenCPU(t), rand.New(rand.NewPCG(1, 2))
	logits := make([]float32, 1001)
	for i := 1; i < len(logits); i++ {
		logits[i] = -6 * random.Float32()
	}
	ties := []float32{-1, 0, -1, -2, -1, float32(math.Inf(-1))}
	for _, c := range []struct {
		logits []float32
		o      pretrained.GenerationConfig
	}{
		{logits, pretrained.GenerationConfig{Temperature: 1, TopK: 1, TopP: 1}},
		{logits, pretrained.GenerationConfig{Temperature: 0.7, TopK: 50, TopP: 1}},
		{logits, pretrained.GenerationConfig{Temperature: 0.7, TopP: 0.9}},
		{logits, pretrained.GenerationConfig{Temperature: 0.1, TopK: 20, TopP: 0.8}},
		{logits, pretrained.GenerationConfig{Temperature: 2, TopK: 300, TopP: 0.5}},
		{logits, pretrained.GenerationConfig{Temperature: 1, TopP: 0}},
		{ties, pretrained.GenerationConfig{Temperature: 1, TopK: 2, TopP: 1}},
		{ties, pretrained.GenerationConfig{Temperature: 1, TopK: 7, TopP: 1}},
	} {
		// A neighbour with a large top-k changes the method.
		for _, neighbour := range []pretrained.GenerationConfig{{TopP: 1}, {Temperature: 1, TopK: 500, TopP: 1}} {
			probs := engine.Probabilities(t, dev, c.logits, c.o, neighbour)
			got := fixture.Values(t, dev, probs.Div(probs.Sum()))
			require.InDeltaSlice(t, keptProbabilities(c.logits, c.o), got, 1e-6, "%+v", c.o)
		}
	}
}

func TestDrawsFollowTheProbabilities(t *testing.T) {
	const draws = 2000
	dev, logits := fixture.OpenCPU(t), []float32{1, -1, 2.5, 0.5, -3}
	o := pretrained.GenerationConfig{RepetitionPenalty: 2, Temperature: 1.5, TopK: 4, TopP: 1, Seed: 5}
	configs := slices.Repeat([]pretrained.GenerationConfig{o}, draws)
	for i := range configs {
		configs[i].Seed += uint64(i)
	}
	shares := make([]float64, len(logits))
	for _, id := range engine.Sample(t, dev, logits, []int32{1, 2, 2}, 0, configs...) {
		shares[id] += 1. / draws
	}
	penalised := []float32{1, -2, 1.25, 0.5, -3}
	require.InDeltaSlice(t, keptProbabilities(penalised, o), shares, 3*math.Sqrt(0.25/draws))
	require.Zero(t, shares[4])
}

func TestSuppressedTokens(t *testing.T) {
	dev, prompt := fixture.OpenCPU(t), []int32{0, 0}
	o := pretrained.GenerationConfig{RepetitionPenalty: 1, Suppress: []int32{4, 99}, Stop: []int32{3}, MinTokens: 2, SuppressFirst: []int32{2}}
	for made, want := range []int32{1, 2, 3, 3} {
		got := engine.Sample(t, dev, []float32{0, 1, 2, 3, 4}, prompt, made, o, pretrained.GenerationConfig{RepetitionPenalty: 1})
		require.Equal(t, []int32{want, 4}, got)
	}
}

func TestMinP(t *testing.T) {
	dev := fixture.OpenCPU(t)
	got := fixture.Values(t, dev, engine.Probabilities(t, dev, []float32{-2, 0, -2.5}, pretrained.GenerationConfig{Temperature: 2, TopP: 1, MinP: 0.3}))
	require.InDeltaSlice(t, []float64{math.Exp(-1), 1, 0}, got, 1e-6)
}
