package finetune

import (
	"encoding/xml"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/checkpoint"
)

func TestPlotStaysInItsFrame(t *testing.T) {
	for name, c := range map[string]struct {
		steps int
		loss  func(step int) float64
	}{
		"one step":   {1, func(int) float64 { return 2 }},
		"all zero":   {5, func(int) float64 { return 0 }},
		"flat, huge": {5, func(int) float64 { return 1e30 }},
		"long":       {100_000, func(step int) float64 { return 12 / float64(step+1) }},
	} {
		t.Run(name, func(t *testing.T) {
			history := &checkpoint.State{Evaluations: []checkpoint.Evaluation{{Loss: c.loss(0)}}}
			for step := range c.steps {
				history.Steps = append(history.Steps, checkpoint.Step{Loss: c.loss(step)})
			}
			var svg struct {
				Curves []struct {
					Points string `xml:"points,attr"`
				} `xml:"polyline"`
			}
			drawn := plot(history)
			require.Less(t, len(drawn), 16<<10)
			require.NoError(t, xml.Unmarshal(drawn, &svg))
			require.Len(t, svg.Curves, 2)
			for _, curve := range svg.Curves {
				require.NotEmpty(t, curve.Points)
				for p := range strings.FieldsSeq(curve.Points) {
					var x, y float64
					_, err := fmt.Sscanf(p, "%f,%f", &x, &y)
					require.NoError(t, err)
					require.True(t, x >= plotLeft && x <= plotRight && y >= plotTop && y <= plotBottom, p)
				}
			}
		})
	}
}

func TestCardKeepsTextAsText(t *testing.T) {
	history := &checkpoint.State{Settings: []checkpoint.Setting{{Name: "--modules", Value: "a``<b>`"}}}
	page := string(modelCard(models.Origin{Model: "org/x\"\nevil", Revision: "main"}, "XForCausalLM", "rows\n\n<script>", history))
	require.Contains(t, page, `base_model: "org/x\"\nevil"`+"\n")
	require.Contains(t, page, `base = XForCausalLM.from_pretrained("org/x\"\nevil", revision="main")`+"\n")
	require.Contains(t, page, "of `\"rows\\n\\n<script>\"`.")
	require.Contains(t, page, "- --modules: ``` a``<b>` ```\n")
	require.Contains(t, string(modelCard(models.Origin{Model: "org/x:Q8_0", Revision: "main"}, "XForCausalLM", "", history)), `base_model: "org/x"`)
	require.NotContains(t, string(modelCard(models.Origin{Model: "/a/folder"}, "XForCausalLM", "", history)), "base_model")
}
