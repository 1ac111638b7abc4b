package weights

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// quantizeConfigName is where AutoGPTQ put what is now config.json's quantization_config.
const quantizeConfigName = "quantize_config.json"

// A Quantization is the quantization_config of a quantised checkpoint.
type Quantization struct {
	Method string `json:"quant_method"`

	// Of bitsandbytes, whose weights each bring the rest of their settings.
	FourBits  bool `json:"load_in_4bit"`
	EightBits bool `json:"load_in_8bit"`

	// Of GPTQ and AWQ. Three keys have served for the format.
	Bits             int    `json:"bits"`
	Group            int    `json:"group_size"`
	CheckpointFormat string `json:"checkpoint_format"`
	Format           string `json:"format"`
	Version          string `json:"version"`
	ZeroPoint        *bool  `json:"zero_point"`
	Rotation         string `json:"rotation"`

	// Of block-scaled FP8.
	Block       []int  `json:"weight_block_size"`
	FloatFormat string `json:"fmt"`
	ExpertType  string `json:"expert_dtype"`

	Skipped []string `json:"modules_to_not_convert"`

	text    []byte // for the methods that have a struct of their own
	schemes []scheme
	ignores func(Tensor) bool // whether the config keeps a weight in floats
}

// A quantMethod reads the checkpoints of one quant_method.
type quantMethod struct {
	// parse checks the settings, and sets the schemes.
	parse func(q *Quantization) error
	// take returns nil for a weight that the checkpoint holds as floats.
	take func(r *partReader, q *Quantization) (*Weight, error)
}

var quantMethods = map[string]quantMethod{
	bitsAndBytesMethod:   {parseBitsAndBytes, takeBitsAndBytes},
	"gptq":               {parseGPTQ, takeGPTQ},
	"awq":                {parseAWQ, takeAWQ},
	fp8Method:            {parseFP8, takeScaled},
	"mxfp4":              {parseMXFP4, takeScaled},
	"compressed-tensors": {parseCompressedTensors, takeScaled},
	modelOptMethod:       {parseModelOpt, takeScaled},
}

// ParseQuantization returns nil for null or no text, which is a checkpoint of floats.
func ParseQuantization(text []byte) (*Quantization, error) {
	if len(text) == 0 || string(text) == "null" {
		return nil, nil
	}
	q := &Quantization{Bits: 4, Group: 128, Block: []int{128, 128}, text: text}
	err := pyjson.Unmarshal(text, q) // another method's keys may have other types, so name it first
	var keys pyjson.Fields
	_ = pyjson.Unmarshal(text, &keys) // err has any fault
	switch {
	case q.Method != "": // the earliest files of these three name none
	case q.FourBits || q.EightBits:
		q.Method = bitsAndBytesMethod
	case keys["quant_algo"] != nil || keys["quantization"] != nil:
		q.Method = modelOptMethod
	default:
		q.Method = "gptq"
	}
	method, ok := quantMethods[q.Method]
	if !ok {
		return nil, fmt.Errorf("the quant_method %.50q is not supported; these are: %s", q.Method, pyjson.Choices(quantMethods))
	}
	var skipped []string
	for _, pattern := range q.Skipped { // which may be any run of a name's parts
		skipped = append(skipped, `(?:.*\.)?`+pattern+`(?:\.|$)`)
	}
	q.ignores = matcher(skipped)
	if err == nil {
		err = method.parse(q)
	}
	if err != nil {
		return nil, fmt.Errorf("quantisation by %s: %w", q.Method, err)
	}
	return q, nil
}

// Quantization returns the format of c, or nil if it holds floats. declared is the
// format that config.json gives, or nil.
func (c *Checkpoint) Quantization(declared *Quantization) (*Quantization, error) {
	if declared != nil {
		return declared, nil
	}
	names := slices.Collect(maps.Keys(c.Tensors))
	// Some quantisers keep their settings in a file of their own. A suffix of a tensor's name tells which.
	for _, own := range []struct{ suffix, file string }{{groupCodes, quantizeConfigName}, {".weight" + scaleSuffix, modelOptConfigName}} {
		if !slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, own.suffix) }) {
			continue
		}
		q, err := ParseFile(c.source, own.file, ParseQuantization)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s has quantised weights, but no quantization_config and no %s", c.source.Label, own.file)
		}
		return q, err
	}
	return nil, nil
}
