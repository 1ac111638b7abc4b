package models_test

import (
	"context"
	"fmt"
	"log"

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
