package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
)

// Decoding describes the sequences of [Bench.Decode].
type Decoding struct {
	Sequences int
	Context   int               // the tokens of each prompt
	Adapters  []*models.Adapter // which the sequences take in turn
	Sample    bool              // with the settings of Qwen3's generation_config.json, and not greedily
}

// Decode times a step of an engine, in which each sequence gets a token. The prompts are
// random, so they share nothing, and the timing starts once all have been prefilled.
//
// The floor is reading the base's weights and the sequences' keys, values and recurrent
// states once. Of experts it counts those that tokens would choose at random. Decode returns the step's kernels.
func (b *Bench) Decode(ctx context.Context, model *models.Model, d Decoding) ([]jit.Kernel, error) {
	const warmUp = 4
	steps := b.scaled(128, 16)
	engine, err := model.NewEngine(ctx, b.Device, models.EngineOptions{MaxSequences: d.Sequences})
	if err != nil {
		return nil, err
	}
	defer engine.Close()

	var times []time.Duration
	started, last, tokens, made := 0, time.Now(), 0, make([]int, d.Sequences)
	for token, err := range engine.Generate(ctx, d.requests(model, warmUp+steps)...) {
		if err != nil {
			return nil, err
		}
		made[token.Request]++
		tokens++
		if made[token.Request] == 1 {
			started++
		}
		if started == d.Sequences && token.Request == d.Sequences-1 {
			now := time.Now()
			times, last = append(times, now.Sub(last)), now
		}
		if len(times) == warmUp+steps || token.FinishReason != "" {
			break
		}
	}
	if s := engine.Stats(); len(times) < warmUp+steps/2 || s.Preemptions > 0 {
		return nil, fmt.Errorf("decode: the model's context or the device's memory has no room for %d sequences of %d tokens and the steps to time; "+
			"lower --batch or --context", d.Sequences, d.Context)
	}
	name := "decode one token"
	if d.Sequences > 1 {
		name = fmt.Sprintf("decode %d sequences", d.Sequences)
	}
	elements, bytes := matmulWeights(model, d.Sequences)
	cache := d.Sequences * model.CacheBytes(d.Context+tokens/d.Sequences-len(times)/2) // halfway through the timing
	b.report(Result{Name: name, Time: median(times[warmUp:]), Flops: 2 * size(d.Sequences, elements), Bytes: float64(bytes + cache)})
	return engine.Kernels(ctx)
}

// requests returns ones that last for so many steps, after those that the first decode while the last are prefilled.
func (d Decoding) requests(model *models.Model, steps int) []models.Request {
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // no secret
	requests := make([]models.Request, d.Sequences)
	for i := range requests {
		o := models.GenerateOptions{MaxTokens: steps + (d.Sequences-1)*(1+d.Context/256), RepetitionPenalty: 1, TopP: 1, Seed: random.Uint64()}
		if d.Sample {
			o.Temperature, o.TopK, o.TopP = 0.6, 20, 0.95
		}
		if len(d.Adapters) > 0 {
			o.Adapter = d.Adapters[i%len(d.Adapters)]
		}
		requests[i].GenerateOptions = o
		for range d.Context {
			requests[i].Prompt = append(requests[i].Prompt, int32(random.IntN(model.Config().Vocabulary))) //nolint:gosec // a token
		}
	}
	return requests
}
