package tensor

import (
	"fmt"
	"slices"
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

// SmoothCrossEntropy is [Tensor.CrossEntropy] with label smoothing: the target gives
// 1 - smoothing to the label, and spreads the rest evenly over all classes. It also
// panics unless smoothing is from 0 to 1.
func (t *Tensor) SmoothCrossEntropy(labels *Tensor, smoothing float64) *Tensor {
	_, ignored := t.checkLabels("SmoothCrossEntropy", labels)
	if !(smoothing >= 0 && smoothing <= 1) {
		panic(misuse("SmoothCrossEntropy", fmt.Sprintf("smoothing %v is not in [0, 1]", smoothing), t))
	}
	if smoothing == 0 {
		return t.CrossEntropy(labels)
	}
	logits := t.Cast(F32) // once, so that the gradient is rounded once
	uniform := Where(ignored, Zeros(F32), logits.LogSumExp(-1).Sub(logits.Mean(-1)))
	return logits.CrossEntropy(labels).MulConst(1 - smoothing).Add(uniform.MulConst(smoothing))
}
