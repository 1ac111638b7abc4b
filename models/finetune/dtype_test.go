package finetune

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/tensor"
)

func TestAutoDType(t *testing.T) {
	for _, c := range []struct {
		device, target string
		overflows      bool
		want           tensor.DType
	}{
		{"cpu", "", false, tensor.F32},
		{"none", "sm_60", false, tensor.BF16},
		{"none", "sm_61", false, tensor.BF16},
		{"none", "sm_70", false, tensor.F16},
		{"none", "sm_75", false, tensor.F16},
		{"none", "sm_75", true, tensor.BF16},
		{"none", "sm_80", false, tensor.BF16},
		{"none", "sm_120", true, tensor.BF16},
	} {
		dev, err := jit.Open(c.device, jit.Options{Target: c.target})
		require.NoError(t, err)
		got, _ := AutoDType(dev.Info(), models.Config{OverflowsF16: c.overflows})
		require.Equal(t, c.want, got, c)
		require.NoError(t, dev.Close())
	}
}
