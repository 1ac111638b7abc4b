package finetune

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/autograd/optim"
	"github.com/heddle-ml/heddle/tensor"
)

func TestResumeWithMomentsOfEightBits(t *testing.T) {
	tr := newTrial()
	tr.Optimizer, tr.lora.Rank = "adamw8bit", 32 // which makes pairs large enough for codes
	tr.lora.Modules, tr.lora.ModulesToSave = []string{"q_proj"}, []string{"embed_tokens"}
	want, whole := tr.unbroken(t)
	meanOf := func(g *optim.AdamW) tensor.DType { return g.State()[1].Value().DType() }
	require.Equal(t, tensor.U8, meanOf(whole.params.groups[0]))
	require.Equal(t, tensor.F32, meanOf(whole.params.groups[1]), "the embedding's")

	tr.interrupt(t, 2)
	tr.Resume, tr.Optimizer = true, "adamw"
	_, err := tr.plan(t)
	require.ErrorContains(t, err, "--optimizer")
	tr.Optimizer = "adamw8bit"
	tr.run(t)
	requireSameResult(t, want, tr.Out)
}
