package finetune

import (
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/tensor"
)

// Outputs are the model's results for a micro-batch, as tensors of a graph that is
// being built. The embedded methods give hidden states and log-probabilities.
//
// A tensor of the shape [targets] has an element for each target of each row. One of the
// shape [groups, rows] has an element for each row, where rows is [Description.GroupRows].
// Both are padded, by an amount that differs between micro-batches.
type Outputs struct {
	*models.Outputs

	task         *task
	batch        *models.Batch
	pass         models.Pass
	groups, rows int
	inputs       []input          // that the loss has asked for
	placeholders []*tensor.Tensor // of inputs
	others       []*boundModel    // that the loss has passed to Of
}

// RowSums adds up x, which is [targets], over each row, and returns F32 [groups, rows].
func (o *Outputs) RowSums(x *tensor.Tensor) *tensor.Tensor {
	x = tensor.Where(o.batch.IsTarget(), x.Cast(tensor.F32), tensor.Zeros(tensor.F32))
	return tensor.Zeros(tensor.F32, o.groups*o.rows).ScatterAdd(0, o.rowOfTarget(), x).Reshape(o.groups, o.rows)
}

// RowLengths returns the number of each row's targets, or 1 if that is 0: F32 [groups, rows].
func (o *Outputs) RowLengths() *tensor.Tensor {
	return o.input(input{kind: rowLength}).Maximum(tensor.Full(tensor.F32, 1))
}

// PerTarget gives each target the element of x, which is [groups, rows], for its row.
func (o *Outputs) PerTarget(x *tensor.Tensor) *tensor.Tensor {
	return x.Expand(o.groups, o.rows).Reshape(-1).Take(0, o.rowOfTarget())
}

// Value returns each row's [Row.Values] of that name: F32 [groups, rows], with 0 for padding.
func (o *Outputs) Value(name string) *tensor.Tensor { return o.input(input{rowValue, name}) }

// TargetValue returns the rows' [Row.TargetValues] of that name: F32 [targets], with 0 for padding.
func (o *Outputs) TargetValue(name string) *tensor.Tensor { return o.input(input{targetValue, name}) }

// Of returns the results of another model for the same rows, with no dropout. The model
// must be on the job's device or on none yet, and adapter may be nil. Its weights are streamed or sharded
// as the job's frozen ones are. With [Description.SharedPrompt] it must share prompts if the job's model does.
func (o *Outputs) Of(model *models.Model, adapter *models.Adapter) *models.Outputs {
	o.others = append(o.others, boundTo(o.task.dev, model, adapter))
	return model.Forward(o.batch, models.Pass{Adapter: adapter, MLPTokens: o.pass.MLPTokens, LossRows: o.pass.LossRows, MaxLength: o.pass.MaxLength})
}

// Reference is [Outputs.Of] for the model as it was before the first step. That takes a copy of what
// is trained, and a forward pass in each step. Where the rows are known beforehand and their sums will do,
// [Batch.Reference] needs neither.
func (o *Outputs) Reference() *models.Outputs {
	reference := o.task.referenceModel()
	return o.Of(reference.model, reference.adapter)
}

func (o *Outputs) rowOfTarget() *tensor.Tensor {
	return o.input(input{kind: rowIndex}).Cast(tensor.I32)
}

// input returns the placeholder of in. A program has only the inputs that its loss uses.
func (o *Outputs) input(in input) *tensor.Tensor {
	if i := slices.Index(o.inputs, in); i >= 0 {
		return o.placeholders[i]
	}
	shape := []int{o.groups, o.rows}
	if in.perTarget() {
		shape = o.batch.IsTarget().Shape()
	}
	t := tensor.Placeholder(tensor.F32, shape...)
	o.inputs, o.placeholders = append(o.inputs, in), append(o.placeholders, t)
	return t
}

// An input is what a loss may know of the rows besides their tokens.
type input struct {
	kind inputKind
	name string // of a value
}

type inputKind int

const (
	rowValue    inputKind = iota
	rowLength             // the number of its targets
	rowIsReal             // 1, where padding has 0
	targetValue           // from here on, the kinds have an element for each target
	rowIndex              // in the micro-batch
)

func (in input) perTarget() bool { return in.kind >= targetValue }

// of returns the elements of in for the row with the given index in its micro-batch.
func (in input) of(row Row, index int) ([]float32, error) {
	switch in.kind {
	case rowLength:
		return []float32{float32(row.targets())}, nil
	case rowIsReal:
		return []float32{1}, nil
	case rowIndex:
		return slices.Repeat([]float32{float32(index)}, row.targets()), nil
	case targetValue:
		values := row.TargetValues[in.name]
		if len(values) != row.targets() {
			return nil, fmt.Errorf("the objective made a row with %d targets, and %d elements in its TargetValues[%q]", row.targets(), len(values), in.name)
		}
		return values, nil
	}
	value, ok := row.Values[in.name]
	if !ok {
		return nil, fmt.Errorf("the objective made a row without the Values[%q] that its loss reads", in.name)
	}
	return []float32{value}, nil
}
