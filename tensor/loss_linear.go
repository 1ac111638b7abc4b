package tensor

import "github.com/heddle-ml/heddle/internal/ir"

// LossOptions holds the choices of [Tensor.LinearCrossEntropy] and [Tensor.LinearLoss].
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

// LinearLoss is [Tensor.LinearCrossEntropy] for any loss of a row's logits. t is [rows, hidden],
// and the result is F32 [rows].
//
// f is called for each chunk of rows with its F32 logits, [chunk, classes], and with the same rows of
// each of perRow. It returns the chunk's F32 losses, and their gradient with respect to the logits.
// No gradient reaches perRow, or anything else that f uses.
func (t *Tensor) LinearLoss(head *Tensor, perRow []*Tensor, o LossOptions, f func(logits *Tensor, perRow []*Tensor) (loss, grad *Tensor)) *Tensor {
	const op = "LinearLoss"
	for _, x := range perRow {
		if t.Rank() != 2 || x.Rank() == 0 || x.Dim(0) != t.Dim(0) {
			panic(misuse(op, "the input must be [rows, hidden], and each tensor of perRow must have those rows", t, x))
		}
	}
	return newLinearLoss(op, t, head, o, perRow, f).losses(func(g *Tensor) *Tensor { return g })
}

type linearLoss struct {
	hidden, head *Tensor
	perRow       []*Tensor
	ofLogits     func(logits *Tensor, perRow []*Tensor) (loss, grad *Tensor)
	LossOptions
}

func newLinearLoss(op string, t, head *Tensor, o LossOptions, perRow []*Tensor, f func(*Tensor, []*Tensor) (_, _ *Tensor)) linearLoss {
	floats.require(op, t, head)
	if head.Rank() != 2 || head.Dim(1) != t.Dim(-1) || head.Dim(0) == 0 {
		panic(misuse(op, "the head must be [classes, hidden]", t, head))
	}
	rows := ir.Size(t.shape()[:t.Rank()-1])
	if o.ChunkRows <= 0 {
		const tileRows = 128
		tiles, maxTiles := max(ceilDiv(rows, tileRows), 1), max(1<<27/head.Dim(0)/tileRows, 1)
		chunks := ceilDiv(tiles, maxTiles)
		o.ChunkRows = ceilDiv(tiles, chunks) * tileRows
	}
	return linearLoss{t.reshape([]int{rows, t.Dim(-1)}), head, perRow, f, o}
}

// losses returns the loss of each row. weigh may change the gradient that they receive.
func (l linearLoss) losses(weigh func(g *Tensor) *Tensor) *Tensor {
	// The gradient of a row of hidden is the gradient of its loss times dLogits·head. The forward
	// pass can compute that vector while it has the logits, so a row's weight in the total may depend
	// on the losses. Graphs are lazy, so this costs nothing unless a gradient is taken.
	var losses, dHidden []*Tensor
	var last *Tensor
	l.eachChunk(func(_, _ int, loss, dLogits *Tensor) {
		losses, dHidden, last = append(losses, loss), append(dHidden, l.rounded(dLogits).MatMul(l.head)), dLogits
	})
	rule := func(g *Tensor, add addGradient) {
		weight := weigh(g).Unsqueeze(1)
		add(l.hidden, Concat(0, dHidden...).Cast(F32).Mul(weight.MulConst(1/l.gradScale())).Cast(l.hidden.DType()))
		add(l.head, l.headGradient(weight, last))
	}
	return Concat(0, losses...).withRule(rule)
}

// gradScale is a factor that lifts the probabilities of a large vocabulary out of fp16's
// subnormal range.
func (l linearLoss) gradScale() float64 {
	if l.head.DType() == F16 {
		return 256
	}
	return 1
}

// rounded returns gradScale times the gradient of some logits, as a matmul's operand.
func (l linearLoss) rounded(dLogits *Tensor) *Tensor {
	return dLogits.MulConst(l.gradScale()).Cast(l.hidden.DType())
}

// eachChunk calls f with the losses of each chunk of rows, and their F32 gradients
// with respect to the logits before any cap or temperature.
func (l linearLoss) eachChunk(f func(start, end int, loss, dLogits *Tensor)) {
	rows := l.hidden.Dim(0)
	for start := 0; start == 0 || start < rows; start += l.ChunkRows {
		end := min(start+l.ChunkRows, rows)
		var perRow []*Tensor
		for _, x := range l.perRow {
			perRow = append(perRow, x.Slice(0, start, end))
		}
		capped := l.hidden.Slice(0, start, end).MatMul(l.head.T()).Cast(F32).softCap(l.SoftCap)
		loss, dLogits := l.ofLogits(l.overTemperature(capped), perRow)
		if l.SoftCap != 0 {
			dLogits = dLogits.Mul(capped.Mul(capped).MulConst(-1 / (l.SoftCap * l.SoftCap)).AddConst(1))
		}
		f(start, end, loss, l.overTemperature(dLogits))
	}
}

// overTemperature divides x by the temperature.
func (l linearLoss) overTemperature(x *Tensor) *Tensor {
	if l.Temperature == 0 || l.Temperature == 1 {
		return x
	}
	return x.MulConst(1 / l.Temperature)
}

// headGradient returns the head's gradient, given each row's weight and the last chunk's
// gradient of the logits. It computes the other chunks' logits a second time, because the
// weights are not known yet when the forward pass has them.
func (l linearLoss) headGradient(weight, last *Tensor) *Tensor {
	rows, dtype := l.hidden.Dim(0), l.hidden.DType()
	term := func(start, end int, dLogits *Tensor) *Tensor {
		hidden, weight := l.hidden.Slice(0, start, end), weight.Slice(0, start, end)
		if dtype == F16 { // in which small hidden values would underflow with the weight
			return dLogits.Mul(weight).Cast(dtype).T().MatMul(hidden)
		}
		// With the weight on this side, the other operand is the one that the forward pass has stored.
		return l.rounded(dLogits).T().MatMul(hidden.Cast(F32).Mul(weight).Cast(dtype))
	}
	before := rows - last.Dim(0)
	sum := term(before, rows, last)
	if before == 0 {
		return sum
	}
	// Without a barrier the planner would share what the first time computed, and so store it.
	anew := func(x *Tensor) *Tensor { return x.mark(ir.Def{Op: ir.OpBarrier}).Slice(0, 0, before) }
	again := l
	again.hidden, again.perRow = anew(l.hidden), nil
	for _, x := range l.perRow {
		again.perRow = append(again.perRow, anew(x))
	}
	sum = sum.Cast(F32)
	again.eachChunk(func(start, end int, _, dLogits *Tensor) {
		sum = sum.Add(term(start, end, dLogits).Cast(F32))
	})
	return sum.Cast(l.head.DType())
}
