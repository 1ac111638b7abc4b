package main

import (
	"fmt"
	"strings"

	"github.com/heddle-ml/heddle/internal/bytesize"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/finetune"
	"github.com/heddle-ml/heddle/tensor"
)

// announce prints the plan, which is the result of a dry run.
func (f *finetuneFlags) announce(c *console, t *training) {
	p, config := t.job.Plan(), t.model.Config()
	c.event("plan", fields{
		"device": t.dev.Info().ID, "target": t.dev.Info().Target, "dtype": t.dtype, "ranks": c.world.Size(),
		"trainable": p.Trainable, "parameters": config.Parameters,
		"rows": t.rows.Len(), "steps": p.Steps, "resumed_steps": p.Resumed, "tokens": p.Tokens,
		"pass_tokens": p.PassTokens, "recomputed_blocks": p.Recomputed, "mlp_tokens": p.MLPTokens,
		"offloaded_blocks": p.Offloaded, "offloaded_embedding": p.OffloadedEmbedding,
		"master_weights": p.MasterWeights, "optimizer": p.Optimizer, "offloaded_optimizer": p.OffloadedOptimizer, "checkpoint_bytes": p.CheckpointBytes,
		"streamed_blocks": p.Streamed, "interleaved": p.Interleaved, "sharded": p.Sharded,
		"sent_bytes": p.SentBytes, "file_bytes": p.FileBytes, "hiding_tokens": p.HidingTokens,
		"method": f.method.method, "cache_bytes": p.CacheBytes,
		"device_bytes": p.Bytes, "budget_bytes": p.Budget, "host_bytes": p.HostBytes,
	})
	say := c.noticef
	if f.dryRun && !c.json {
		say = func(format string, args ...any) { c.printf(format+"\n", args...) }
	}
	if f.lora.Full {
		say("training all %s: %s; a checkpoint takes %s", count(p.Trainable, "parameter"), precision(p, t.dtype), bytesize.Format(int(p.CheckpointBytes)))
	} else {
		say("training %s on a base of %s", count(p.Trainable, "parameter"), grouped(config.Parameters))
	}
	token := "token"
	if f.data.options.Prompts == dataset.OnlyPrompts {
		token = "prompt token"
	}
	say("%s, %d a step, for %s and %s", count(t.rows.Len(), "row"), min(f.options.Batch, t.rows.Len()), count(p.Steps, "step"), count(p.Tokens, token))
	memory := bytesize.Format(p.Bytes)
	if p.Budget > 0 {
		memory += " of " + bytesize.Format(p.Budget)
	}
	say("memory: at most %s, with micro-batches of up to %d tokens and %d of %d blocks recomputed", memory, p.PassTokens, p.Recomputed, config.Layers)
	if p.CacheBytes > 0 {
		say("generation takes turns at that memory, with a cache of %s", bytesize.Format(p.CacheBytes))
	}
	if p.MLPTokens > 0 {
		say("the MLPs take %d tokens at a time", p.MLPTokens)
	}
	if p.HostBytes > 0 {
		say("host memory: %s, for %s", bytesize.Format(p.HostBytes), offloaded(p))
	}
	f.announceWeights(say, t, c.world.Size())
	if p.Resumed > 0 {
		say("resuming after step %d", p.Resumed)
	}
}

// offloaded lists what a plan keeps in host memory.
func offloaded(p finetune.Plan) string {
	var what []string
	if p.OffloadedOptimizer {
		what = append(what, "the optimiser's state")
	}
	if p.OffloadedEmbedding {
		what = append(what, "the embedding table")
	}
	if p.Offloaded > 0 {
		what = append(what, "the inputs of "+count(p.Offloaded, "block"))
	}
	if p.PinnedBytes > 0 {
		what = append(what, "streamed weights")
	}
	return strings.Join(what, " and ")
}

// precision says how a full fine-tune holds what it trains.
func precision(p finetune.Plan, dtype string) string {
	weights, moments, gradients := dtype+" weights", "fp32", "fp32"
	if p.MasterWeights {
		weights += " with fp32 masters"
	} else if dtype != "fp32" {
		weights += " with stochastic rounding"
	}
	if p.Optimizer == "adamw8bit" {
		moments = "8-bit"
	}
	if p.Gradients != tensor.F32 {
		gradients = dtype
	}
	return fmt.Sprintf("%s, %s gradients and %s moments", weights, gradients, moments)
}

// announceWeights says where the frozen weights are if the device does not hold them all, and
// whether the bus will be the limit.
func (f *finetuneFlags) announceWeights(say func(string, ...any), t *training, ranks int) {
	p := t.job.Plan()
	sent := bytesize.Format(int(p.SentBytes))
	if p.Sharded && p.SentBytes > 0 {
		say("the weights are divided among %s, each of which gathers up to %s in a step", count(ranks, "rank"), sent)
	}
	if p.Streamed == 0 {
		return
	}
	say("streaming: %s and the head come from the host, up to %s in a step", count(p.Streamed, "block"), sent)
	if p.FileBytes > 0 {
		say("%s of them are read from files, which is as slow as the disk unless the system caches them", bytesize.Format(p.FileBytes))
	}
	stepTokens, together := int(p.Tokens/int64(max(p.Steps, 1)))/ranks, p.Interleaved*p.PassTokens
	switch {
	case p.HidingTokens == 0:
	case min(stepTokens, together) >= p.HidingTokens:
		say("the copies should hide behind the computation, which takes about %s at a time", count(p.HidingTokens, "token"))
	case together < stepTokens:
		say("the bus will be the limit: hiding the copies takes about %s at a time, and the memory holds %s", count(p.HidingTokens, "token"), grouped(int64(together)))
	default:
		rows := min(f.options.Batch, t.rows.Len())
		say("the bus will be the limit: a step has about %s, and hiding the copies takes about %s, so --batch × --accum of %d",
			count(stepTokens, "token"), grouped(int64(p.HidingTokens)), (rows*p.HidingTokens+stepTokens-1)/max(stepTokens, 1))
	}
}
