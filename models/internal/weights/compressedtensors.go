package weights

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// compressedConfig is the quantization_config of compressed-tensors, which llm-compressor writes.
type compressedConfig struct {
	Format string `json:"format"`
	Status string `json:"quantization_status"`
	Groups map[string]struct {
		Targets []string           `json:"targets"`
		Format  string             `json:"format"`
		Weights *compressedWeights `json:"weights"` // nil if only activations are quantised
	} `json:"config_groups"`
	Ignore   []string `json:"ignore"`
	Sparsity struct {
		Format string `json:"format"`
	} `json:"sparsity_config"`
	Transforms struct {
		Groups map[string]struct {
			Apply []struct {
				Location string `json:"location"`
			} `json:"apply"`
		} `json:"config_groups"`
	} `json:"transform_config"`
}

type compressedWeights struct {
	Bits      int    `json:"num_bits"`
	Type      string `json:"type"`
	Symmetric *bool  `json:"symmetric"`
	Strategy  string `json:"strategy"`
	Group     int    `json:"group_size"`
	Block     []int  `json:"block_structure"`
}

const packQuantized = "pack-quantized"

var compressedFormats = []string{
	"float-quantized", "int-quantized", "mixed-precision", "mxfp4-pack-quantized", "mxfp8-quantized", "naive-quantized", "nvfp4-pack-quantized", packQuantized,
}

func parseCompressedTensors(q *Quantization) error {
	var c compressedConfig
	if err := cmp.Or(pyjson.Unmarshal(q.text, &c), c.check()); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(c.Groups)) {
		g := c.Groups[name]
		if g.Weights == nil {
			continue
		}
		s, err := g.Weights.scheme(cmp.Or(g.Format, c.Format))
		if err != nil {
			return fmt.Errorf("the group %.50q: %w", name, err)
		}
		s.targets = compressedMatcher(g.Targets)
		if slices.Contains(g.Targets, "Linear") { // a name or a pattern overrules a class
			q.schemes = append(q.schemes, s)
		} else {
			q.schemes = slices.Insert(q.schemes, 0, s)
		}
	}
	q.ignores = compressedMatcher(c.Ignore)
	return nil
}

func (c *compressedConfig) check() error {
	if format := cmp.Or(c.Sparsity.Format, "dense"); format != "dense" {
		return fmt.Errorf("the sparsity format %.50q is not supported", format)
	}
	for _, g := range c.Transforms.Groups {
		for _, t := range g.Apply {
			if !strings.HasPrefix(t.Location, "weight_") { // those are already in the weights
				return fmt.Errorf("a transform_config that rotates activations, at %.50q, is not supported", t.Location)
			}
		}
	}
	return nil
}

func (w *compressedWeights) scheme(format string) (s scheme, err error) {
	s = scheme{code: codeType{w.Bits, w.Type == "float"}, asymmetric: !pyjson.ValueOr(w.Symmetric, true), scales: scaleSuffix}
	s.block, err = w.block()
	isInt := cmp.Or(w.Type, "int") == "int"
	switch {
	case err != nil:
	case !slices.Contains(compressedFormats, format):
		err = fmt.Errorf("the format %.50q is not supported; these are: %s", format, strings.Join(compressedFormats, ", "))
	case s.code.float && s.asymmetric:
		err = errors.New("floats with zero points are not supported")
	case s.code == e2m1 && w.Group == mxBlock:
		s.codes, s.scale = packedSuffix, e8m0Scales
	case s.code == e2m1:
		s.codes, s.scale, s.factor, s.divides = packedSuffix, e4m3Scales, "_global_scale", true
	case s.code == e4m3 && format == "mxfp8-quantized":
		s.scale = e8m0Scales
	case s.code == e4m3, isInt && w.Bits == 8 && format != packQuantized:
	case isInt && (w.Bits == 2 || w.Bits == 4 || w.Bits == 8) && (format == packQuantized || format == "mixed-precision"):
		s.codes = packedSuffix
	default:
		err = fmt.Errorf("weights of %d bits and the type %.50q are not supported in the format %s", w.Bits, w.Type, format)
	}
	return s, err
}

// block returns the sizes that share a scale. Without a strategy, group_size implies one.
func (w *compressedWeights) block() ([2]int, error) {
	switch strategy := strings.ToLower(w.Strategy); {
	case strategy == "block" && isBlock(w.Block):
		return [2]int(w.Block), nil
	case strategy == "channel", strategy == "" && w.Group == -1:
		return [2]int{1, 0}, nil
	case strategy == "tensor", strategy == "" && w.Group == 0:
		return [2]int{}, nil
	case (strategy == "group" || strategy == "tensor_group" || strategy == "") && w.Group > 0:
		return [2]int{1, w.Group}, nil
	}
	return [2]int{}, fmt.Errorf("the strategy %.50q is not supported with the group_size %d and the block_structure %.50s", w.Strategy, w.Group, fmt.Sprint(w.Block))
}
