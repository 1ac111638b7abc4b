package models_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/tensor"
)

// The models cap their logits, differ in width and in vocabulary, and the student's head is trained.
func TestDivergenceEqualsThatOfWholeLogits(t *testing.T) {
	dev := fixture.OpenCPU(t)
	load := func(hidden, vocabulary int, limit float64) (*models.Model, *tensor.Tensor) {
		m := fixture.Load(t, fixture.ModelFolder(t, fixture.Object{
			"model_type": "gemma2", "head_dim": 16, "hidden_size": hidden, "vocab_size": vocabulary, "final_logit_softcapping": limit,
		}))
		return m, m.Vars()[0].Value() // the embedding, which is the head too
	}
	student, head := load(64, 104, 3)
	teacher, teacherHead := load(32, 97, 2)
	batch, pass := fixture.Pack(fixture.Rows), models.Pass{LossRows: 8}
	ours, theirs := student.Forward(batch, pass).WithTemperature(0.7), teacher.Forward(batch, pass).WithTemperature(1.5)
	probs := func(o *models.Outputs, head *tensor.Tensor, limit, temperature float64) *tensor.Tensor {
		return o.Hidden().MatMul(head.Slice(0, 0, 97).T()).MulConst(1 / limit).Tanh().MulConst(limit / temperature).Softmax(1)
	}
	p, q := probs(ours, head, 3, 0.7), probs(theirs, teacherHead, 2, 1.5)
	kl := func(p, q *tensor.Tensor) *tensor.Tensor {
		return p.Mul(p.Div(q).Log()).Sum(1).Mul(batch.IsTarget().Cast(tensor.F32))
	}
	m := p.MulConst(0.7).Add(q.MulConst(0.3))

	var results []*tensor.Tensor
	for beta, plain := range map[float64]*tensor.Tensor{0: kl(q, p), 1: kl(p, q), 0.3: kl(q, m).MulConst(0.3).Add(kl(p, m).MulConst(0.7))} {
		for _, losses := range []*tensor.Tensor{plain, ours.Divergence(theirs, beta)} {
			weighted := losses.Mul(losses).Sum() // so that the weights depend on the results
			results = append(results, tensor.Concat(0, losses, autograd.Grad(weighted, head)[0].Reshape(-1)))
		}
	}
	require.NoError(t, dev.Run(t.Context(), results...))
	for i := 0; i < len(results); i += 2 {
		want := fixture.Values(t, dev, results[i])
		require.Greater(t, fixture.Norm(want), 1.0)
		require.InDeltaSlice(t, want, fixture.Values(t, dev, results[i+1]), 1e-5*fixture.Norm(want))
	}
}
