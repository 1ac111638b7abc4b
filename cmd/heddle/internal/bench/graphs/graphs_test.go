package graphs

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

// inPyTorch has the norm of each workload's last checked result, and the projection of its first, as printed by
//
//	python3 -m bench.peers.graphs --device cpu --dtype fp32 --small --eager NAME...
var inPyTorch = map[string]struct {
	result           int
	norm, projection float64
}{
	"colsum":              {0, 44.5016, -32.5705},
	"transpose":           {0, 40.3005, -29.9331},
	"argmax":              {0, 177.415, 100.574},
	"topk8":               {0, 11.5543, -7.97003},
	"batchnorm_nchw":      {3, 12.2553, 4.51284},
	"bmm_small":           {2, 302.589, -90.2523},
	"mlp_odd_adamw":       {0, 1.96902, -3.41044},
	"bert_layer":          {13, 23.0343, -7.36292},
	"vit_block":           {13, 11.46, 5.80865},
	"attn_bias":           {4, 5.2201, -6.92835},
	"embedding_bag":       {1, 13.9011, 14.9632},
	"segment_sum":         {0, 12.9732, 6.68129},
	"resnet_block":        {7, 14.2724, 7.46851},
	"resnet_block_im2col": {7, 14.2724, 7.46851},
	"stem_conv7_maxpool":  {1, 93.3814, 2.17024},
	"lstm_100":            {5, 2.00313, 0.369655},
	"resnet_block_taps":   {7, 14.2724, 7.46851},
	"sort":                {1, 1493.27, -7.40212},
	"cumsum":              {0, 197.604, -90.5693},
	"scatter_equal":       {0, 12.7433, -11.9754},
	"stencil":             {0, 0.756812, -0.0137071},
	"gru_200":             {5, 2.31922, 2.33312},
	"depthwise_conv":      {2, 51.0972, 4.39888},
	"nchw_to_nhwc":        {0, 17.6852, 35.2165},
	"matmul_fp32":         {0, 31.5326, -6.82144},
	"matmul_tf32":         {0, 31.5326, -6.82144},
	"deltanet":            {5, 0.421744, -4.1288},
	"deltanet_forward":    {0, 8.60493, -4.1288},
	"resnet18_infer":      {0, 3.13944, 0.0833978},
	"resnet18_train":      {1, 5.52739, -5.26435},
}

func TestResultsAgreeWithPyTorch(t *testing.T) {
	for _, w := range Workloads {
		t.Run(w.Name, func(t *testing.T) {
			r, err := w.Measure(t.Context(), Options{Device: "cpu", DType: tensor.F32, Small: true})
			require.NoError(t, err)
			want := inPyTorch[w.Name]
			assert.InEpsilon(t, want.norm, r.Norms[want.result], 1e-3)
			assert.InDelta(t, want.projection, r.Projection, 1e-3*float64(r.Norms[0]))
			assert.Positive(t, r.Time)
		})
	}
}

func TestTheSuiteAsksForTheseWorkloads(t *testing.T) {
	source, err := os.ReadFile("../../../../../bench/rows/core.py")
	require.NoError(t, err)
	var names []string
	for _, w := range Workloads {
		if !w.Model {
			names = append(names, w.Name)
		}
	}
	assert.Equal(t, names, strings.Fields(regexp.MustCompile(`GRAPH_NAMES = """([^"]*)`).FindStringSubmatch(string(source))[1]))
}

func TestSlowestKernelsComeFirst(t *testing.T) {
	w := Workload{build: bertLayer}
	r, err := w.Measure(t.Context(), Options{Device: "cpu", DType: tensor.F32, Small: true, Slowest: 4})
	require.NoError(t, err)
	require.Len(t, r.Slowest, 4)
	assert.True(t, slices.IsSortedFunc(r.Slowest, func(a, b jit.Kernel) int { return int(b.Time - a.Time) }))
}

func TestCompilingNeedsNoCard(t *testing.T) {
	w := Workload{build: columnSums}
	r, err := w.Measure(t.Context(), Options{Device: "none", Target: "sm_90", DType: tensor.BF16, Slowest: 1})
	require.NoError(t, err)
	assert.Positive(t, r.Launches)
	assert.Zero(t, r.Time)
}
