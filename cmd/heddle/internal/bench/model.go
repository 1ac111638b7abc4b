package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/finetune"
)

// Step times the steps of a fine-tune as the finetune command runs them: with data feeding,
// clipping and AdamW. It takes the rows in order, and as many steps to warm up as it
// times. If data has just the rows of those steps, the timed ones thus compile nothing.
//
// The result is the median time of a token, times the tokens of a mean step. Its
// floor counts the base model's matmuls, forward and for the input gradient, and
// in a full fine-tune for the weights' gradient too.
func (b *Bench) Step(ctx context.Context, model *models.Model, adapter *models.Adapter, data *dataset.Dataset, rows, steps int) error {
	var perToken []float64
	tokens := 0
	o := finetune.DefaultOptions()
	o.Batch, o.Steps, o.Shuffle = rows, 2*steps, false
	o.OnStep = func(s finetune.Step) {
		if s.Step > steps {
			perToken, tokens = append(perToken, float64(s.Took)/float64(s.Tokens)), tokens+s.Tokens
		}
	}
	job, err := finetune.New(ctx, b.Device, model, adapter, data, o)
	if err != nil {
		return err
	}
	defer job.Close()
	if err := job.Run(ctx); err != nil {
		return err
	}
	tokens /= steps
	elements, bytes := matmulWeights(model, tokens)
	matmuls := 2.0
	if adapter.Options().Full {
		matmuls = 3
	}
	b.Add(Result{
		Name: fmt.Sprintf("step of %d tokens", tokens), Time: time.Duration(median(perToken) * float64(tokens)),
		Flops: 2 * matmuls * size(tokens, elements), Bytes: matmuls * float64(bytes), PeakBytes: b.Device.Stats().PeakBytes, Tokens: tokens,
	})
	return nil
}

// matmulWeights returns the number of weights that a token is multiplied by, and the bytes
// of those that so many tokens read if they choose different experts. Neither counts an
// embedding table that is not also the head.
func matmulWeights(model *models.Model, tokens int) (elements, bytes int) {
	c := model.Config()
	head, tables, blockBytes := 0, 0, 0
	for _, v := range model.Vars() {
		w := v.Value()
		if w.Rank() != 2 || w.Dim(0) != c.Vocabulary {
			blockBytes += w.Size() * w.DType().Bytes()
			continue
		}
		tables += w.Size()
		if w.Dim(1) == c.Hidden { // and not a table of embeddings for each layer
			head, bytes = w.Size(), w.Size()*w.DType().Bytes()
		}
	}
	all, active := int(c.Parameters)-tables, int(c.ActiveParameters)-tables
	share := min(size(tokens, active)/float64(all), 1)
	return active + head, bytes + int(share*float64(blockBytes))
}
