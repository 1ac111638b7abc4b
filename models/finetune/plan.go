package finetune

import "github.com/heddle-ml/heddle/tensor"

// A Plan says what a job will do, and in how much memory.
type Plan struct {
	_ [0]func() // not comparable, so that it can gain any field

	// Steps counts all steps, and Resumed those that were done before the job resumed.
	Steps, Resumed int
	// Tokens counts the data's tokens in all steps. It is an estimate if a partial epoch
	// has over a million rows.
	Tokens int64
	// Trainable counts the adapter's parameters.
	Trainable int

	// PassTokens is the most tokens in a micro-batch, and Recomputed the number of
	// blocks that the backward pass recomputes.
	PassTokens, Recomputed int
	// MLPTokens is the most tokens that go through an MLP at a time, or 0 for a whole micro-batch.
	MLPTokens int
	// Offloaded counts the recomputed blocks whose inputs are kept in host memory, and
	// OffloadedEmbedding tells whether the embedding table is kept there.
	Offloaded          int
	OffloadedEmbedding bool
	// Streamed counts the blocks whose weights are sent from the host for each use, as the head then
	// is too. Of those weights, PinnedBytes are in host memory and FileBytes are read from files.
	// Interleaved is the most micro-batches that share one such use.
	Streamed, Interleaved  int
	PinnedBytes, FileBytes int
	// Sharded tells whether the ranks divide the weights among them.
	Sharded bool
	// SentBytes bounds the streamed or sharded frozen weights that a step brings to a device.
	SentBytes int64
	// HidingTokens estimates how many tokens must be interleaved for a card to compute as long as
	// streaming takes. With fewer, the bus is the limit. It is 0 unless a card streams.
	HidingTokens int
	// MasterWeights tells whether 16-bit weights that are trained have fp32 copies. Optimizer is that
	// of [Options], or "adamw8bit" where its moments do not fit, and OffloadedOptimizer tells whether
	// its state is kept in host memory. Gradients is the dtype in which those of matrices are held.
	MasterWeights, OffloadedOptimizer bool
	Optimizer                         string
	Gradients                         tensor.DType
	// CacheBytes is the size of the cache for sampling, which takes turns at the memory of the
	// micro-batches. It is 0 if the job generates nothing.
	CacheBytes int
	// CheckpointBytes is the size of the tensors in a checkpoint.
	CheckpointBytes int64
	// Bytes bounds the device memory that the job needs, with the model's weights.
	// Budget is the device's capacity or [Options.MaxMemory], or 0 if neither is
	// known. HostBytes is the size of what is offloaded, with PinnedBytes.
	Bytes, Budget, HostBytes int
}
