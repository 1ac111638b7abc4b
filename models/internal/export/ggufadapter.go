package export

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/family"
	"github.com/heddle-ml/heddle/models/internal/gguf"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// ggufAdapter writes the pairs alone. llama.cpp scales each by one alpha over its
// own rank, so whatever else goes into a scale is folded into B.
func (e *exporter) ggufAdapter() ([]weights.File, error) {
	kind, err := e.ggufType()
	if err != nil {
		return nil, err
	}
	if err := e.checkGGUFAdapter(); err != nil {
		return nil, err
	}
	element := gguf.F32
	if kind.usual == gguf.F16 || kind.usual == gguf.BF16 {
		element = kind.usual
	}
	f := e.newGGUF("adapter")
	f.Set("adapter.type", "lora")
	alpha := float64(max(e.adapter.Options().Rank, 1)) // a scale of 1 at the usual rank
	f.Set("adapter.lora.alpha", alpha)
	for _, m := range e.arch.All {
		if e.adapter.Pair(m) == nil || e.isStacked(m) {
			continue
		}
		if m.Block < 0 && !slices.Contains(e.arch.Tables(), m) || slices.Contains(e.arch.GGUF.IgnoredPairs, m.Leaf()) {
			return nil, fmt.Errorf("llama.cpp would ignore a LoRA pair on %s; export the whole model as gguf", m.Leaf())
		}
		if m.Kind == weights.Experts {
			e.addExpertPair(f, m, alpha, element)
		} else {
			e.addPair(f, m, alpha, element)
		}
	}
	for _, s := range e.arch.GGUF.Stacks {
		e.addStackPair(f, s, alpha, element)
	}
	files := []weights.File{{Name: ggufAdapterName, Write: f.Write}}
	// llama.cpp takes the template and the tokenizer's keys from the base, unless it is given others.
	chat, err := e.servedChat()
	if err != nil {
		return nil, err
	}
	if template := singleTemplate(chat.templates); template != "" {
		files = append(files, weights.TextFile(ggufTemplateName, template))
		// The options leave the folder's name out, since a shell might split or expand it.
		options := fmt.Sprintf("--lora %s --chat-template-file %s", ggufAdapterName, ggufTemplateName)
		if chat.turnedOff != nil {
			options += " " + chat.overrideOption(false)
		}
		e.notice("in the folder %s, run llama.cpp with %s; Ollama takes no adapters, so for it use --format gguf", e.dir, options)
	}
	return files, nil
}

// checkGGUFAdapter refuses an adapter that a GGUF of pairs cannot stand for.
func (e *exporter) checkGGUFAdapter() error {
	switch a := e.adapter; {
	case a == nil:
		return errors.New("the format gguf-lora needs an adapter")
	case a.ChangesVocabulary():
		return errors.New("a GGUF adapter cannot add or train tokens; export the whole model as gguf")
	case a.IsDoRA():
		return errors.New("a GGUF adapter cannot hold DoRA's magnitudes; export the whole model as gguf")
	case a.HasCopies():
		return errors.New("a GGUF adapter cannot hold modules_to_save; export the whole model as gguf")
	case e.arch.Tied && a.Pair(e.arch.Head) != nil:
		return errors.New("a GGUF adapter cannot change a head that is tied to the embedding; export the whole model as gguf")
	case e.arch.Tied && a.Pair(e.arch.Embedding) != nil:
		return errors.New("a GGUF adapter cannot change an embedding that is tied to the head; export the whole model as gguf")
	}
	if changed, err := e.changesBase(); err != nil {
		return err
	} else if changed {
		return errors.New("a GGUF adapter cannot hold this adapter's own embedding or head; export the whole model as gguf")
	}
	return nil
}

// changesBase reports whether the adapter's copy of a weight of the base, which PEFT saves
// beside pairs on the embedding or the head, has other values than the base has.
func (e *exporter) changesBase() (bool, error) {
	for _, m := range e.arch.Tables() {
		base, saved := m.Weight, e.adapter.Weight(m)
		if saved == base {
			continue
		}
		step := max(chunkElements/base.Shape[1], 1)
		for start := 0; start < base.Shape[0]; start += step {
			end := min(start+step, base.Shape[0])
			// Either may have been rounded to 16 bits, so both are.
			was, baseErr := e.compute(output{Stored: base.Stored}, tensor.BF16, start, end)
			is, savedErr := e.compute(output{Stored: saved.Stored}, tensor.BF16, start, end)
			if err := errors.Join(baseErr, savedErr); err != nil || !bytes.Equal(was, is) {
				return true, err
			}
		}
	}
	return false, nil
}

// addPair adds the pair of a linear layer or an embedding. If llama.cpp holds m in parts, each has a copy of A.
func (e *exporter) addPair(f *gguf.File, m *weights.Module, alpha float64, element gguf.Type) {
	pair := e.adapter.Pair(m)
	a, b := output{Stored: weights.Current(pair.A, tensor.F32)}, output{Stored: weights.Current(pair.B, tensor.F32)}
	rank := a.Shape[0]
	if m.Kind == weights.Embedding { // its rows are looked up
		a.Shape = []int{a.Shape[1], rank}
		a.Rows = func(start, end int) *tensor.Tensor { return pair.A.Value().T().Slice(0, start, end) }
	}
	c := e.arch.GGUF.Conversion(m)
	a = a.then(func(w *tensor.Tensor) *tensor.Tensor { return c.Inputs.Apply(w, 1) })
	b.whole = e.arch.GGUF.NeedsAllRows(m)
	b = b.then(func(w *tensor.Tensor) *tensor.Tensor {
		return c.Apply(w.MulConst(pair.Scale * float64(rank) / alpha))
	})
	parts := e.arch.GGUF.Parts(m)
	for i, name := range parts {
		e.addTensor(f, name+".weight.lora_a", a, element)
		e.addTensor(f, name+".weight.lora_b", b.part(i, len(parts)), element)
	}
}

// addExpertPair adds the pair of the experts m, for llama.cpp to scale by alpha over its
// rank. The pieces have their own rows of B, and each has a copy of A.
func (e *exporter) addExpertPair(f *gguf.File, m *weights.Module, alpha float64, element gguf.Type) {
	pair := e.adapter.Pair(m)
	a, b := pair.PerExpert(m.Shape[0])
	scaledB := scaled(b, pair.Scale*float64(a.Dim(1))/alpha)
	for _, piece := range e.arch.GGUF.Pieces(m, b.Shape()) {
		e.addTensor(f, piece.Name+".weight.lora_a", scaled(a, 1), element)
		f.Add(piece.Name+".weight.lora_b", element, piece.Shape, e.stream(scaledB.then(piece.Cut), tensor.F32, element.Encode))
	}
}

// isStacked reports whether the base GGUF holds m in one tensor with other modules.
func (e *exporter) isStacked(m *weights.Module) bool {
	return slices.ContainsFunc(e.arch.GGUF.Stacks, func(s family.Stack) bool { return slices.Contains(s.Modules, m) })
}

// addStackPair adds one pair for such a tensor, if any of its modules has one. Their As are
// stacked, and their Bs lie along a diagonal, for llama.cpp to scale by alpha over the summed rank.
func (e *exporter) addStackPair(f *gguf.File, s family.Stack, alpha float64, element gguf.Type) {
	var as, bs []*tensor.Tensor
	rank, rows := 0, 0
	for _, m := range s.Modules {
		if pair := e.adapter.Pair(m); pair != nil {
			as = append(as, pair.A.Value())
			b := e.arch.GGUF.Conversion(m).Apply(pair.B.Value().MulConst(pair.Scale))
			bs, rank = append(bs, b.Pad(0, rows, 0)), rank+b.Dim(1)
		}
		rows += m.Shape[0]
	}
	if rank == 0 {
		return
	}
	for i, b := range bs {
		bs[i] = b.Pad(0, 0, rows-b.Dim(0))
	}
	e.addTensor(f, s.Name+".weight.lora_a", scaled(tensor.Concat(0, as...), 1), element)
	e.addTensor(f, s.Name+".weight.lora_b", scaled(tensor.Concat(1, bs...), float64(rank)/alpha), element)
}
