// Quality measures how far bf16, int8 matmuls and NF4 take a model from its results in fp32, and
// prints the rows of the table in docs/int8.md.
//
//	go run ./bench/quality -model HuggingFaceTB/SmolLM2-135M -text "$(go env GOROOT)/src/testdata/Isaac.Newton-Opticks.txt"
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"path"
	"strings"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/finetune"
	"github.com/heddle-ml/heddle/tensor"
)

var (
	modelName = flag.String("model", "tiny", "a folder or a Hub name")
	text      = flag.String("text", "", "a file of plain text")
	length    = flag.Int("length", 64, "the tokens of a row, which is also a step")
	heldOut   = flag.Int("held-out", 48, "the rows to evaluate on")
	steps     = flag.Int("steps", 200, "the steps of a run")
	seeds     = flag.Int("seeds", 3, "the runs of each recipe")
)

type recipe struct {
	name          string
	dtype         tensor.DType
	quant, matmul string
}

var (
	exact   = recipe{"fp32", tensor.F32, "none", "exact"}
	recipes = []recipe{{"bf16", tensor.BF16, "none", "exact"}, {"int8", tensor.BF16, "none", "int8"}, {"NF4", tensor.BF16, "nf4", "exact"}}
)

func main() {
	flag.Parse()
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// A study holds what all recipes are measured with.
type study struct {
	dev         *jit.Device
	exact       *models.Model
	train, held *dataset.Dataset
	probe       *models.Adapter // the first that was trained, at which gradients are compared
}

func run(ctx context.Context, w io.Writer) (err error) {
	var s study
	s.dev, err = jit.Open("auto")
	if err != nil {
		return err
	}
	defer s.dev.Close()
	s.exact, err = exact.load(ctx)
	if err != nil {
		return err
	}
	defer s.exact.Close()
	o := dataset.DefaultOptions()
	o.MaxLength, o.TextRows = *length, "file"
	data, err := dataset.Open(ctx, *text, s.exact.Tokenizer(), o)
	if err != nil {
		return err
	}
	defer data.Close()
	s.train, s.held, err = data.Split(float64(*heldOut)/float64(data.Len()), 0)
	if err != nil {
		return err
	}
	before, err := s.heldOutLoss(ctx, nil)
	if err != nil {
		return err
	}
	var reference float64 // the fall in loss with the first recipe
	for _, r := range recipes {
		kl, gradientError, losses, err := s.measure(ctx, r)
		if err != nil {
			return err
		}
		var fall float64
		var after []string
		for _, loss := range losses {
			fall, after = fall+before-loss, append(after, fmt.Sprintf("%.4f", loss))
		}
		reference = cmp.Or(reference, fall)
		fmt.Fprintf(w, "| %s | %s | %.4f | %.1f%% | %.4f | %s | %.1f%% |\n",
			path.Base(*modelName), r.name, kl, 100*gradientError, before, strings.Join(after, ", "), 100*fall/reference)
	}
	return nil
}

func (r recipe) load(ctx context.Context) (*models.Model, error) {
	o := models.DefaultOptions()
	o.DType, o.Quant, o.MatMul = r.dtype, r.quant, r.matmul
	return models.Load(ctx, *modelName, o)
}

// measure trains an adapter on the recipe's model for each seed, and evaluates it on the exact one.
func (s *study) measure(ctx context.Context, r recipe) (kl, gradientError float64, losses []float64, err error) {
	model, err := r.load(ctx)
	if err != nil {
		return 0, 0, nil, err
	}
	defer model.Close()
	for seed := range uint64(*seeds) {
		adapter, err := s.tune(ctx, model, seed)
		if err != nil {
			return 0, 0, nil, err
		}
		loss, err := s.heldOutLoss(ctx, adapter)
		if err != nil {
			return 0, 0, nil, err
		}
		losses = append(losses, loss)
		if s.probe == nil {
			s.probe = adapter
		}
	}
	kl, gradientError, err = s.compare(ctx, model)
	return kl, gradientError, losses, err
}

func (s *study) tune(ctx context.Context, model *models.Model, seed uint64) (*models.Adapter, error) {
	lora, o := models.DefaultAdapterOptions(), finetune.DefaultOptions()
	lora.Seed, o.Seed, o.Steps, o.Batch, o.Out = seed, seed, *steps, 1, ""
	adapter, err := model.NewAdapter(lora)
	if err != nil {
		return nil, err
	}
	job, err := finetune.New(ctx, s.dev, model, adapter, s.train, o)
	if err != nil {
		return nil, err
	}
	defer job.Close()
	return adapter, job.Run(ctx)
}

func (s *study) heldOutLoss(ctx context.Context, adapter *models.Adapter) (float64, error) {
	e, err := finetune.Evaluate(ctx, s.dev, s.exact, adapter, s.held, finetune.EvaluateOptions{})
	return e.Loss, err
}

// compare returns, for the first held-out rows, the mean KL divergence of the model's next token
// from the exact model's, and the relative error of the probe's gradient.
func (s *study) compare(ctx context.Context, model *models.Model) (kl, gradientError float64, err error) {
	var rows []dataset.Row
	tokens := 0
	for i := range min(8, s.held.Len()) {
		row, err := s.held.Row(i)
		if err != nil {
			return 0, 0, err
		}
		rows, tokens = append(rows, row), tokens+len(row.IDs)
	}
	batch := models.BucketFor(tokens, tokens).Pack(rows, nil)
	var weights []*tensor.Tensor
	for _, v := range s.probe.Vars() {
		weights = append(weights, v.Value())
	}
	gradient := func(m *models.Model) []*tensor.Tensor {
		return autograd.Grad(m.Losses(batch, models.Pass{Adapter: s.probe}).Sum(), weights...)
	}
	squares := func(t *tensor.Tensor) *tensor.Tensor { return t.Mul(t).Sum() }
	errors, norms, want := tensor.Zeros(tensor.F32), tensor.Zeros(tensor.F32), gradient(s.exact)
	for i, got := range gradient(model) {
		errors, norms = errors.Add(squares(got.Sub(want[i]))), norms.Add(squares(want[i]))
	}
	divergence := model.Forward(batch, models.Pass{}).Divergence(s.exact.Forward(batch, models.Pass{}), 0).Sum()
	both := tensor.Stack(0, divergence, errors.Div(norms))
	if err := s.dev.Run(ctx, both); err != nil {
		return 0, 0, err
	}
	results, err := tensor.ToSlice[float32](both)
	if err != nil {
		return 0, 0, err
	}
	return float64(results[0]) / float64(tokens-len(rows)), math.Sqrt(float64(results[1])), nil
}
