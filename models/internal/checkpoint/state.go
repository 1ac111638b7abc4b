package checkpoint

//go:generate go tool msgp -io=false -tests=false

// State is all that a run needs to continue, except the tensors' bytes. Its
// fields are stored by name, so one can be added without a new format version.
type State struct {
	// Step is the number of steps done.
	Step int `msg:"step"`
	// Settings decide the result. A run may only continue with the same ones.
	Settings []Setting `msg:"settings"`
	// Date is the day that chat templates saw, as YYYY-MM-DD. The first release left it out.
	Date string `msg:"date"`

	// The device and the memory plan decide the order of sums, and so the
	// last bits of the result.
	Device     string `msg:"device"`
	MemoryPlan `msg:",flatten"`

	// CacheBytes is the size of the cache for sampling, which also decides the last bits.
	// SampleBytes is the size of the log of samples.
	CacheBytes  int   `msg:"cache_bytes,omitempty"`
	SampleBytes int64 `msg:"sample_bytes,omitempty"`

	// LossScale has been the factor on fp16 gradients since step ScaledSince.
	LossScale   float64 `msg:"loss_scale"`
	ScaledSince int     `msg:"scaled_since"`

	// Steps and Evaluations are the metrics so far, from which a resumed run
	// rewrites its logs.
	Steps       []Step       `msg:"steps"`
	Evaluations []Evaluation `msg:"evaluations"`
	// StepMetrics and EvaluationMetrics hold the objective's own figures for each of those.
	StepMetrics       Metrics `msg:"step_metrics,omitempty"`
	EvaluationMetrics Metrics `msg:"evaluation_metrics,omitempty"`
	// Best is the evaluation of the adapter that was last saved as the best, or nil.
	Best *Evaluation `msg:"best"`

	// Reference holds what the model made of the rows before the first step, if the objective compares with that.
	Reference []RowLogProb `msg:"reference,omitempty"`

	// AdapterFiles holds the files of the adapter's folder by path, with the trained
	// weights left out of its safetensors file. The first release left them out.
	AdapterFiles map[string][]byte `msg:"adapter_files,omitempty"`

	// Tensors lists the tensors whose bytes follow the state in the file.
	Tensors []Tensor `msg:"tensors"`
}

// AddStep records a step, with the objective's figures if it has any.
func (s *State) AddStep(step Step, metrics map[string]float64) {
	s.StepMetrics.set(len(s.Steps), metrics)
	s.Steps = append(s.Steps, step)
}

// AddEvaluation is AddStep for an evaluation.
func (s *State) AddEvaluation(e Evaluation, metrics map[string]float64) {
	s.EvaluationMetrics.set(len(s.Evaluations), metrics)
	s.Evaluations = append(s.Evaluations, e)
}

// Metrics has figures by name for each record of a list, up to the last record that has any.
type Metrics []map[string]float64

// At returns the figures of record i, or nil.
func (m Metrics) At(i int) map[string]float64 {
	if i >= len(m) {
		return nil
	}
	return m[i]
}

// set gives figures to record i, which is the newest.
func (m *Metrics) set(i int, figures map[string]float64) {
	if len(figures) > 0 {
		*m = append(append(*m, make(Metrics, i-len(*m))...), figures)
	}
}

// State stores these fields as its own, so the type needs no codec.
//
//msgp:ignore MemoryPlan Storage

// A MemoryPlan holds the choices that trade speed for memory. They change results by rounding only.
type MemoryPlan struct {
	// PassTokens is the most tokens in a micro-batch.
	PassTokens int `msg:"pass_tokens"`
	// Recomputed is the number of blocks that the backward pass recomputes.
	Recomputed int `msg:"recomputed"`
	// MLPTokens is the most tokens that go through an MLP at a time, or 0 for a whole micro-batch.
	MLPTokens int `msg:"mlp_tokens"`
	// Offloaded is the number of recomputed blocks whose inputs are kept in host memory.
	Offloaded int `msg:"offloaded"`
	// OffloadedEmbedding tells whether the embedding table is kept in host memory.
	OffloadedEmbedding bool `msg:"offloaded_embedding"`
	// Streamed is the number of blocks whose weights are sent from the host, and Interleaved the
	// most micro-batches that then pass through a block together. Both are 0 without streaming.
	Streamed    int `msg:"streamed"`
	Interleaved int `msg:"interleaved"`

	Storage `msg:",flatten"`
}

// Storage says how a full fine-tune holds what it trains. The zero value has fp32 master
// weights and fp32 gradients on the device.
type Storage struct {
	// Sharded divides the weights among the ranks, whether they are trained or frozen.
	Sharded bool `msg:"sharded"`
	// StochasticRounding updates 16-bit weights without master weights.
	StochasticRounding bool `msg:"stochastic_rounding"`
	// Moments8Bit gives AdamW's moments 8 bits, although the run's settings do not ask for that.
	Moments8Bit bool `msg:"moments_8bit"`
	// HalfGradients adds up the gradients of micro-batches in their weights' dtype.
	HalfGradients bool `msg:"half_gradients"`
	// OneMicroBatch is set if no step has more, so that gradients are never added up.
	OneMicroBatch bool `msg:"one_micro_batch"`
	// OffloadedOptimizer keeps the moments and master weights in host memory.
	OffloadedOptimizer bool `msg:"offloaded_optimizer"`
}

// Precision returns the part of s that decides which tensors a checkpoint holds.
func (s Storage) Precision() Storage {
	return Storage{StochasticRounding: s.StochasticRounding, Moments8Bit: s.Moments8Bit}
}

// A Setting is one option of a run, as text.
type Setting struct {
	Name  string `msg:"name"`
	Value string `msg:"value"`
}

// Steps and evaluations are many, so their fields are stored by position, and are
// fixed. Another metric takes a list of its own in State.
//
//msgp:tuple Step Evaluation RowLogProb

// Step holds the metrics of one step.
type Step struct {
	Ended, Took        int64 // in nanoseconds; Ended is Unix time
	Tokens             int
	Epoch              float64
	Loss, GradNorm, LR float64
}

// Evaluation holds the held-out loss after a step.
type Evaluation struct {
	Ended   int64
	Step    int
	Targets int
	Loss    float64
}

// RowLogProb is the summed log-probability of the targets of the row whose tokens have that hash.
type RowLogProb struct {
	Hash    uint64
	LogProb float32
}

// Tensor describes the bytes of one tensor.
type Tensor struct {
	Name  string `msg:"name"`
	Bytes int64  `msg:"bytes"`
	// Shape and DType are set for the adapter's weights, and not for the optimiser's state.
	// DType is as in a safetensors file, and F32 where an earlier version left it out.
	Shape []int  `msg:"shape,omitempty"`
	DType string `msg:"dtype,omitempty"`
}
