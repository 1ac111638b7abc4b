package family_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

func TestMistral3IsItsTextModel(t *testing.T) {
	cases, dev := fixture.Cases(t), fixture.OpenCPU(t)
	for _, name := range []string{"ministral3", "mistral"} {
		text, nested := fixture.Config(cases[name].Config), fixture.Tensors{}
		for _, other := range []string{"vision_tower.ln_pre.weight", "multi_modal_projector.norm.weight"} {
			nested[other] = fixture.NamedTensor(other, []int{4}, 1)
		}
		for path, w := range fixture.WeightsFor(t, text) {
			nested["language_model."+path] = w
		}
		dir := fixture.Folder(t, weights.JSONFile(weights.ConfigName, fixture.Object{"model_type": "mistral3", "text_config": text}), nested.File(weights.SafetensorsName))
		require.InEpsilonSlice(t, cases[name].Losses, fixture.RowLosses(t, dev, fixture.Load(t, dir), models.Pass{}, fixture.Pack(fixture.Rows)), 1e-5, name)

		dir, _ = fixture.Export(t, dev, fixture.Load(t, dir), models.DefaultExportOptions())
		merged := fixture.Load(t, dir)
		require.InEpsilonSlice(t, cases[name].Losses, fixture.RowLosses(t, dev, merged, models.Pass{}, fixture.Pack(fixture.Rows)), 1e-5, name)
		require.Len(t, (*pretrained.Model)(merged).Kept(), 2, "a merged export keeps the vision tower")
	}
}
