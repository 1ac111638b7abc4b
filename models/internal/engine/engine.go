// Package engine generates text for many sequences at once, by continuous batching over a
// paged cache. Package models documents the behaviour for users.
//
// The scheduler decides what each step computes, and the pools say which sequence has which
// pages. Neither knows a device. The runner turns a step into the inputs of a program, which
// also samples. The loop joins them, and an Engine gives a loop a goroutine.
package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
)

const (
	pageSize = 64 // what the attention kernels read fastest
	// A short step bounds the memory of activations and the wait of the sequences that
	// decode. A GPU needs a long one to be busy.
	shortStep, longStep = 512, 2048
)

// DefaultOptions returns the options of an engine on dev.
func DefaultOptions(dev *jit.Device) Options {
	o := Options{MaxSequences: 256, PageSize: pageSize, StepTokens: longStep, Share: true}
	if dev.Info().ID == "cpu" {
		o.StepTokens = shortStep
	}
	return o
}

// Generate calls yield with each token of one request, until the text ends or yield returns
// false. The request has a loop to itself, on the caller's goroutine. Its text thus depends on
// nothing else that the device does, and all its memory is back when Generate returns.
func Generate(ctx context.Context, dev *jit.Device, m *pretrained.Model, r Request, yield func(Token) bool) error {
	if err := m.Check(r.Adapter); err != nil {
		return err
	}
	l, err := newLoop(dev, m, Options{MaxSequences: 1, PageSize: pageSize, StepTokens: shortStep})
	if err != nil {
		return err
	}
	l.runner.shortLived = true
	defer l.free()
	c, err := l.newCall([]Request{r})
	if err != nil {
		return err
	}
	l.start(c)
	for more := c.left > 0; more; {
		l.turn(ctx)
		more, err = c.deliver(ctx, yield)
	}
	return err
}

var errClosed = errors.New("the engine is closed")

// An Engine is models.Engine.
type Engine struct {
	loop    *loop
	stop    context.CancelCauseFunc
	stopped func() error // the error of the runs' context
	wake    chan struct{}
	done    chan struct{} // is closed when the goroutine has ended
	cause   error         // of that

	mu    sync.Mutex
	inbox []func() // for the goroutine to call between steps
	stats Stats
}

// New starts an engine, whose runs use ctx.
func New(ctx context.Context, dev *jit.Device, m *pretrained.Model, o Options) (*Engine, error) {
	if err := cmp.Or(ctx.Err(), m.Check(nil)); err != nil {
		return nil, err
	}
	l, err := newLoop(dev, m, o)
	if err != nil {
		return nil, err
	}
	e := &Engine{loop: l, wake: make(chan struct{}, 1), done: make(chan struct{})}
	ctx, e.stop = context.WithCancelCause(ctx)
	e.stopped = ctx.Err
	go e.run(ctx)
	return e, nil
}

func (e *Engine) run(ctx context.Context) {
	defer close(e.done)
	defer e.loop.free()
	for ctx.Err() == nil {
		e.mu.Lock()
		inbox := e.inbox
		e.inbox = nil
		e.mu.Unlock()
		for _, f := range inbox {
			f()
		}
		if e.loop.busy() {
			e.loop.turn(ctx)
		}
		e.publishStats()
		if !e.loop.busy() {
			e.loop.liftLimits()
			select {
			case <-e.wake:
			case <-ctx.Done():
			}
		}
	}
	e.cause = context.Cause(ctx)
}

func (e *Engine) publishStats() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stats = e.loop.stats()
}

// post has the goroutine call f, unless it has ended.
func (e *Engine) post(f func()) {
	select {
	case <-e.done:
		return
	default:
	}
	e.mu.Lock()
	e.inbox = append(e.inbox, f)
	e.mu.Unlock()
	notify(e.wake)
}

// Generate calls yield with the tokens of some requests, until all have ended or yield returns false.
func (e *Engine) Generate(ctx context.Context, requests []Request, yield func(Token) bool) error {
	c, err := e.loop.newCall(requests)
	if err := cmp.Or(ctx.Err(), err); err != nil || c.left == 0 {
		return err
	}
	e.post(func() { e.loop.start(c) })
	defer e.post(func() { e.loop.end(c, nil) })
	for more := true; more; {
		select {
		case <-c.ready:
			more, err = c.deliver(ctx, yield)
		case <-ctx.Done():
			return ctx.Err()
		case <-e.done:
			return e.cause
		}
	}
	if errors.Is(err, context.Canceled) && ctx.Err() == nil && e.stopped() != nil { // a step met the engine's end, and not another rank's
		<-e.done
		return e.cause
	}
	return err
}

// await has the goroutine call f, and waits for that unless the goroutine or ctx ends first.
func (e *Engine) await(ctx context.Context, f func()) error {
	called := make(chan struct{})
	e.post(func() {
		f()
		e.publishStats()
		close(called)
	})
	select {
	case <-called:
		return nil
	case <-e.done:
		return e.cause
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Release gives the memory of the cache back, and keeps the programs.
func (e *Engine) Release(ctx context.Context) error { return e.await(ctx, e.loop.release) }

// Kernels describes the program of the last step.
func (e *Engine) Kernels(ctx context.Context) ([]jit.Kernel, error) {
	var kernels []jit.Kernel
	if err := e.await(ctx, func() { kernels = e.loop.runner.kernels() }); err != nil {
		return nil, err
	}
	return kernels, nil
}

// Context returns the most tokens of a text.
func (e *Engine) Context() int { return e.loop.context }

// Stats returns the counts as they were after the last step.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.stats
}

// Close ends all calls, and returns once the memory is back.
func (e *Engine) Close() {
	e.stop(errClosed)
	<-e.done
}
