package tensor

import "slices"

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

// LinearCrossEntropy returns t.MatMul(head.T()).CrossEntropy(labels) for t
// [..., hidden] and head [classes, hidden], but neither it nor its gradient
// holds the logits of more than one chunk of rows.
func (t *Tensor) LinearCrossEntropy(head, labels *Tensor, o LossOptions) *Tensor {
	const op = "LinearCrossEntropy"
	labels, ignored := t.checkLabels(op, labels)
	flat := labels.reshape([]int{labels.Size()})
	l := newLinearLoss(op, t, head, o, []*Tensor{flat}, func(logits *Tensor, rows []*Tensor) (loss, grad *Tensor) {
		labels, lse := rows[0].Unsqueeze(1), logits.LogSumExp(1).Unsqueeze(1)
		loss = lse.Sub(logits.gather(op, 1, labels)).Squeeze(1)
		return loss, logits.Sub(lse).Exp().Sub(Arange(head.Dim(0)).Equal(labels).Cast(F32))
	})
	losses := l.losses(func(g *Tensor) *Tensor {
		// The gradient only compares labels. This lookup makes a label out of range an error of the
		// gradient too.
		return Where(Arange(head.Dim(0)).gather(op, 0, flat).Equal(flat), g, Zeros(F32))
	})
	return Where(ignored, Zeros(F32), losses.reshape(labels.shape()))
}
