package models_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/autograd/optim"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/tokenizer"
	"github.com/heddle-ml/heddle/tensor"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// A training loop of one's own teaches a small model one answer.
func Example() {
	ctx, dev := context.Background(), must(jit.Open("cpu"))
	defer dev.Close()
	model := must(models.Load(ctx, "random:tiny", models.DefaultOptions()))
	defer model.Close()
	adapter := must(model.NewAdapter(models.DefaultAdapterOptions()))

	chat := []tokenizer.Message{{Role: "user", Content: "func Weave()"}, {Role: "assistant", Content: "Weave lifts the warp."}}
	row := dataset.Row{IDs: must(model.Tokenizer().EncodeChat(tokenizer.Chat{Messages: chat}))}
	for i := range row.IDs {
		row.Targets = append(row.Targets, i > 0)
	}
	batch := models.BucketFor(len(row.IDs), len(row.IDs)-1).Pack([]dataset.Row{row}, nil)

	adam := optim.NewAdamW(3e-3, adapter.Vars()...)
	for range 25 {
		var weights []*tensor.Tensor
		for _, v := range adapter.Vars() {
			weights = append(weights, v.Value())
		}
		loss := model.Losses(batch, models.Pass{Adapter: adapter}).Sum()
		if err := dev.Run(ctx, adam.Step(autograd.Grad(loss, weights...))); err != nil {
			log.Print(err)
			return
		}
	}

	o := model.DefaultGenerateOptions()
	o.Adapter = adapter
	for token, err := range model.Chat(ctx, dev, chat[:1], o) {
		fmt.Print(must(token, err).Text)
	}
	// Output: Weave lifts the warp.
}

func ExampleInspect() {
	config := must(models.Inspect(context.Background(), "random:llama3-8b", models.DefaultOptions()))
	fmt.Println(config.Family, config.Layers, config.Parameters)
	// Output: llama 32 8030261248
}

func ExampleModel_Generate() {
	ctx, dev := context.Background(), must(jit.Open("cpu"))
	defer dev.Close()
	model := must(models.Load(ctx, "tiny", models.DefaultOptions())) // or a folder, or ORG/NAME
	defer model.Close()

	o := model.DefaultGenerateOptions()
	o.MaxTokens = 2
	prompt := must(model.Tokenizer().Encode("\tf, err := os.Open(name)\n\tif err"))
	for token, err := range model.Generate(ctx, dev, prompt, o) {
		fmt.Print(must(token, err).Text)
	}
	// Output: != nil
}

// One model answers with any adapter that fits it.
func ExampleModel_LoadAdapter() {
	ctx := context.Background()
	model := must(models.Load(ctx, "tiny", models.DefaultOptions()))
	defer model.Close()
	o := model.DefaultGenerateOptions() // for Generate or Chat
	o.Adapter = must(model.LoadAdapter(ctx, "testdata/adapter"))
	defer o.Adapter.Free()
	fmt.Println(o.Adapter.Options().Modules)
	// Output: [layers.0.self_attn.v_proj]
}

// An adapter names its base, so its folder is enough to export the tuned model.
func ExampleModel_Export() {
	ctx, dev := context.Background(), must(jit.Open("cpu"))
	defer dev.Close()
	const tuned = "testdata/adapter"
	load := models.DefaultOptions()
	base := must(models.AdapterOrigin(ctx, tuned, load))
	model := must(models.Load(ctx, base.Model, load))
	defer model.Close()

	dir := must(os.MkdirTemp("", "gguf"))
	defer os.RemoveAll(dir)
	o := models.DefaultExportOptions()
	o.Format, o.Adapter = "gguf", must(model.LoadAdapter(ctx, tuned))
	if err := model.Export(ctx, dev, dir, o); err != nil {
		log.Print(err)
	}
	for _, file := range must(os.ReadDir(dir)) {
		fmt.Println(file.Name())
	}
	// Output:
	// .heddle-export.json
	// Modelfile
	// model.gguf
}

// An engine answers many prompts at once, each with its own adapter and settings.
func ExampleEngine() {
	ctx, dev := context.Background(), must(jit.Open("cpu"))
	defer dev.Close()
	model := must(models.Load(ctx, "tiny", models.DefaultOptions()))
	defer model.Close()
	engine := must(model.NewEngine(ctx, dev, models.EngineOptions{}))
	defer engine.Close()

	var requests []models.Request
	for i, text := range []string{"func main() {", "// Close closes", "if err != nil"} {
		r := models.Request{Prompt: must(model.Tokenizer().Encode(text)), GenerateOptions: model.DefaultGenerateOptions()}
		r.Temperature, r.MaxTokens = 0, 6-2*i
		requests = append(requests, r)
	}
	for answer, err := range engine.Complete(ctx, requests...) {
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Printf("%d %q\n", answer.Request, answer.Text)
	}
	// Output:
	// 2 " {\n\t"
	// 1 " the close-"
	// 0 "}\n\nfunc main() {"
}
