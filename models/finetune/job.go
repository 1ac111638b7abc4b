// Package finetune trains an adapter, or all of a model's weights, on a data set.
//
// [New] plans a [Job] within the device's memory before any weight is read, and
// [Job.Run] carries it out. Losses, clipping, AdamW and the schedules are those
// of transformers' Trainer. A run repeats bit for bit on one device, however
// often it is stopped and resumed.
package finetune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/internal/checkpoint"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
)

// A Job is one run of training. It is not safe for concurrent use, but several
// jobs may share a device and a model, and others may use its adapter meanwhile.
type Job struct {
	*task
	options Options
	plan    Plan
	data    *dataset.Dataset

	training, heldOut *source // the second may be nil
	params            *parameters
	backward          *programs // adds a micro-batch's gradient to params
	planner           *planner
	folder            *folder // nil without Options.Out
	loop

	// release gives up the device memory and the adapter, when Run or Close is done with them.
	release func()
	unplace func() // ends its reliance on where the model's weights are
	started bool
}

// New plans to train adapter, which belongs to model, on data. It loads none of
// the model's weights. It refuses, with [jit.ErrOutOfMemory], a job that would not
// fit the device beside what is allocated there and what other jobs have reserved.
//
// Until [Job.Run] returns, nothing else on the device can take the job's memory,
// no other job its adapter, and no other job or export the folder o.Out.
func New(ctx context.Context, dev *jit.Device, model *models.Model, adapter *models.Adapter, data *dataset.Dataset, o Options) (*Job, error) {
	if err := o.Validate(); err != nil {
		return nil, err
	}
	if adapter == nil || isEmpty(data) || o.Eval != nil && isEmpty(o.Eval) {
		return nil, errors.New("a job needs an adapter, and a row in each of its data sets")
	}
	if o.Score != nil && o.Eval == nil {
		return nil, errors.New("--score needs held-out data; give --eval-data or --eval-split")
	}
	m, err := bind(dev, model, adapter)
	if err != nil {
		return nil, err
	}
	objective := objectiveFor(o.Objective, data)
	training, err := m.newSource(objective, data, false)
	if err != nil {
		return nil, err
	}
	heldOut, err := m.newSource(objective, o.Eval, true)
	if err != nil {
		return nil, fmt.Errorf("the held-out data: %w", err)
	}
	if m.lora.IsSharded() {
		return nil, errors.New("an earlier job has sharded the adapter; load that job's model or checkpoint to go on from it")
	}
	if m.lora.Claimed().Swap(true) {
		return nil, errors.New("another job is training the adapter; wait until it has run, or close it")
	}
	if o.World.Rank() > 0 {
		o.Out, o.Resume = "", false
	}
	j := &Job{
		task: newTask(m, objective, o, training, heldOut), options: o, data: data, training: training, heldOut: heldOut, params: newParameters(m, o),
		loop: loop{order: order{data.Len(), o.Batch, o.Shuffle, o.Seed, training.SameOrder}, scale: initialLossScale(model.DType()), overlap: isCard(dev)},
	}
	j.backward = &programs{lossGraph: &lossGraph{boundModel: m, task: j.task, objective: objective, groupRows: training.GroupRows}, compile: j.compileBackward}
	j.planner = &planner{
		task: j.task, options: o, rows: training.stats(), stepGroups: o.Batch * training.GroupsPerRow,
		params: j.params, backward: j.backward, planGeneration: j.planGeneration, generation: j.planGeneration(false),
		needs: map[memoryPlan]int{}, memory: map[memoryPlan]jit.Memory{}, reservation: dev.NewReservation(),
	}
	j.unplace = func() {}
	j.release = sync.OnceFunc(func() {
		j.planner.reservation.Free()
		j.unplace()
		m.lora.Claimed().Store(false)
	})
	if err := j.prepare(ctx); err != nil {
		return nil, errors.Join(err, j.Close())
	}
	return j, nil
}

func isEmpty(data *dataset.Dataset) bool { return data == nil || data.Len() == 0 }

func isCard(dev *jit.Device) bool { return strings.HasPrefix(dev.Info().ID, "cuda") }

// prepare fills in the plan, and finds the state that the run starts from.
func (j *Job) prepare(ctx context.Context) (err error) {
	o := j.options
	j.plan.Steps = cmp.Or(o.Steps, j.order.steps(o.Epochs))
	j.plan.Tokens, err = j.countTokens()
	if err != nil {
		return err
	}
	for _, w := range j.params.weights {
		j.plan.Trainable += w.Value().Size()
	}
	if dropout := j.adapter.Options().Dropout; dropout > 0 && j.training.NoDropout {
		o.noticef("the adapter's dropout of %g has no effect: %s trains without it", dropout, j.training.Name)
	}
	if j.lora.AdaptsExperts() {
		o.noticef("the adapter has a LoRA pair for each expert; --modules q_proj,k_proj,v_proj,o_proj adapts attention alone, with less memory")
	}
	if longest, limit := j.data.Stats().Longest, j.model.Config().Context; limit > 0 && longest > limit && j.training.GroupRows == 1 {
		o.noticef("the longest row has %d tokens, and the model was made for %d; --max-length %[2]d would cut it", longest, limit)
	}
	others, err := j.otherModels()
	if err != nil {
		return err
	}
	all := slices.Concat(others, []*boundModel{j.boundModel}) // a teacher is streamed first, since a step sends its blocks only once
	j.state = &checkpoint.State{Date: o.day()}
	j.state.Settings, err = j.settings()
	j.state.Settings = append(j.state.Settings, j.training.settings()...)
	if err == nil && o.Out != "" {
		err = j.claimFolder(ctx, all)
	}
	if err == nil {
		err = j.followRankZero(ctx)
	}
	if err != nil {
		return err
	}
	j.planner.placer, err = pretrained.Place(ctx, frozenModels(all...)...)
	if err != nil {
		return err
	}
	j.planner.tables = j.base.OffloadableTables(j.lora)
	err = j.planner.fit(ctx, &j.plan, j.state)
	j.unplace = j.planner.placer.Done()
	// A sharded step cannot be queued ahead, since the ranks may not agree on whether it has failed.
	j.sharded, j.overlap = j.plan.Sharded, j.overlap && !j.plan.Sharded
	j.passTokens, j.engineOptions = j.plan.PassTokens, j.planner.generation.engineOptions()
	return err
}

// template returns the chat template that the adapter is to carry, or "" for its tokenizer's own.
// If the rows were read with another template or other kwargs, it is theirs.
func (j *Job) template() string {
	rows, own := j.data.Tokenizer(), j.adapter.Tokenizer()
	if j.data.Template() != "" || rows == nil ||
		rows.Template() == own.Template() && slices.Equal(rows.TemplateKwargs(), own.TemplateKwargs()) {
		return j.data.Template()
	}
	files, _ := rows.Files() // in which the kwargs are the template's defaults
	template := string(files["chat_template.jinja"])
	if _, err := own.WithTemplate(template); err != nil {
		return "" // the rows have another vocabulary, which the first step reports
	}
	return template
}

// countTokens counts the data's tokens, without any that the objective adds.
// It reads the row sizes of a partial last epoch only. If that would take
// more than about a second, it assumes rows of average length.
func (j *Job) countTokens() (int64, error) {
	const maxRows = 1 << 20
	epochs := j.plan.Steps / j.order.perEpoch()
	if j.plan.Steps%j.order.perEpoch()*j.order.batch > maxRows {
		return int64(j.order.epochs(j.plan.Steps) * float64(j.data.Stats().Tokens)), nil
	}
	tokens := int64(epochs) * j.data.Stats().Tokens
	for step := epochs*j.order.perEpoch() + 1; step <= j.plan.Steps; step++ {
		for _, row := range j.order.rowsOf(step) {
			n, _, err := j.data.Size(row)
			if err != nil {
				return 0, err
			}
			tokens += int64(n)
		}
	}
	return tokens, nil
}

// Plan returns what [New] has decided.
func (j *Job) Plan() Plan { return j.plan }

// Kernels describes the kernels of the largest step and, after Run, of every
// size of step that was taken.
func (j *Job) Kernels() []jit.Kernel {
	if j.kernels != nil || j.params.update == nil { // the run has ended, or the job is closed
		return slices.Clone(j.kernels)
	}
	var kernels []jit.Kernel
	for _, p := range j.backward.inOrder {
		kernels = append(kernels, p.Kernels()...)
	}
	if p := j.backward.interleaved.program; p != nil {
		kernels = append(kernels, p.Kernels()...)
	}
	return append(kernels, j.params.update.Kernels()...)
}

// Close releases the job's folder and device memory, but not the adapter, the
// model or the data. A second call does nothing.
func (j *Job) Close() error {
	j.started = true
	defer j.release()
	if err := errors.Join(j.backward.close(), j.close(), j.params.close(), j.folder.close()); err != nil {
		return fmt.Errorf("closing the job: %w", err)
	}
	return nil
}
