package tensor

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
)

// ignoreIndex is the label of a position that has no loss, as in PyTorch and transformers.
const ignoreIndex = -100

// checkLabels returns labels as I32 with class 0 in place of [ignoreIndex], and
// a Bool that tells where that was so.
func (t *Tensor) checkLabels(op string, labels *Tensor) (classes, ignored *Tensor) {
	floats.require(op, t)
	integers.require(op, labels)
	if !slices.Equal(t.shape()[:t.axis(op, -1)], labels.shape()) {
		panic(misuse(op, "the labels must have all but the last axis", t, labels))
	}
	labels = labels.Cast(I32)
	ignored = labels.Equal(Full(I32, ignoreIndex))
	return Where(ignored, Zeros(I32), labels), ignored
}

// CrossEntropy returns the F32 loss of each label, [...], under the logits t,
// [..., classes]. The label -100 is ignored: its loss and its gradient are 0.
// For PyTorch's mean, divide the sum of the losses by the number of other labels.
// Any other label out of range makes the run an error.
func (t *Tensor) CrossEntropy(labels *Tensor) *Tensor {
	labels, ignored := t.checkLabels("CrossEntropy", labels)
	logits := t.Cast(F32)
	return Where(ignored, Zeros(F32), logits.LogSumExp(-1).Sub(logits.gather("CrossEntropy", -1, labels.Unsqueeze(-1)).Squeeze(-1)))
}

// LossOptions holds the choices of [Tensor.LinearCrossEntropy].
type LossOptions struct {
	// SoftCap, if not 0, turns a logit x into SoftCap·tanh(x/SoftCap).
	SoftCap float64
	// Temperature, if not 0, divides the logits after SoftCap.
	Temperature float64
	// ChunkRows is the number of rows whose logits are in memory at a time. 0 means equal chunks
	// of at most about 2^27 logits.
	ChunkRows int

	_ [0]func() // not comparable, so that it can gain any field
}

// LinearCrossEntropy returns t.MatMul(head.T()).CrossEntropy(labels) for t
// [..., hidden] and head [classes, hidden], but neither it nor its gradient
// holds the logits of more than one chunk of rows.
func (t *Tensor) LinearCrossEntropy(head, labels *Tensor, o LossOptions) *Tensor {
	labels, ignored := t.checkLabels("LinearCrossEntropy", labels)
	floats.require("LinearCrossEntropy", t, head)
	if head.Rank() != 2 || head.Dim(1) != t.Dim(-1) || head.Dim(0) == 0 {
		panic(misuse("LinearCrossEntropy", "the head must be [classes, hidden]", t, head))
	}
	rows := labels.Size()
	if o.ChunkRows <= 0 {
		const tileRows = 128
		tiles, maxTiles := max(ceilDiv(rows, tileRows), 1), max(1<<27/head.Dim(0)/tileRows, 1)
		chunks := ceilDiv(tiles, maxTiles)
		o.ChunkRows = ceilDiv(tiles, chunks) * tileRows
	}
	l := linearLoss{t.reshape([]int{rows, t.Dim(-1)}), head, labels.reshape([]int{rows}), o}

	// The gradient of a row of t is the gradient of its loss times (softmax - one-hot)·head. The
	// forward pass can compute that vector while it has the logits. Graphs are lazy, so this
	// costs nothing unless a gradient is taken.
	var losses, dHidden []*Tensor
	var last *Tensor
	l.eachChunk(l.hidden, func(_, _ int, loss, dLogits *Tensor) {
		losses, dHidden, last = append(losses, loss), append(dHidden, dLogits.MatMul(head)), dLogits
	})
	rule := func(g *ir.Node, add func(x, grad *ir.Node)) {
		// The gradient only compares labels. This lookup makes a label out of range an error of the
		// gradient too.
		valid := Arange(head.Dim(0)).gather("LinearCrossEntropy", 0, l.labels).Equal(l.labels)
		weight := Where(valid, (*Tensor)(g), Zeros(F32)).Unsqueeze(1).MulConst(1 / l.gradScale())
		add(l.hidden.node(), Concat(0, dHidden...).Cast(F32).Mul(weight).Cast(t.DType()).node())
		add(head.node(), l.headGradient(weight, last).node())
	}
	return Where(ignored, Zeros(F32), Concat(0, losses...).mark(ir.Def{Op: ir.OpCustom, Rule: rule}).reshape(labels.shape()))
}

type linearLoss struct {
	hidden, head, labels *Tensor
	LossOptions
}

// gradScale is a factor that lifts the probabilities of a large vocabulary out of fp16's
// subnormal range.
func (l linearLoss) gradScale() float64 {
	if l.head.DType() == F16 {
		return 256
	}
	return 1
}

// eachChunk calls f with the losses of each chunk of rows, and gradScale times their
// gradients with respect to the logits.
func (l linearLoss) eachChunk(hidden *Tensor, f func(start, end int, loss, dLogits *Tensor)) {
	rows := hidden.Dim(0)
	for start := 0; start == 0 || start < rows; start += l.ChunkRows {
		end := min(start+l.ChunkRows, rows)
		labels := l.labels.Slice(0, start, end).Unsqueeze(1)
		logits := hidden.Slice(0, start, end).MatMul(l.head.T()).Cast(F32).softCap(l.SoftCap)
		capped := logits
		if l.Temperature != 0 {
			logits = logits.MulConst(1 / l.Temperature)
		}
		lse := logits.LogSumExp(1).Unsqueeze(1)
		loss := lse.Sub(logits.gather("LinearCrossEntropy", 1, labels)).Squeeze(1)
		dLogits := logits.Sub(lse).Exp().Sub(Arange(l.head.Dim(0)).Equal(labels).Cast(F32))
		if l.SoftCap != 0 {
			dLogits = dLogits.Mul(capped.Mul(capped).MulConst(-1 / (l.SoftCap * l.SoftCap)).AddConst(1))
		}
		if l.Temperature != 0 {
			dLogits = dLogits.MulConst(1 / l.Temperature)
		}
		f(start, end, loss, dLogits.MulConst(l.gradScale()).Cast(hidden.DType()))
	}
}

// headGradient returns the head's gradient, given each row's weight and the last chunk's
// gradient of the logits. It computes the other chunks' logits a second time, because the
// weights are not known yet when the forward pass has them.
func (l linearLoss) headGradient(weight, last *Tensor) *Tensor {
	weighted := l.hidden.Cast(F32).Mul(weight).Cast(l.hidden.DType())
	rows := weighted.Dim(0)
	before := rows - last.Dim(0)
	sum := last.T().MatMul(weighted.Slice(0, before, rows))
	if before == 0 {
		return sum
	}
	sum = sum.Cast(F32)
	l.eachChunk(l.hidden.mark(ir.Def{Op: ir.OpBarrier}).Slice(0, 0, before), func(start, end int, _, dLogits *Tensor) {
		sum = sum.Add(dLogits.T().MatMul(weighted.Slice(0, start, end)).Cast(F32))
	})
	return sum.Cast(l.head.DType())
}
