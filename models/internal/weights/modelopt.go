package weights

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

const (
	modelOptMethod = "modelopt"
	// modelOptConfigName is where earlier versions of NVIDIA's Model Optimizer put their settings.
	modelOptConfigName = "hf_quant_config.json"
)

// A modelOptAlgorithm says how a layer, or the whole model, is quantised.
type modelOptAlgorithm struct {
	Name  string `json:"quant_algo"`
	Group int    `json:"group_size"`
}

type modelOptConfig struct {
	modelOptAlgorithm
	Layers  map[string]modelOptAlgorithm `json:"quantized_layers"` // with MIXED_PRECISION
	Ignore  []string                     `json:"ignore"`
	Exclude []string                     `json:"exclude_modules"`
	Nested  *modelOptConfig              `json:"quantization"` // in modelOptConfigName
}

var modelOptNVFP4 = scheme{code: e2m1, block: [2]int{1, nvfp4Block}, scale: e4m3Scales, factor: "_scale_2"}

// modelOptSchemes are by quant_algo. Some differ only in how a server would round activations.
var modelOptSchemes = map[string]scheme{
	"FP8":                       {code: e4m3},
	"FP8_PER_CHANNEL_PER_TOKEN": {code: e4m3, block: [2]int{1, 0}},
	"FP8_PB_WO":                 {code: e4m3, block: [2]int{128, 128}},
	"MXFP8":                     {code: e4m3, block: [2]int{1, mxBlock}, scale: e8m0Scales},
	"NVFP4":                     modelOptNVFP4,
	"W4A16_NVFP4":               modelOptNVFP4,
}

func parseModelOpt(q *Quantization) error {
	var c modelOptConfig
	if err := pyjson.Unmarshal(q.text, &c); err != nil {
		return err
	}
	c = pyjson.ValueOr(c.Nested, c)
	q.ignores = matcher(globs(slices.Concat(c.Ignore, c.Exclude)))
	if c.Name != "MIXED_PRECISION" {
		return c.addTo(q, Tensor.isLinear)
	}
	var algorithms []modelOptAlgorithm
	layers := map[modelOptAlgorithm][]string{}
	for _, name := range slices.Sorted(maps.Keys(c.Layers)) {
		a := c.Layers[name]
		if layers[a] == nil {
			algorithms = append(algorithms, a)
		}
		layers[a] = append(layers[a], name)
	}
	for _, a := range algorithms {
		if err := a.addTo(q, matcher(globs(layers[a]))); err != nil {
			return err
		}
	}
	return nil
}

func (a modelOptAlgorithm) addTo(q *Quantization, targets func(Tensor) bool) error {
	s, ok := modelOptSchemes[strings.ToUpper(a.Name)]
	switch {
	case !ok:
		return fmt.Errorf("the quant_algo %.50q is not supported; these are: %s", a.Name, pyjson.Choices(modelOptSchemes))
	case a.Group < 0:
		return fmt.Errorf("group_size is %d; it must be positive", a.Group)
	case s.code == e2m1:
		s.block[1] = cmp.Or(a.Group, nvfp4Block)
	}
	s.scales, s.targets = scaleSuffix, targets
	q.schemes = append(q.schemes, s)
	return nil
}
