// Loss trains with an objective of its own: SimPO, which learns from preferred answers
// without a reference model. It needs no network and no GPU.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/finetune"
	"github.com/heddle-ml/heddle/tensor"
)

// simPO wants the mean log-probability of a chosen answer, times beta, to be gamma above the rejected one's.
type simPO struct{ beta, gamma float64 }

func (s simPO) Describe(*dataset.Dataset) (finetune.Description, error) {
	return finetune.Description{Name: "simpo", Settings: map[string]any{"beta": s.beta, "gamma": s.gamma}, GroupRows: 2}, nil
}

// Groups keeps the two answers to a prompt together, so that the loss can compare them.
func (simPO) Groups(_ context.Context, b *finetune.Batch) (groups []finetune.Group, err error) {
	for _, i := range b.Rows {
		p, err := b.Data.Preference(i)
		if err != nil {
			return nil, err
		}
		groups = append(groups, finetune.Group{{Row: p.Chosen, Number: i}, {Row: p.Rejected, Number: i}})
	}
	return groups, nil
}

// Loss returns the loss of each pair. The job takes their mean and its gradient.
func (s simPO) Loss(out *finetune.Outputs) (*tensor.Tensor, finetune.Metrics) {
	rewards := out.RowSums(out.LogProbs()).Div(out.RowLengths()).MulConst(s.beta) // [pairs, 2]
	chosen, rejected := rewards.Slice(1, 0, 1), rewards.Slice(1, 1, 2)
	return rejected.Sub(chosen).AddConst(s.gamma).Softplus(), finetune.Metrics{"accuracy": chosen.Greater(rejected)}
}

// pairs yields examples that prefer a pirate's words.
func pairs(yield func(dataset.Example, error) bool) {
	for name := range strings.FieldsSeq("Open Close Read Write Seek Flush Lock Parse Split Join Sort Scan Copy Wait Dial Sum") {
		x := dataset.Example{Prompt: "// " + name, Completion: " be a fine deed, matey!", Rejected: " returns an error."}
		if !yield(x, nil) {
			return
		}
	}
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, w io.Writer) error {
	dev, err := jit.Open("auto")
	if err != nil {
		return err
	}
	defer dev.Close()
	model, err := models.Load(ctx, "tiny", models.DefaultOptions())
	if err != nil {
		return err
	}
	defer model.Close()
	adapter, err := model.NewAdapter(models.DefaultAdapterOptions())
	if err != nil {
		return err
	}

	read := dataset.DefaultOptions()
	read.Preferences = dataset.PairedPreferences
	data, err := dataset.Collect(ctx, pairs, model.Tokenizer(), read)
	if err != nil {
		return err
	}
	defer data.Close()
	train, held, err := data.Split(0.25, 1)
	if err != nil {
		return err
	}

	o := finetune.DefaultOptions()
	o.Objective, o.Eval = simPO{beta: 2, gamma: 0.5}, held
	o.Batch, o.Steps, o.LR = 4, 10, 5e-3
	o.OnEval = func(e finetune.Evaluation) {
		fmt.Fprintf(w, "step %d: held-out accuracy %.2f\n", e.Step, e.Metrics["accuracy"])
	}
	job, err := finetune.New(ctx, dev, model, adapter, train, o)
	if err != nil {
		return err
	}
	defer job.Close()
	return job.Run(ctx)
}
