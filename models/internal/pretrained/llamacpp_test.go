package pretrained_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/fixture"
)

func llamaCpp(t *testing.T, program string, args ...string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil || os.Getenv("HEDDLE_SLOW") != "1" {
		t.Skipf("needs HEDDLE_SLOW=1, and llama.cpp's %s on the PATH", program)
	}
	out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

// TestWeightsAreThoseThatLlamaCppDequantises has llama.cpp quantise a model, and then write it as F32 again.
func TestWeightsAreThoseThatLlamaCppDequantises(t *testing.T) {
	llamaCpp(t, "llama-gguf-split", "--version")
	dev, batch := fixture.OpenCPU(t), fixture.Pack(fixture.Rows)
	_, file := exportGGUF(t, wideHybrid, "F32")
	for _, kind := range []string{"Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K_M", "Q4_K_M", "Q5_K_M", "IQ4_NL", "IQ4_XS", "MXFP4_MOE", "BF16"} {
		t.Run(kind, func(t *testing.T) {
			dir := t.TempDir()
			packed, floats := filepath.Join(dir, "packed.gguf"), filepath.Join(dir, "floats.gguf")
			llamaCpp(t, "llama-quantize", file, packed, kind, "1")
			llamaCpp(t, "llama-quantize", "--allow-requantize", packed, floats, "F32", "1")
			llamaCpp(t, "llama-gguf-split", "--split-max-tensors", "20", packed, filepath.Join(dir, "split"))
			parts, err := filepath.Glob(filepath.Join(dir, "split-*"))
			require.NoError(t, err)
			m, want := fixture.Load(t, parts[0]), fixture.Load(t, floats)
			for _, leaf := range []string{"embed_tokens", "in_proj_qkv", "linear_attn.out_proj", "v_proj", "experts.gate_up_proj", "experts.down_proj", "lm_head"} {
				w := fixture.Module(m, leaf).Weight
				require.Equal(t, kind != "BF16", w.Packed(), leaf)
				require.Zero(t, fixture.Distance(fixture.Values(t, dev, fixture.Module(want, leaf).Weight.Floats()), fixture.Values(t, dev, w.Floats())), leaf)
			}
			require.InEpsilonSlice(t, fixture.RowLosses(t, dev, want, models.Pass{}, batch), fixture.RowLosses(t, dev, m, models.Pass{}, batch), 1e-5)
		})
	}
}
