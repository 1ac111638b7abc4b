package finetune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/checkpoint"
)

// loop is the state of a job's training loop.
type loop struct {
	order              order
	state              *checkpoint.State // what has been done so far
	scale              lossScale
	stepsWithoutSignal int           // in a row
	grouped            *groupedBatch // for the newest step that has begun
	// overlap queues the next step before this one is read, for a device that runs beside the host.
	overlap     bool
	interrupted func() error // the error of Run's context
	stepStart   time.Time    // from which the next step is timed
	kernels     []jit.Kernel // as they were after the last step
}

// Run trains the adapter, and with [Options.Out] saves it there. If ctx is
// cancelled, Run saves a checkpoint of the last whole step and returns an error
// that wraps ctx's. All ranks do so if one rank's is cancelled. A job runs once.
func (j *Job) Run(ctx context.Context) error {
	if j.started {
		return errors.New("the job has been run or closed already")
	}
	j.started, ctx = true, j.planner.reservation.Context(ctx)
	j.interrupted = ctx.Err
	if j.params.sharding != nil { // a rank that left at once would take its shards from the checkpoint
		ctx = context.WithoutCancel(ctx)
	}
	defer j.release()
	defer j.folder.close()
	defer j.closeEngine()
	err := j.start(ctx)
	if err == nil {
		err = j.train(ctx)
	}
	if err == nil {
		err = j.finish(ctx)
	}
	if err != nil {
		return j.fail(ctx, err)
	}
	j.reportHeldOut()
	return nil
}

// finish saves the result. Ranks that take no part in that wait for it without a time limit, since
// giving up would end rank 0 too.
func (j *Job) finish(ctx context.Context) error {
	save := func() error { return j.folder.finish(j.snapshot()) }
	if j.params.sharding != nil {
		return j.params.readOnRankZero(ctx, save)
	}
	return j.world.RankZeroFirst(context.WithoutCancel(ctx), save)
}

// fail saves a run that was interrupted or whose objective failed, rolls back one that has overflowed, and adds the way on to err.
func (j *Job) fail(ctx context.Context, err error) error {
	var failed error
	stop := cmp.Or(j.interrupted(), context.Canceled) // which may be another rank's
	switch {
	case errors.Is(err, stop):
		err = fmt.Errorf("stopped after step %d of %d: %w", j.state.Step, j.plan.Steps, stop)
		failed = j.save(ctx)
	case errors.As(err, new(objectiveError)):
		failed = j.save(ctx)
	case errors.Is(err, errNotFinite):
		failed = j.folder.rollBack(context.WithoutCancel(ctx), j.state.Step)
	}
	if failed != nil {
		err = fmt.Errorf("%w; %w", err, failed)
	}
	return j.folder.abort(err)
}

// start prepares the folder, and gives every rank the weights that the run starts from.
func (j *Job) start(ctx context.Context) error {
	if err := j.warnOfUntrained(); err != nil {
		return err
	}
	if err := j.takeSnapshot(ctx); err != nil {
		return err
	}
	if j.state.Step == 0 {
		if err := j.params.initialiseWeights(ctx); err != nil {
			return err
		}
	}
	err := j.params.onRankZero(ctx, func() error {
		if err := j.folder.start(ctx, j.state); err != nil || j.state.Step > 0 {
			return err
		}
		return j.params.shareWeights()
	})
	if err != nil {
		return err
	}
	return j.lora.WriteLocked(ctx, func() error { return j.lora.TrainOn(j.base.Base(), j.template(), j.data.PromptFormat()) })
}

// train takes the steps that are left. To keep the device busy, it queues a step's first
// micro-batch before it reads the step before. That changes only the gradient, so the
// step before can still be redone or saved.
func (j *Job) train(ctx context.Context) error {
	if err := j.prepareReference(ctx); err != nil {
		return err
	}
	if err := j.pause(ctx, false); err != nil {
		return err
	}
	var current, next *pendingStep
	defer func() { current.discard(); next.discard() }()
	for !j.isFinished() {
		step := j.state.Step + 1
		saving, err := j.beforeStep(ctx, step)
		current, next = next, nil
		if err == nil && current == nil {
			current, err = j.begin(ctx, step)
		}
		if err == nil {
			err = j.queueRest(ctx, current)
		}
		if err != nil {
			return fmt.Errorf("step %d: %w", step, err)
		}
		pausing := saving || j.evaluationDue(step) || step == j.plan.Steps
		if j.overlap && !pausing && !j.training.runsPolicy() {
			current.timeEnd()
			next, _ = j.begin(ctx, step+1) // a failure recurs once this step is recorded
		}

		switch done, err := j.record(ctx, current); {
		case err != nil:
			return fmt.Errorf("step %d: %w", step, err)
		case !done:
			next.discard()
			next = nil
		case pausing:
			if err := j.pause(ctx, saving); err != nil {
				return err
			}
		}
	}
	return j.checkLastUpdate(ctx)
}

// beforeStep reports whether a checkpoint is to follow a step.
func (j *Job) beforeStep(ctx context.Context, step int) (saving bool, err error) {
	if err := j.checkInterrupt(ctx); err != nil {
		return false, err
	}
	return j.params.anyRank(ctx, j.folder.saveDue(step))
}

// checkInterrupt is where ranks with shards of the trained weights take note of an interrupt, since
// they must all save and stop together. Any other job finds it in its context.
func (j *Job) checkInterrupt(ctx context.Context) error {
	stop, err := j.params.anyRank(ctx, j.interrupted() != nil)
	if err == nil && stop && j.params.sharding != nil {
		err = cmp.Or(j.interrupted(), context.Canceled)
	}
	return err
}

// record waits for a step and records it. It reports false if the gradient has
// overflowed, so that the step must be redone at a lower loss scale.
func (j *Job) record(ctx context.Context, s *pendingStep) (bool, error) {
	sum, norm, err := s.wait()
	if err == nil {
		sum, norm, err = stepOverRanks(context.WithoutCancel(ctx), j.world, sum, norm)
	}
	sum.add(s.tally)
	loss := sum.Loss.value()
	switch err := cmp.Or(err, j.checkLoss("loss", loss, norm == 0)); {
	case err != nil:
		return false, err
	case !finite(norm) && !j.scale.halve(s.step):
		return false, j.notFinite("gradient's norm", norm)
	case !finite(norm):
		// The next step's first micro-batch may have added to the gradient.
		return false, j.lora.WriteLocked(ctx, func() error { return j.params.zeroGrad(ctx) })
	}
	now := s.endTime()
	done := checkpoint.Step{
		Ended: now.UnixNano(), Took: int64(now.Sub(j.stepStart)),
		Tokens: s.tokens, Epoch: j.order.epochs(s.step), Loss: loss, GradNorm: norm, LR: s.lr,
	}
	j.state.Step, j.stepStart = s.step, now
	if j.folder != nil || s.step == 1 { // only the folder's files need the whole history
		j.state.AddStep(done, sum.metrics())
	}
	j.watchRewards(sum.metrics(), join(s.groups).targets)
	if j.options.OnStep != nil {
		j.options.OnStep(stepOf(s.step, done, sum.metrics()))
	}
	return true, errors.Join(j.folder.log(j.state), j.folder.logSamples(j.state, s.samples))
}

// pause evaluates and saves between two steps. Its time counts for neither.
func (j *Job) pause(ctx context.Context, saving bool) error {
	defer func() { j.stepStart = time.Now() }()
	best := j.state.Best
	if err := j.evaluateIfDue(ctx); err != nil {
		return err
	}
	saving, err := j.params.anyRank(ctx, saving || j.state.Best != best && !j.isFinished() && j.folder.bestNeedsCheckpoint())
	if err != nil || !saving {
		return err
	}
	return j.save(ctx)
}

// snapshot returns the state that a checkpoint would now record.
func (j *Job) snapshot() checkpoint.State {
	s := *j.state
	s.LossScale, s.ScaledSince = j.scale.factor, j.scale.since
	return s
}

// save writes a checkpoint of the steps done, if there is none yet and the weights are finite.
func (j *Job) save(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	needed, err := j.params.anyRank(ctx, j.folder != nil && j.folder.stagedStep != j.state.Step)
	if err != nil || !needed {
		return err
	}
	if err := j.checkWeights(ctx); err != nil {
		return err
	}
	return j.params.readOnRankZero(ctx, func() error { return j.folder.save(j.snapshot()) })
}

func (j *Job) evaluationDue(step int) bool {
	o := j.options
	return j.heldOut != nil && (step == 0 || step == j.plan.Steps || o.EvalEvery > 0 && step%o.EvalEvery == 0)
}

func (j *Job) evaluateIfDue(ctx context.Context) error {
	step, past := j.state.Step, j.state.Evaluations
	if !j.evaluationDue(step) || len(past) > 0 && past[len(past)-1].Step == step {
		return nil
	}
	e, samples, err := j.evaluate(ctx, j.heldOut, step, nil)
	err = cmp.Or(err, j.checkLoss("held-out loss", e.Loss, step == j.plan.Steps))
	if err == nil {
		err = j.addScore(ctx, &e)
	}
	if err != nil {
		return fmt.Errorf("evaluating after step %d: %w", step, err)
	}
	e.Step = step
	done := checkpoint.Evaluation{Ended: time.Now().UnixNano(), Step: step, Targets: e.Targets, Loss: e.Loss}
	if best, ok := j.Best(); !ok || j.isBetter(e, best) {
		if err := j.params.readOnRankZero(ctx, j.folder.saveBest); err != nil {
			return err
		}
		j.state.Best = &done
	}
	j.state.AddEvaluation(done, maps.Clone(e.Metrics))
	if j.options.OnEval != nil {
		j.options.OnEval(e)
	}
	return errors.Join(j.folder.log(j.state), j.folder.logSamples(j.state, samples))
}
