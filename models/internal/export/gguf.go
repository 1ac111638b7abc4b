package export

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/family"
	"github.com/heddle-ml/heddle/models/internal/gguf"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/models/tokenizer"
	"github.com/heddle-ml/heddle/tensor"
)

const (
	ggufModelName    = "model.gguf"
	ggufAdapterName  = "adapter.gguf"
	ggufTemplateName = "adapter.jinja"
)

// A ggufType is a value of Options.Type.
type ggufType struct {
	fileType      int       // general.file_type
	usual, finest gguf.Type // for most matrices, and for those that matter most
}

var ggufTypes = map[string]ggufType{
	"F32":    {0, gguf.F32, gguf.F32},
	"F16":    {1, gguf.F16, gguf.F16},
	"BF16":   {32, gguf.BF16, gguf.BF16},
	"Q8_0":   {7, gguf.Q8, gguf.Q8},
	"Q4_K_M": {15, gguf.Q4K, gguf.Q6K},
}

func (e *exporter) ggufType() (ggufType, error) {
	t, ok := ggufTypes[strings.ToUpper(e.Type)]
	if !ok {
		return t, fmt.Errorf("there is no GGUF type %q; these exist: %s", e.Type, pyjson.Choices(ggufTypes))
	}
	return t, nil
}

var phi3Name = regexp.MustCompile(`(?i)(phi)-?3`)

// ggufName returns general.name. If that says "phi3", llama.cpp makes special tokens
// strip the white space after them, as Phi-3's do, and fails to load without Phi-3's
// tokens. So the name must say so for that tokenizer, and for no other.
func ggufName(model string, tok *tokenizer.Tokenizer) string {
	name := phi3Name.ReplaceAllString(filepath.Base(model), "${1}_3")
	for _, text := range []string{"<unk>", "<s>", "</s>", "<|endoftext|>", "<|end|>\n"} {
		if tokens, err := tok.Tokenize(text); err != nil || len(tokens) != 1 {
			return name
		}
	}
	return name + " (phi3)"
}

func (e *exporter) newGGUF(kind string) *gguf.File {
	f := &gguf.File{}
	f.Set("general.architecture", e.arch.GGUF.Architecture)
	f.Set("general.type", kind)
	f.Set("general.name", ggufName(e.model.Base().Origin.Model, e.tokenizer))
	f.Set("general.quantization_version", 2)
	return f
}

func (e *exporter) ggufModel() ([]weights.File, error) {
	g := e.arch.GGUF
	kind, err := e.ggufType()
	if err != nil {
		return nil, err
	}
	if g.TiedOnly && !e.tied() {
		return nil, fmt.Errorf("llama.cpp's %s has no head apart from its embedding, and this model's differ; export it as merged", g.Architecture)
	}
	f := e.newGGUF("model")
	f.Set("general.file_type", kind.fileType)
	e.describeArchitecture(f, g)
	e.describeTokenizer(f)
	chat, err := e.modelChat()
	if err != nil {
		return nil, err
	}
	chat.describe(f)
	widened := 0
	for _, t := range e.mergedTensors() {
		if pieces := g.Pieces(t.module, t.Shape); pieces != nil {
			widened += e.addPieces(f, t, pieces, e.matrixType(kind, t.module))
			continue
		}
		element := gguf.F32
		if len(t.Shape) == 2 && !t.module.Gate {
			wanted := e.matrixType(kind, t.module)
			element = wanted.Fitting(t.Shape[1])
			if element != wanted {
				widened++
			}
		}
		if t.module.Kind == weights.Conv && t.suffix == ".weight" { // llama.cpp has no axis for its one input channel
			t.Shape = []int{t.Shape[0], t.Shape[2]}
		}
		t.whole = t.whole || g.NeedsAllRows(t.module)
		c := g.Conversion(t.module)
		convert := func(w *tensor.Tensor) *tensor.Tensor { return c.Apply(c.Inputs.Apply(w, 1)) }
		converted, parts := t.then(convert), g.Parts(t.module)
		if shape := g.Shapes[t.module]; shape != nil {
			f.Add(parts[0]+t.suffix, element, shape, e.stream(converted, tensor.F32, element.Encode))
			continue
		}
		for i, name := range parts {
			e.addTensor(f, name+t.suffix, converted.part(i, len(parts)), element)
		}
	}
	if widened > 0 {
		e.notice("%d matrices have rows that %s's blocks do not divide, and are stored with more bits", widened, e.Type)
	}
	return []weights.File{{Name: ggufModelName, Write: f.Write}, e.modelfile(chat)}, nil
}

// describeArchitecture writes what the family says. llama-server and Ollama both keep to
// the context that a GGUF gives, so that is one on which llama.cpp is exact.
func (e *exporter) describeArchitecture(f *gguf.File, g *family.GGUF) {
	length := g.ExactContext
	if length < g.Context && e.Approximate {
		e.differs(fmt.Sprintf("llama.cpp cannot apply this model's sliding window, which matters beyond %d tokens", length))
		length = g.Context
	} else if length < g.Context {
		e.notice("llama.cpp cannot apply this model's sliding window, so the GGUF's context is %d tokens; --approximate keeps all %d", length, g.Context)
	}
	sizes := []family.Key{{Name: "block_count", Value: e.arch.Layers}, {Name: "context_length", Value: length}, {Name: "vocab_size", Value: e.model.Vocabulary(e.adapter)}}
	for _, key := range append(sizes, g.Keys...) {
		f.Set(g.Architecture+"."+key.Name, key.Value)
	}
	for _, t := range g.Tensors {
		values := t.Value.([]float32)
		rows := func(start, end int) *tensor.Tensor { return tensor.FromSlice(values[start:end]) }
		e.addTensor(f, t.Name+".weight", output{Stored: weights.Stored{Shape: []int{len(values)}, Rows: rows}}, gguf.F32)
	}
	for _, how := range g.Differences {
		e.differs(how)
	}
	for _, notice := range g.Notices {
		e.notice("%s", notice)
	}
}

// matrixType gives more bits to the matrices that get them in llama.cpp's Q4_K_M: the
// head, and v_proj and down_proj in the first and last eighth of the blocks and in
// every third block between.
func (e *exporter) matrixType(kind ggufType, m *weights.Module) gguf.Type {
	i, n := m.Block, e.arch.Layers
	sensitive := slices.Contains([]string{"v_proj", "qkv_proj", "down_proj", "output_linear"}, m.Leaf()) && (i < n/8 || i >= 7*n/8 || (i-n/8)%3 == 2)
	if sensitive || m == e.arch.Head || m == e.arch.Embedding && e.tied() {
		return kind.finest
	}
	return kind.usual
}

func (e *exporter) addTensor(f *gguf.File, name string, t output, element gguf.Type) {
	f.Add(name, element, t.Shape, e.stream(t, tensor.F32, element.Encode))
}

// addPieces adds the pieces that llama.cpp holds t in, and returns how many of them need more bits than wanted.
func (e *exporter) addPieces(f *gguf.File, t output, pieces []family.Piece, wanted gguf.Type) (widened int) {
	t.whole = t.whole || t.module.Kind != weights.Experts
	for _, piece := range pieces {
		name, element := piece.Name+".bias", gguf.F32
		if len(piece.Shape) == 3 {
			name, element = piece.Name+".weight", wanted.Fitting(piece.Shape[2])
			if element != wanted {
				widened++
			}
		}
		f.Add(name, element, piece.Shape, e.stream(t.then(piece.Cut), tensor.F32, element.Encode))
	}
	return widened
}
