package bench

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

func TestTheInstructionLoopDoesTheWorkThatItReports(t *testing.T) {
	for _, target := range []string{"sm_61", "sm_75", "sm_86", "sm_90"} { // the last runs the definition
		t.Run(target, func(t *testing.T) {
			dev, err := jit.Open("sim", jit.Options{Target: target})
			require.NoError(t, err)
			defer dev.Close()
			w := instructionLoop{words: 2048}.workload(2)
			sums := w.f([]val{tensor.FromSlice([]int8{1, -1, 1, 1, 2, -2, 2, 2}, 2, 4)})[0]
			require.NoError(t, dev.Run(t.Context(), sums))
			got, err := tensor.ToSlice[int32](sums)
			require.NoError(t, err)
			products := int32(w.Flops) / 2 / (2 * loopThreads) // of one thread
			want := slices.Concat(slices.Repeat([]int32{products}, loopThreads), slices.Repeat([]int32{4 * products}, loopThreads))
			assert.Equal(t, want, got)
		})
	}
}
