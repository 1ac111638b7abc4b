package pretrained_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
	"github.com/heddle-ml/heddle/tensor"
)

func TestGenerationWaitsForAPlannerOnlyIfThatCanMoveTheWeights(t *testing.T) {
	dev, m := fixture.OpenCPU(t), fixture.Load(t, fixture.ModelFolder(t, fixture.Object{"num_hidden_layers": 1}))
	whilePlanning := func(patience time.Duration) error {
		p, err := pretrained.Place(t.Context(), (*pretrained.Model)(m))
		require.NoError(t, err)
		defer func() { p.Done()() }()
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		for _, err := range m.Generate(ctx, dev, []int32{1}, models.GenerateOptions{MaxTokens: 1, RepetitionPenalty: 1}) {
			if err != nil {
				return err
			}
		}
		return nil
	}
	require.ErrorIs(t, whilePlanning(20*time.Millisecond), context.DeadlineExceeded)
	fixture.RowLosses(t, dev, m, models.Pass{}, fixture.Pack(fixture.Rows))
	require.NoError(t, whilePlanning(time.Minute))
}

func TestFitOffloadsATableBeforeItStreams(t *testing.T) {
	const table = 2 << 20
	var notices []string
	dir := fixture.ModelFolder(t, fixture.Object{"hidden_size": 64, "vocab_size": table / 64 / 4, "tie_word_embeddings": false})
	m := fixture.Load(t, dir, func(o *models.Options) { o.Notice = func(message string) { notices = append(notices, message) } })
	dev, err := jit.Open("sim", jit.Options{MaxMemory: 2 * table})
	require.NoError(t, err)
	defer func() { require.NoError(t, dev.Close()) }()
	compile := func() (*jit.Program, error) {
		ids, arch := tensor.Arange(2), fixture.Arch(m)
		return dev.Compile(nil, arch.Embedding.Weight.Value().Take(0, ids).Add(arch.Head.Weight.Value().Take(0, ids)))
	}
	fit, err := (*pretrained.Model)(m).Fit(t.Context(), dev, 0, compile)
	require.NoError(t, err)
	defer fit.Release()
	program, err := compile()
	require.NoError(t, err)
	_, err = program.Run(t.Context())
	require.NoError(t, err)
	require.Empty(t, notices)
	require.Zero(t, program.Memory().Streamed)
}
