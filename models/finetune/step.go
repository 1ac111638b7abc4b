package finetune

import (
	"context"
	"time"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/tensor"
)

// A pendingStep is a step that has been queued on the device, in part or in full. begin
// queues its first micro-batch, queueRest the others and the update, and wait reads the results.
type pendingStep struct {
	*groupedBatch
	tokens    int // of all ranks
	elements  int // of the loss, on all ranks
	lr, scale float64

	routerLoss *routerLoss // or nil
	choices    []float32   // for [routerLoss.part]

	graph        *lossGraph
	microBatches []microBatch     // of this rank
	results      []*tensor.Tensor // of the micro-batches that have been queued
	norm         *tensor.Tensor
	ended        chan time.Time // or nil; see [pendingStep.timeEnd]
}

// compileBackward returns the forward and backward pass of a micro-batch. After the inputs
// of the loss, the program takes a dropout key and the weight of an element of the loss in
// the gradient. It returns the sums of the losses and of the metrics. With a [routerLoss] it also
// takes the step's choices and that loss's weight, and returns its part after the losses.
func (j *Job) compileBackward(b models.Bucket, pass models.Pass) (*jit.Program, error) {
	key, weight := tensor.Placeholder(tensor.I32), tensor.Placeholder(tensor.F32)
	built, err := j.backward.build(b, j.trainingPass(pass, key))
	if err != nil {
		return nil, err
	}
	losses := built.losses.Sum()
	inputs, weighted := append(built.programInputs(), key, weight), losses.Mul(weight)
	if r := j.routerLoss; r != nil {
		choices, routerWeight := tensor.Placeholder(tensor.F32, r.experts), tensor.Placeholder(tensor.F32)
		part, err := r.part(built.Outputs.Outputs, choices)
		if err != nil {
			return nil, err
		}
		inputs, weighted, losses = append(inputs, choices, routerWeight), weighted.Add(part.Mul(routerWeight)), tensor.Stack(0, losses, part)
	}
	return j.dev.Compile(inputs, built.withMetrics(losses), j.params.accumulate(weighted))
}

// trainingPass completes a memory plan's pass.
func (j *Job) trainingPass(pass models.Pass, dropoutKey *tensor.Tensor) models.Pass {
	pass.Adapter, pass.RouterLoad = j.adapter, j.routerLoss != nil
	if !j.training.NoDropout {
		pass.DropoutKey = dropoutKey
	}
	return pass
}

func (j *Job) dropoutKey(step int) *tensor.Tensor {
	return tensor.Scalar(int32(hash(^j.options.Seed, uint64(step)))) // the complement sets it apart from the shuffle's keys
}

// groupsOfStep returns the groups of a step. It keeps the last, so that a step that is taken
// again does not sample again.
func (j *Job) groupsOfStep(ctx context.Context, step int) (*groupedBatch, error) {
	if j.grouped == nil || j.grouped.step != step {
		grouped, err := j.makeGroups(ctx, j.training, step, j.order.rowsOf(step))
		if err != nil {
			return nil, err
		}
		j.grouped = grouped
	}
	return j.grouped, nil
}

func (j *Job) begin(ctx context.Context, step int) (*pendingStep, error) {
	grouped, err := j.groupsOfStep(ctx, step)
	if err != nil {
		return nil, err
	}
	o, all := j.options, join(grouped.groups)
	s := &pendingStep{
		groupedBatch: grouped, graph: j.backward.lossGraph, tokens: all.tokens + all.shared, elements: max(j.backward.lossUnit.count(all), 1),
		lr: o.LR * schedules[o.Schedule](o.warmupSteps(j.plan.Steps), j.plan.Steps)(step-1), scale: j.scale.at(step),
		microBatches: j.share(grouped.groups, j.plan.PassTokens), routerLoss: j.routerLoss,
	}
	if s.routerLoss != nil {
		s.choices, err = j.countChoices(ctx, s)
		if err != nil {
			return nil, err
		}
	}
	if err := j.queue(ctx, s, min(len(s.microBatches), 1)); err != nil { // a rank may have no rows
		return nil, err
	}
	return s, nil
}

// queue queues the micro-batches of s until at least n of them are. Those of a streamed model go several at a time.
func (j *Job) queue(ctx context.Context, s *pendingStep, n int) error {
	for len(s.results) < n {
		left := s.microBatches[len(s.results):]
		inputs := []*tensor.Tensor{j.dropoutKey(s.step), tensor.Scalar(float32(s.scale / float64(s.elements)))}
		if s.routerLoss != nil {
			inputs = append(inputs, tensor.FromSlice(s.choices), tensor.Scalar(float32(s.scale*s.routerLoss.coefficient)))
		}
		results, err := j.backward.runTogether(ctx, left[:min(len(left), j.plan.Interleaved)], j.planner.memory[j.state.MemoryPlan], inputs...)
		if err != nil {
			return err
		}
		s.results = append(s.results, results...)
	}
	return nil
}

func (j *Job) queueRest(ctx context.Context, s *pendingStep) error {
	if err := j.queue(ctx, s, len(s.microBatches)); err != nil {
		return err
	}
	if err := j.awaitRewards(ctx, s.groupedBatch); err != nil {
		return err
	}
	return j.lora.WriteLocked(ctx, func() (err error) {
		if err := j.params.completeGradient(ctx, len(s.microBatches)); err != nil {
			return err
		}
		// From here until the step is recorded no rank may stop. Otherwise rank 0 could
		// save weights that are a step ahead of its state.
		s.norm, err = j.params.apply(context.WithoutCancel(ctx), s.lr, s.scale)
		return err
	})
}

// timeEnd notes when the device finishes s, which must be queued in full. Queueing a long step
// after it blocks once the driver's queue is full, so the loop may learn of that much later.
func (s *pendingStep) timeEnd() {
	s.ended = make(chan time.Time, 1)
	go func() {
		_, _ = s.norm.Bytes() // wait reports the error
		s.ended <- time.Now()
	}()
}

// endTime returns when s ended. It may be called once, after wait.
func (s *pendingStep) endTime() time.Time {
	if s.ended == nil {
		return time.Now()
	}
	return <-s.ended
}

// discard frees the results of a step that nobody will wait for. s may be nil.
func (s *pendingStep) discard() {
	if s == nil {
		return
	}
	for _, t := range s.results {
		t.Free()
	}
	if s.norm != nil {
		s.norm.Free()
	}
}

// read waits for the micro-batches that have been queued, and adds up their results.
// Reading each is also how its errors are found.
func (s *pendingStep) read() (sum tally, err error) {
	for i, t := range s.results {
		result, err := readAndFree(t)
		if err != nil {
			return tally{}, err
		}
		loss, part := s.graph.split(s.microBatches[i], result)
		part.Loss = mean{float64(loss[0]), s.graph.lossUnit.count(s.microBatches[i])}
		if s.routerLoss != nil {
			s.routerLoss.add(&part, loss[1], s.elements)
		}
		sum.add(part)
	}
	return sum, nil
}

// wait returns this rank's part of the step's results, and the gradient's norm.
func (s *pendingStep) wait() (part tally, norm float64, err error) {
	part, err = s.read()
	if err != nil {
		return tally{}, 0, err
	}
	result, err := readAndFree(s.norm)
	if err != nil {
		return tally{}, 0, err
	}
	return part, float64(result[0]), nil
}
