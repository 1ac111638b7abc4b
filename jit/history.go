package jit

import (
	"slices"
	"weak"

	"github.com/heddle-ml/heddle/internal/ir"
)

// A result keeps its history, the graph that computed it, for a short while. A
// program can thus run its logits to log them, and still take their gradient.
// History keeps the graph's inputs alive, so both of these bound it. They are in
// the documentation of Device.Run.
const (
	maxHistoryRuns  = 16
	maxHistoryBytes = 64 << 20
)

// A history lists the newest runs of graphs, from the oldest on.
type history struct {
	runs  []runHistory
	bytes int // of all runs
}

type runHistory struct {
	results []weak.Pointer[ir.Result] // so that dropping a result drops its history
	bytes   int                       // of the tensors that their history keeps alive
}

// add records a run whose outputs are not settled yet. A run with updates ends a
// training step, and its results keep no history.
func (h *history) add(nodes *ir.Bindings, outputs []*buffer) {
	var run runHistory
	for _, n := range nodes.Params {
		if n.Def().Op != ir.OpVar {
			run.bytes += n.Bytes()
		}
	}
	if len(outputs) > 1 { // the history of one may include the others
		for _, n := range nodes.Outputs {
			run.bytes += n.Bytes()
		}
	}
	for i, b := range outputs {
		if b.result != nil && len(nodes.Assigns) == 0 && run.bytes <= maxHistoryBytes {
			b.result.History.Store(nodes.Outputs[i].Def())
			run.results = append(run.results, weak.Make(b.result))
		}
	}
	if run.results == nil {
		run.bytes = 0
	}
	h.runs, h.bytes = append(h.runs, run), h.bytes+run.bytes
	for len(h.runs) > maxHistoryRuns || h.bytes > maxHistoryBytes {
		h.dropOldest()
	}
}

func (h *history) dropOldest() {
	for _, p := range h.runs[0].results {
		if r := p.Value(); r != nil {
			r.History.Store(nil)
		}
	}
	h.bytes -= h.runs[0].bytes
	h.runs = slices.Delete(h.runs, 0, 1)
}

// setLineage tells the outputs of a run what they were computed from.
func setLineage(outputs []*buffer, ancestors []ir.Ancestor) {
	if len(ancestors) == 0 {
		return
	}
	lineage := ir.NewLineage(ancestors)
	for i, b := range outputs {
		b.result = &ir.Result{Lineage: lineage, Output: i}
	}
}
