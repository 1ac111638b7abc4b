package finetune

import (
	"fmt"
	"maps"
	"slices"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/tensor"
)

// A lossGraph builds an objective's loss for any bucket. It also packs the inputs of the
// programs that are made of it, and reads their results.
type lossGraph struct {
	*boundModel
	task      *task
	objective Objective
	groupRows int

	// What the objective asks for and returns. They are known once a graph has been built.
	inputs      []input
	lossUnit    unit
	metricUnits map[string]unit
}

// A unit says what the elements of a loss or a metric belong to. It is how many of them
// a group has, or perTarget.
type unit int

const perTarget unit = 0

// count returns the number of elements for m, without padding.
func (u unit) count(m microBatch) int {
	if u == perTarget {
		return m.targets
	}
	return len(m.groups) * int(u)
}

// A builtLoss is the graph for one bucket.
type builtLoss struct {
	*Outputs
	losses *tensor.Tensor   // with 0 for padding
	sums   []*tensor.Tensor // of the metrics, in the order of their names
}

func (g *lossGraph) build(b models.Bucket, pass models.Pass) (*builtLoss, error) {
	batch := b.Placeholders()
	if g.task.pairs {
		batch = b.PairPlaceholders()
	}
	out := &Outputs{Outputs: g.model.Forward(batch, pass), task: g.task, batch: batch, pass: pass, groups: b.Tokens / g.groupRows, rows: g.groupRows}
	losses, metrics := g.objective.Loss(out)
	built := &builtLoss{Outputs: out}
	var err error
	built.losses, g.lossUnit, err = out.withoutPadding("losses", losses)
	if err != nil {
		return nil, err
	}
	g.metricUnits = map[string]unit{}
	for _, name := range slices.Sorted(maps.Keys(metrics)) {
		values, u, err := out.withoutPadding(fmt.Sprintf("metric %q", name), metrics[name])
		if err != nil {
			return nil, err
		}
		g.metricUnits[name], built.sums = u, append(built.sums, autograd.StopGradient(values).Sum().Reshape(1))
	}
	g.inputs = out.inputs
	return built, nil
}

// withoutPadding returns x in F32 with 0 for padding, and what its elements belong to.
func (o *Outputs) withoutPadding(what string, x *tensor.Tensor) (*tensor.Tensor, unit, error) {
	isTarget, zero := o.batch.IsTarget(), tensor.Zeros(tensor.F32)
	switch {
	case x == nil:
		return nil, 0, fmt.Errorf("the objective returned nil as its %s", what)
	case slices.Equal(x.Shape(), isTarget.Shape()):
		return tensor.Where(isTarget, x.Cast(tensor.F32), zero), perTarget, nil
	case x.Rank() == 2 && x.Dim(0) == o.groups && x.Dim(1) > 0:
		isGroup := o.input(input{kind: rowIsReal}).Slice(1, 0, 1).Greater(zero)
		return tensor.Where(isGroup, x.Cast(tensor.F32), zero), unit(x.Dim(1)), nil
	}
	return nil, 0, fmt.Errorf("the objective returned the shape %v as its %s, which is neither [targets] nor [groups, n]: here [%d] or [%d n]",
		x.Shape(), what, isTarget.Dim(0), o.groups)
}

// programInputs returns the placeholders for which [lossGraph.pack] gives the values.
func (b *builtLoss) programInputs() []*tensor.Tensor {
	return append(b.batch.Tensors(), b.placeholders...)
}

// withMetrics returns the one result of a program: the elements of losses, and then the
// sum of each metric.
func (b *builtLoss) withMetrics(losses *tensor.Tensor) *tensor.Tensor {
	return tensor.Concat(0, append([]*tensor.Tensor{losses.Reshape(-1)}, b.sums...)...)
}

// pack lays out the rows of m, and returns the inputs of its program.
func (g *lossGraph) pack(m microBatch) (*models.Batch, []*tensor.Tensor, error) {
	batch, rows, groups := m.pack(g.task.pairs), slices.Concat(m.groups...), m.bucket().Tokens/g.groupRows
	tensors := batch.Tensors()
	for _, in := range g.inputs {
		var all []float32
		for i, row := range rows {
			values, err := in.of(row, i)
			if err != nil {
				return nil, nil, err
			}
			all = append(all, values...)
		}
		if in.perTarget() {
			tensors = append(tensors, batch.PerTarget(all))
		} else {
			padding := make([]float32, groups*g.groupRows-len(all))
			tensors = append(tensors, tensor.FromSlice(append(all, padding...), groups, g.groupRows))
		}
	}
	return batch, tensors, nil
}

// split parts a program's result for m into its losses and a tally of its metrics.
func (g *lossGraph) split(m microBatch, result []float32) (losses []float32, t tally) {
	losses = result[:len(result)-len(g.metricUnits)]
	for i, name := range slices.Sorted(maps.Keys(g.metricUnits)) {
		t.addMetric(name, mean{float64(result[len(losses)+i]), g.metricUnits[name].count(m)})
	}
	return losses, t
}
