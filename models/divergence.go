package models

import (
	"math"

	"github.com/heddle-ml/heddle/tensor"
)

// Divergence returns how far o's distribution of each target is from that of a teacher's outputs for
// the same batch: F32, with 0 for padding. No gradient reaches the teacher.
//
// With a beta of 0 it is KL(teacher ‖ o), and with 1 it is KL(o ‖ teacher). In between it is the
// generalised Jensen-Shannon divergence, beta·KL(teacher ‖ m) + (1-beta)·KL(o ‖ m), where the mixture
// m has the share beta of the teacher. Where one head has more rows than the other, as padded
// vocabularies do, those rows are left out.
func (o *Outputs) Divergence(teacher *Outputs, beta float64) *tensor.Tensor {
	if teacher.batch != o.batch || !(beta >= 0 && beta <= 1) {
		panic(&tensor.ShapeError{Op: "Divergence", Reason: "the teacher's outputs must be of the same batch, and beta from 0 to 1"})
	}
	x, head := o.decoder.HeadOperands(o.pass, o.hidden)
	teacherX, teacherHead := teacher.decoder.HeadOperands(teacher.pass, teacher.hidden)
	classes := min(head.Dim(0), teacherHead.Dim(0))
	head, teacherHead = head.Slice(0, 0, classes), teacherHead.Slice(0, 0, classes)
	ofLogits := func(logits *tensor.Tensor, rows []*tensor.Tensor) (loss, grad *tensor.Tensor) {
		theirs := teacher.decoder.CapLogits(rows[0].MatMul(teacherHead.T()).Cast(tensor.F32))
		if teacher.temperature != 0 {
			theirs = theirs.MulConst(1 / teacher.temperature)
		}
		return divergence(logits.LogSoftmax(1), theirs.LogSoftmax(1), beta)
	}
	return x.LinearLoss(head, []*tensor.Tensor{teacherX}, o.lossOptions(), ofLogits).Mul(o.batch.weights)
}

// divergence takes log-probabilities, [rows, classes]. It returns each row's divergence, and the
// gradient of that with respect to the student's logits.
func divergence(student, teacher *tensor.Tensor, beta float64) (loss, grad *tensor.Tensor) {
	kl := func(p, q *tensor.Tensor) *tensor.Tensor { return p.Exp().Mul(p.Sub(q)).Sum(1) }
	// reverse returns KL(student ‖ q), and its gradient if q is held constant.
	reverse := func(q *tensor.Tensor) (loss, grad *tensor.Tensor) {
		loss = kl(student, q)
		return loss, student.Exp().Mul(student.Sub(q).Sub(loss.Unsqueeze(1)))
	}
	switch beta {
	case 0:
		return kl(teacher, student), student.Exp().Sub(teacher.Exp())
	case 1:
		return reverse(teacher)
	}
	// The mixture minimises the divergence, so no gradient passes through it.
	own := student.AddConst(math.Log1p(-beta))
	mixture := own.Add(teacher.AddConst(math.Log(beta)).Sub(own).Softplus())
	loss, grad = reverse(mixture)
	return loss.MulConst(1 - beta).Add(kl(teacher, mixture).MulConst(beta)), grad.MulConst(1 - beta)
}
