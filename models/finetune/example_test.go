package finetune_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/finetune"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func ExampleNew() {
	ctx := context.Background()
	dev := must(jit.Open("auto"))
	defer dev.Close()
	model := must(models.Load(ctx, "tiny", models.DefaultOptions()))
	defer model.Close()
	adapter := must(model.NewAdapter(models.DefaultAdapterOptions()))
	defer adapter.Free()
	read := dataset.DefaultOptions()
	read.CacheDir = "off"
	data := must(dataset.Read(ctx, "rows.jsonl", strings.NewReader(`{"text": "// Arr, this be the loom."}`), model.Tokenizer(), read))
	defer data.Close()

	o := finetune.DefaultOptions()
	o.Steps, o.LR = 3, 1e-3 // and o.Out, to save the adapter
	var losses []float64
	o.OnStep = func(s finetune.Step) { losses = append(losses, s.Loss) }
	job := must(finetune.New(ctx, dev, model, adapter, data, o))
	defer job.Close()
	fmt.Println("steps planned:", job.Plan().Steps)
	if err := job.Run(ctx); err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println("the loss fell:", losses[2] < losses[0])
	// Output:
	// steps planned: 3
	// the loss fell: true
}

// A job stops when its context is cancelled. With Options.Out it then saves a
// checkpoint, from which a job with Options.Resume goes on.
func ExampleJob_Run() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	dev := must(jit.Open("auto"))
	defer dev.Close()
	model := must(models.Load(ctx, "tiny", models.DefaultOptions()))
	defer model.Close()
	adapter := must(model.NewAdapter(models.DefaultAdapterOptions()))
	defer adapter.Free()
	data := must(dataset.Open(ctx, "random:16", model.Tokenizer(), dataset.DefaultOptions()))
	defer data.Close()

	o := finetune.DefaultOptions()
	o.Batch, o.Steps = 1, 100
	o.OnStep = func(s finetune.Step) {
		if s.Step == 2 {
			cancel()
		}
	}
	job := must(finetune.New(ctx, dev, model, adapter, data, o))
	defer job.Close()
	fmt.Println(job.Run(ctx))
	// Output: stopped after step 2 of 100: context canceled
}

func ExampleEvaluate() {
	ctx := context.Background()
	dev := must(jit.Open("auto"))
	defer dev.Close()
	model := must(models.Load(ctx, "tiny", models.DefaultOptions()))
	defer model.Close()
	read := dataset.DefaultOptions()
	read.CacheDir = "off"
	data := must(dataset.Read(ctx, "rows.jsonl", strings.NewReader(`
		{"text": "if err != nil {\n\treturn err\n}"}
		{"text": "} err return { nil != err if"}`), model.Tokenizer(), read))
	defer data.Close()

	var rows []finetune.Evaluation
	whole := must(finetune.Evaluate(ctx, dev, model, nil, data, finetune.EvaluateOptions{
		OnRow: func(e finetune.Evaluation) { rows = append(rows, e) },
	}))
	fmt.Println("Go is likelier than its reverse:", rows[0].Loss < whole.Loss && whole.Loss < rows[1].Loss)
	// Output: Go is likelier than its reverse: true
}
