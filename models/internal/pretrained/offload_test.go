package pretrained

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

func TestCanOffload(t *testing.T) {
	for device, want := range map[string]bool{"sim": true, "cpu": false} {
		dev, err := jit.Open(device)
		require.NoError(t, err)
		require.Equal(t, want, CanOffload(t.Context(), dev, []*tensor.Var{tensor.NewVar("table", tensor.Zeros(tensor.U8, 1<<16))}), device)
		require.Zero(t, dev.Stats().Bytes, "the trial is freed")
		require.NoError(t, dev.Close())
	}
}
