package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/lora"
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

	programs       map[programKey]*program
	runs, compiled int
}

// A programKey is all that the graph of a step depends on, beside the storage.
type programKey struct {
	rows, length, width int
	adapter             *lora.Adapter
	features            features
}

type program struct {
	*jit.Program
	lastRun int
}

func newRunner(dev *jit.Device, m *pretrained.Model, st *storage, sequences int) *runner {
	lanes := sequences + 1 // with the spare one
	return &runner{
		dev: dev, model: m, storage: st, sampler: newSampler(lanes), programs: map[programKey]*program{},
		newest: tensor.NewVar("newest tokens", tensor.Zeros(tensor.I32, lanes)),
	}
}

// run queues a step under an adapter, which may be nil.
func (r *runner) run(ctx context.Context, st *step, a *lora.Adapter) (*result, error) {
	if err := r.sampler.prepare(ctx, r.dev, st, r.model.Vocabulary(a)); err != nil {
		return nil, err
	}
	f := newFeed(st, r.storage.pools)
	defer freeAll(f.inputs) // a large table gets a buffer
	p, err := r.program(ctx, f, a)
	if err != nil {
		return nil, err
	}
	outputs, err := p.Run(ctx, f.inputs...)
	if err != nil {
		return nil, err
	}
	return &result{step: st, outputs: outputs}, nil
}

func (r *runner) program(ctx context.Context, f *feed, a *lora.Adapter) (*program, error) {
	key := programKey{rows: f.rows, length: f.step.length, width: f.width, adapter: a, features: r.sampler.features}
	if r.programs[key] == nil {
		if len(r.programs) == maxPrograms {
			oldest := slices.MinFunc(slices.Collect(maps.Values(r.programs)), func(p, q *program) int { return cmp.Compare(p.lastRun, q.lastRun) })
			r.closePrograms(func(k programKey) bool { return r.programs[k] == oldest })
		}
		p := new(program)
		err := a.ReadLocked(ctx, func() (err error) {
			p.Program, err = r.dev.Compile(f.inputs, r.graph(f, a)...)
			return err
		})
		if err != nil {
			return nil, err
		}
		r.programs[key], r.compiled = p, r.compiled+1
	}
	r.runs++
	r.programs[key].lastRun = r.runs
	return r.programs[key], nil
}

// graph returns the outputs of a [result], of which the first brings all updates with it.
func (r *runner) graph(f *feed, a *lora.Adapter) []*tensor.Tensor {
	logits, updates := r.forward(f, a)
	zero := tensor.Zeros(tensor.I32)
	outputs, seen := r.sampler.sample(logits, f.lanes, f.starts.Add(f.counts), f.settings)
	// The step that was queued ahead of a failed one must still find a valid id.
	newest := r.newest.Set(r.newest.Value().Scatter(0, f.lanes, outputs[0].Maximum(zero)))
	return append(outputs, tensor.Group(slices.Concat(updates, seen, []*tensor.Tensor{newest})...))
}

// forward returns the logits that follow each row, and the updates of the cache.
func (r *runner) forward(f *feed, a *lora.Adapter) (logits *tensor.Tensor, updates []*tensor.Tensor) {
	d, length, zero := &r.model.Architecture().Decoder, f.step.length, tensor.Zeros(tensor.I32)
	perToken := func(t *tensor.Tensor) *tensor.Tensor { return t.Unsqueeze(1).Expand(f.rows, length).Reshape(-1) }
	offsets := tensor.Arange(length).Expand(f.rows, length).Reshape(-1)
	positions, unpadded := perToken(f.starts).Add(offsets), offsets.Less(perToken(f.counts))
	ids := f.ids
	if ids == nil {
		ids = tensor.Where(unpadded, r.newest.Value().Take(0, f.lanes), zero)
	}
	cache := f.cache
	cache.Vars = r.storage.vars
	p := d.NewPass(layers.Pass{
		DType: r.model.Base().DType, Adapter: a, Cache: &cache, Positions: positions,
		Lengths: perToken(f.ropeLengths).Maximum(positions.AddConst(1)),
		Start:   tensor.Zeros(tensor.I32, 1), End: tensor.Where(unpadded, positions.AddConst(1), zero),
	})
	x := d.Forward(p, d.Embed(p, ids.Reshape(-1)))
	if length > 1 {
		last := tensor.Arange(f.rows).MulConst(float64(length)).Add(f.counts.AddConst(-1).Maximum(zero))
		pick := func(t *tensor.Tensor) *tensor.Tensor { return t.Take(0, last) }
		p, x = p.ForTokens(pick), pick(x)
	}
	return d.Logits(p, x), cache.Updates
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
