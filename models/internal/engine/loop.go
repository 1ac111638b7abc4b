package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/internal/bytesize"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
)

// Options are models.EngineOptions with their defaults applied, and what only this package chooses.
type Options struct {
	MaxMemory, MaxSequences int
	MaxLength               int
	PageSize, StepTokens    int // in tokens; StepTokens bounds a prefill, and with that the memory of activations
	Share, SkipPrefill      bool
}

// A loop joins a scheduler to a runner. It belongs to one goroutine.
type loop struct {
	dev       *jit.Device
	model     *pretrained.Model
	options   Options
	maxMemory int
	context   int // the most tokens of a text, within the model's context and maxMemory

	scheduler *scheduler
	runner    *runner
	tenants   tenants
	pending   *result // the step that is queued and not read yet

	fit        pretrained.Fit // of the weights, from the first step on
	ceiling    int            // on the cache's bytes, after the device has run out of memory
	retryAt    int            // the step at which that is lifted
	loaded     bool           // whether a step has run, so that the weights have their memory
	cacheEmpty bool
}

func newLoop(dev *jit.Device, m *pretrained.Model, o Options) (*loop, error) {
	d := &m.Architecture().Decoder
	st := newStorage(d.States, m.Base().DType, o.PageSize)
	l := &loop{
		dev: dev, model: m, options: o, maxMemory: cmp.Or(o.MaxMemory, math.MaxInt), cacheEmpty: true,
		scheduler: &scheduler{pools: st.pools, rope: d, share: o.Share && !o.SkipPrefill, skipPrefill: o.SkipPrefill, pageSize: o.PageSize},
		runner:    newRunner(dev, m, st, o.MaxSequences),
		tenants:   tenants{model: m, all: map[*lora.Adapter]*tenant{}},
	}
	l.liftLimits()
	l.context = l.scheduler.longestText(l.maxMemory, min(modelContext(m), cmp.Or(o.MaxLength, math.MaxInt)))
	if l.context == 0 {
		least := l.scheduler.cost(l.scheduler.alone(1))
		return nil, fmt.Errorf("%w: the cache needs at least %s, and may have %s", jit.ErrOutOfMemory, bytesize.Format(least), bytesize.Format(o.MaxMemory))
	}
	return l, nil
}

func (l *loop) busy() bool { return l.pending != nil || !l.scheduler.empty() }

func (l *loop) start(c *call) {
	sampler := l.runner.sampler
	for _, s := range c.sequences {
		s.tenant = l.tenants.of(s.Adapter)
		if s.tenant.vocabulary > sampler.vocabulary { // the running sequences lose their marks, and so start again
			l.release()
			l.runner.closePrograms(everyProgram)
			sampler.widen(s.tenant.vocabulary)
		}
		sampler.features.add(s.request)
		l.scheduler.add(s)
	}
}

// end drops what is left of a call, and tells its caller of err unless that is nil.
func (l *loop) end(c *call, err error) {
	for _, s := range c.sequences {
		s.ended = true
	}
	l.scheduler.remove(hasEnded)
	c.send(err)
}

func hasEnded(s *sequence) bool { return s.ended }

// turn queues a step and then reads the one before, so that the device never waits for the host.
func (l *loop) turn(ctx context.Context) {
	if l.scheduler.steps == l.retryAt {
		l.liftLimits()
	}
	l.endFreed()
	if !l.scheduler.empty() && l.scheduler.lacksBlocks() {
		l.resize(ctx)
	}
	l.tenants.refresh(l.scheduler.candidates())
	var queued *result
	var err error
	st := l.scheduler.next()
	if st != nil {
		queued, err = l.queue(ctx, st)
	}
	switch {
	case !l.collect():
		queued.discard()
	case err != nil:
		l.handleFailure(st, err)
	default:
		l.pending = queued
	}
}

// endFreed ends the calls whose adapters have been freed.
func (l *loop) endFreed() {
	for _, s := range l.scheduler.candidates() {
		if !s.ended && s.Adapter.Freed() {
			l.end(s.call, errAdapterFreed)
		}
	}
}

func (l *loop) queue(ctx context.Context, st *step) (*result, error) {
	l.cacheEmpty = false
	m, err := l.tenants.prepare(ctx, l.dev, st)
	if err != nil {
		return nil, err
	}
	queued, err := l.runner.run(ctx, st, m)
	l.loaded = l.loaded || err == nil
	return queued, err
}

// collect reads the pending step, if there is one, and hands its tokens on. It reports
// false if it had to clear the cache.
func (l *loop) collect() bool {
	r := l.pending
	if r == nil {
		return true
	}
	l.pending = nil
	tokens, err := r.read()
	if err != nil {
		l.handleFailure(r.step, err)
		return false
	}
	finite, finished := true, false
	for i, s := range r.step.rows {
		switch {
		case !s.samples || s.ended:
		case tokens[i].ID != noToken:
			s.accept(&tokens[i])
			s.call.send(nil, tokens[i])
			finished = finished || s.ended
		case s.retried:
			l.end(s.call, errors.New("the model's logits are not finite; in fp16, try bf16 or fp32"))
			finite = false
		default: // the cause may be what another sequence left in a page, since masked keys must be finite
			s.retried, finite = true, false
		}
	}
	if finished {
		l.scheduler.remove(hasEnded)
	}
	if !finite {
		l.clear()
	}
	return finite
}

// handleFailure deals with a step that failed, and whose writes to the cache are thus in doubt. If
// memory ran out and the step or the cache can be smaller, they shrink, and nobody gets the error.
func (l *loop) handleFailure(st *step, err error) {
	sc := l.scheduler
	if errors.Is(err, jit.ErrOutOfMemory) && !sc.empty() {
		shrinks := len(st.rows) > 1 || st.length > sc.pageSize || sc.bytes() > sc.cost(sc.alone(max(2*sc.oldest().length, l.options.MaxLength)))
		sc.stepTokens, sc.maxSequences = max(sc.stepTokens/2, sc.pageSize), max(sc.maxSequences/2, 1)
		l.shrink(sc.bytes())
		l.tenants.dropStack()
		if shrinks {
			return
		}
	}
	blamed := st.sequences()
	if cause, ok := errors.AsType[tenantError](err); ok {
		blamed = slices.DeleteFunc(slices.Concat(sc.running, sc.waiting), func(s *sequence) bool { return s.tenant != cause.culprit })
	} else if l.tenants.dropFreed() || slices.ContainsFunc(blamed, func(s *sequence) bool { return s.Adapter.Freed() }) {
		blamed = nil // the next turn ends the sequences of the freed adapter
	}
	for _, s := range blamed {
		if !s.ended {
			l.end(s.call, err)
		}
	}
	l.clear()
}

// clear empties the cache and gives its memory back. Sequences under way are computed again.
func (l *loop) clear() {
	l.scheduler.reset(l.scheduler.sizes())
	l.runner.clear()
	l.tenants.clear()
	l.cacheEmpty = true
}

// release is [Engine.Release].
func (l *loop) release() {
	l.collect()
	l.clear()
}

func (l *loop) free() {
	l.pending.discard()
	l.runner.free()
	if l.fit.Release != nil {
		l.fit.Release()
	}
	l.tenants.dropStack()
}

// Stats are models.EngineStats.
type Stats struct {
	Running, Waiting             int
	Bytes, UsedBytes             int
	Steps, Preemptions, Programs int
}

func (l *loop) stats() Stats {
	sc := l.scheduler
	s := Stats{Running: len(sc.running), Waiting: len(sc.waiting), Steps: sc.steps, Preemptions: sc.preemptions, Programs: l.runner.compiled}
	for _, p := range sc.pools {
		s.UsedBytes += p.used() * p.bytes
	}
	if !l.cacheEmpty {
		s.Bytes = sc.bytes()
	}
	return s
}
