package engine

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
	"github.com/heddle-ml/heddle/tensor"
)

// maxPrograms bounds the programs of an engine that meets ever new adapters.
const maxPrograms = 128

// A runner runs steps on a device, each as one program.
type runner struct {
	dev     *jit.Device
	model   *pretrained.Model
	storage *storage
	sampler *sampler
	// newest holds the last token that was sampled in each lane. Decoding takes its ids from
	// there, so a step can be queued before the one before it has been read.
	newest *tensor.Var

	// shortLived makes prefills run as graphs, whose plans the device keeps for later runners.
	shortLived bool

	programs       map[programKey]*program
	last           *program
	runs, compiled int
}

// A programKey is all that the graph of a step depends on, beside the storage.
type programKey struct {
	rows, length, width int
	mix                 mix
	features            features
}

type program struct {
	*jit.Program
	runs, lastRun int
}

func newRunner(dev *jit.Device, m *pretrained.Model, st *storage, sequences int) *runner {
	lanes := sequences + 1 // with the spare one
	return &runner{
		dev: dev, model: m, storage: st, sampler: newSampler(lanes, m.Vocabulary(nil)), programs: map[programKey]*program{},
		newest: tensor.NewVar("newest tokens", tensor.Zeros(tensor.I32, lanes)),
	}
}

// run queues a step.
func (r *runner) run(ctx context.Context, st *step, m mix) (*result, error) {
	if err := r.sampler.prepare(ctx, r.dev, st); err != nil {
		return nil, err
	}
	f := newFeed(st, r.storage.pools)
	defer freeAll(f.inputs) // a large table gets a buffer
	if r.shortLived && st.length > 1 {
		queued := &result{step: st}
		err := m.readLocked(ctx, func() error {
			queued.outputs = r.graph(f, m)
			return r.dev.Run(ctx, queued.outputs...)
		})
		if err != nil {
			return nil, err
		}
		return queued, nil
	}
	p, err := r.program(ctx, f, m)
	if err != nil {
		return nil, err
	}
	outputs, err := p.Run(ctx, f.inputs...)
	if err != nil {
		return nil, err
	}
	return &result{step: st, outputs: outputs}, nil
}

func (r *runner) program(ctx context.Context, f *feed, m mix) (*program, error) {
	key := programKey{rows: f.rows, length: f.step.length, width: f.width, mix: m, features: r.sampler.features}
	if r.programs[key] == nil {
		if m.stack != nil { // there is one at a time
			r.closePrograms(func(k programKey) bool { return k.mix.stack != nil && k.mix.stack != m.stack })
		}
		if len(r.programs) == maxPrograms {
			oldest := slices.MinFunc(slices.Collect(maps.Values(r.programs)), func(p, q *program) int { return cmp.Compare(p.lastRun, q.lastRun) })
			r.closePrograms(func(k programKey) bool { return r.programs[k] == oldest })
		}
		p := new(program)
		err := m.readLocked(ctx, func() (err error) {
			p.Program, err = r.dev.Compile(f.inputs, r.graph(f, m)...)
			return err
		})
		if err != nil {
			return nil, err
		}
		r.programs[key], r.compiled = p, r.compiled+1
	}
	r.last, r.runs = r.programs[key], r.runs+1
	r.last.runs, r.last.lastRun = r.last.runs+1, r.runs
	return r.last, nil
}

// graph returns the outputs of a [result].
func (r *runner) graph(f *feed, m mix) []*tensor.Tensor {
	logits, updates := r.forward(f, m)
	zero := tensor.Zeros(tensor.I32)
	outputs, seen := r.sampler.sample(logits, f.lanes, f.starts.Add(f.counts), f.settings)
	// The step that was queued ahead of a failed one must still find a valid id.
	newest := r.newest.Set(r.newest.Value().Scatter(0, f.lanes, outputs[0].Maximum(zero)))
	return append(outputs, tensor.Group(slices.Concat(updates, seen, []*tensor.Tensor{newest})...))
}

// forward returns the logits that follow each row, and the updates of the cache.
func (r *runner) forward(f *feed, m mix) (logits *tensor.Tensor, updates []*tensor.Tensor) {
	d, length, zero := &r.model.Architecture().Decoder, f.step.length, tensor.Zeros(tensor.I32)
	perToken := func(t *tensor.Tensor) *tensor.Tensor { return t.Unsqueeze(1).Expand(f.rows, length).Reshape(-1) }
	offsets := tensor.Arange(length).Expand(f.rows, length).Reshape(-1)
	positions, unpadded := perToken(f.starts).Add(offsets), offsets.Less(perToken(f.counts))
	ids := f.ids.Reshape(-1)
	if length == 1 {
		ids = tensor.Where(ids.Less(zero), r.newest.Value().Take(0, f.lanes), ids)
	}
	cache := f.cache
	cache.Vars = r.storage.vars
	p := d.NewPass(layers.Pass{
		DType: r.model.Base().DType, Adapter: m.adapter, Stack: m.stack, Slots: perToken(f.slots), Cache: &cache, Positions: positions,
		Lengths: perToken(f.ropeLengths).Maximum(positions.AddConst(1)),
		Start:   tensor.Zeros(tensor.I32, 1), End: tensor.Where(unpadded, positions.AddConst(1), zero),
	})
	x := d.Forward(p, d.Embed(p, ids))
	if length > 1 {
		last := tensor.Arange(f.rows).MulConst(float64(length)).Add(f.counts.AddConst(-1).Maximum(zero))
		pick := func(t *tensor.Tensor) *tensor.Tensor { return t.Take(0, last) }
		p, x = p.ForTokens(pick), pick(x)
	}
	logits = d.Logits(p, x)
	if m.stack != nil { // whose adapters may have vocabularies of different sizes
		logits = tensor.Where(tensor.Arange(logits.Dim(1)).Less(f.vocabularies.Unsqueeze(1)), logits, f32(math.Inf(-1)))
	}
	return logits, cache.Updates
}

// kernels returns those of the last step's program, with the mean time and work of a run.
func (r *runner) kernels() []jit.Kernel {
	if r.last == nil {
		return nil
	}
	kernels, runs := r.last.Kernels(), r.last.runs
	for i, k := range kernels {
		kernels[i].Time, kernels[i].Flops, kernels[i].Bytes = k.Time/time.Duration(runs), k.Flops/float64(runs), k.Bytes/float64(runs)
	}
	return kernels
}

// closePrograms closes those whose keys match.
func (r *runner) closePrograms(match func(programKey) bool) {
	for key, p := range r.programs {
		if match(key) {
			_ = p.Close() // a failure of the device comes from the next run
			delete(r.programs, key)
		}
	}
}

func everyProgram(programKey) bool { return true }

// clear gives back the memory of all that r keeps for sequences.
func (r *runner) clear() {
	r.storage.clear()
	r.sampler.clear()
	r.newest.Reset(tensor.Zeros(tensor.I32, r.newest.Value().Size()))
}

func (r *runner) free() {
	r.closePrograms(everyProgram)
	r.clear()
}

func freeAll(ts []*tensor.Tensor) {
	for _, t := range ts {
		t.Free()
	}
}

// A result is a step that has been queued, with the outputs of [sampler.sample] and then the updates.
type result struct {
	step    *step
	outputs []*tensor.Tensor
}

// discard frees the outputs. r may be nil.
func (r *result) discard() {
	if r != nil {
		freeAll(r.outputs)
	}
}

// read waits for the step, and returns the token after each row.
func (r *result) read() ([]Token, error) {
	defer r.discard()
	return readTokens(r.outputs[:len(r.outputs)-1], r.step.rows)
}
