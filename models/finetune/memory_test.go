package finetune

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/bytesize"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
)

// rowsOf returns a trial of one step, with four rows of about so many tokens.
func rowsOf(tokens int) *trial {
	tr := newTrial()
	tr.Batch, tr.Steps, tr.examples = 4, 1, nil
	for i := range tr.Batch {
		tr.examples = append(tr.examples, dataset.Example{Text: strings.Repeat("~", tokens-2-i)})
	}
	return tr
}

// Each budget is one byte less than the last plan needed.
func TestBudgetTakesTheCheapestStepsFirst(t *testing.T) {
	tr := rowsOf(256)
	var taken [][2]int
	var first Step
	for {
		r, err := tr.plan(t)
		if err != nil {
			require.ErrorIs(t, err, jit.ErrOutOfMemory)
			break
		}
		if r.plan.Streamed > 0 {
			break
		}
		require.NoError(t, r.Run(t.Context()), "a job that starts has room")
		require.LessOrEqual(t, r.dev.Stats().PeakBytes, r.plan.Bytes)
		taken = append(taken, [2]int{r.plan.PassTokens, r.plan.Recomputed})
		if len(taken) == 1 {
			first = r.steps[0]
		}
		require.InEpsilon(t, first.Loss, r.steps[0].Loss, 1e-6)
		require.InEpsilon(t, first.GradNorm, r.steps[0].GradNorm, 1e-5)
		tr.device.MaxMemory = r.plan.Bytes - 1
	}
	require.GreaterOrEqual(t, len(taken), 8)
	require.Equal(t, [][2]int{{1024, 0}, {896, 0}, {768, 0}, {640, 0}, {512, 0}, {384, 0}, {256, 0}, {256, 1}}, taken[:8])
}

func TestCPUKeepsItsMicroBatchesSmall(t *testing.T) {
	tr := rowsOf(512)
	tr.Batch, tr.examples = 8, append(tr.examples, tr.examples...)
	r, err := tr.plan(t)
	require.NoError(t, err)
	require.Equal(t, 2048, r.plan.PassTokens)
}

func TestRefusalNamesFlagsThatFit(t *testing.T) {
	tr := rowsOf(256)
	tr.Batch, tr.Recompute = 1, "off"
	r, err := tr.plan(t)
	require.NoError(t, err)
	for err == nil { // until not even streaming fits
		tr.device.MaxMemory = r.plan.Bytes - 1
		r, err = tr.plan(t)
	}
	require.ErrorIs(t, err, jit.ErrOutOfMemory)
	advice := regexp.MustCompile(`--recompute auto, or with --max-length (\d+), or with --max-memory ([\w.]+)`).FindStringSubmatch(err.Error())
	require.NotNil(t, advice, err)

	recomputed := *tr
	recomputed.Recompute = "auto"
	recomputed.run(t)

	length, err := strconv.Atoi(advice[1])
	require.NoError(t, err)
	shorter := *tr
	shorter.examples = rowsOf(length).examples
	shorter.run(t)

	memory, err := bytesize.Parse(advice[2])
	require.NoError(t, err)
	tr.device.MaxMemory = int(memory)
	tr.run(t)
}

func TestResumeKeepsTheMemoryPlan(t *testing.T) {
	tr := rowsOf(64)
	tr.Steps = 3
	roomy, err := tr.plan(t)
	require.NoError(t, err)
	tr.device.MaxMemory = roomy.plan.Bytes - 1
	want, tight := tr.unbroken(t)
	tr.interrupt(t, 1)

	tr.Resume, tr.device.MaxMemory = true, 0
	r := tr.interrupt(t, 2)
	require.Equal(t, tight.plan.PassTokens, r.plan.PassTokens)
	require.Less(t, r.plan.PassTokens, roomy.plan.PassTokens)
	require.Empty(t, r.notices)

	tr.device.MaxMemory = tight.plan.Bytes - 1
	tighter, err := tr.plan(t)
	require.NoError(t, err)
	require.Len(t, tighter.notices, 1)
	require.Contains(t, tighter.notices[0], "rounding will differ")
	require.NoError(t, tighter.Close())

	tr.device.MaxMemory = 0
	tr.run(t)
	requireSameResult(t, want, tr.Out)
}

func TestHostBudget(t *testing.T) {
	cpu, err := jit.Open("cpu")
	require.NoError(t, err)
	defer cpu.Close()
	total := cpu.Info().TotalMemory
	if total == 0 {
		t.Skip("this system does not say how much memory it has")
	}
	card, err := pretrained.HostBudget(jit.Info{ID: "cuda:0"})
	require.NoError(t, err)
	require.Positive(t, card)
	require.LessOrEqual(t, card, total-total/8)

	elsewhere, err := pretrained.HostBudget(jit.Info{ID: "none"})
	require.NoError(t, err)
	require.Equal(t, math.MaxInt, elsewhere)
}
