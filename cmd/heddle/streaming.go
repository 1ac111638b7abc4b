package main

import "github.com/heddle-ml/heddle/internal/bytesize"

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
