package score

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/internal/fixture"
)

func setUp(t *testing.T, rows int) (*models.Engine, *dataset.Dataset, EvaluateOptions) {
	m := fixture.Load(t, fixture.ModelFolder(t, fixture.Object{"num_hidden_layers": 1}))
	engine, err := m.NewEngine(t.Context(), fixture.OpenCPU(t), models.EngineOptions{MaxSequences: 64})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, engine.Close()) })
	var file strings.Builder
	for i := range rows {
		fmt.Fprintf(&file, `{"prompt": "%d", "answer": %[1]d}`+"\n", i)
	}
	o := dataset.Options{Prompts: dataset.OnlyPrompts, PromptFormat: "plain", CacheDir: "off"}
	data, err := dataset.Read(t.Context(), "rows.jsonl", strings.NewReader(file.String()), m.Tokenizer(), o)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, data.Close()) })
	generate := m.DefaultGenerateOptions()
	generate.MaxTokens, generate.MinTokens = 1, 1
	return engine, data, EvaluateOptions{Generate: generate}
}

func TestEvaluateReportsInOrderWhileItScores(t *testing.T) {
	const rows = promptsAtOnce + 3
	engine, data, o := setUp(t, rows)
	reported, progress, other := 0, 0, make(chan struct{})
	o.OnRow = func(r Result) error {
		assert.Equal(t, []any{reported, fmt.Sprint(reported), 1}, []any{r.Row, r.Prompt.Answer, len(r.IDs)})
		reported++
		return nil
	}
	o.Progress = func(done, total int) { progress = done * 100 / total }
	summary, err := Evaluate(t.Context(), engine, data, Func(func(_ context.Context, s Sample) (float64, error) {
		switch s.Prompt.Answer {
		case "0": // ends only if a much later row is generated and scored meanwhile
			<-other
			return rows, nil
		case "1000":
			close(other)
		}
		return 1, nil
	}), o)
	require.NoError(t, err)
	assert.Equal(t, Summary{Score: float64(2*rows-1) / rows, Prompts: rows, Cut: rows}, summary)
	assert.Equal(t, []int{rows, 100}, []int{reported, progress})
}

func TestEvaluateEndsAtAScorersFault(t *testing.T) {
	engine, data, o := setUp(t, 200)
	broken := errors.New("broken")
	_, err := Evaluate(t.Context(), engine, data, Func(func(context.Context, Sample) (float64, error) { return 0, broken }), o)
	assert.ErrorIs(t, err, broken)
	_, err = Evaluate(t.Context(), engine, data, Func(func(context.Context, Sample) (float64, error) { return math.NaN(), nil }), o)
	assert.ErrorContains(t, err, "a score of NaN")
}

func TestEvaluateLeavesOutWhatIsNotScored(t *testing.T) {
	engine, data, o := setUp(t, 3)
	scores := map[string]float64{"0": 1, "2": 4}
	scorer := Func(func(_ context.Context, s Sample) (float64, error) {
		if score, ok := scores[s.Prompt.Answer]; ok {
			return score, nil
		}
		return 0, ErrNotApplicable
	})
	summary, err := Evaluate(t.Context(), engine, data, scorer, o)
	require.NoError(t, err)
	assert.Equal(t, Summary{Score: 2.5, Prompts: 3, Cut: 3, Unscored: 1}, summary)
	clear(scores)
	_, err = Evaluate(t.Context(), engine, data, scorer, o)
	assert.ErrorContains(t, err, "applies to none")
}
