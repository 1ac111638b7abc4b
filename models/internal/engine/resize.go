package engine

import (
	"context"
	"math"
	"slices"
)

// This file gives the cache the sizes that budget.go chooses, within what the device has free.

// retrySteps is how long an engine that is never idle keeps to less memory after running out.
// Trying again costs a recomputation of the running sequences if memory is still short.
const retrySteps = 1 << 14

// liftLimits lifts the limits that running out of memory has set, since it may have come back.
func (l *loop) liftLimits() {
	l.ceiling, l.scheduler.stepTokens, l.scheduler.maxSequences = math.MaxInt, l.options.StepTokens, l.options.MaxSequences
}

// resize makes the cache as large as the sequences need and the budget allows.
func (l *loop) resize(ctx context.Context) {
	l.fitWeights(ctx)
	sc, transient := l.scheduler, 0
	if !l.cacheEmpty {
		transient = l.runner.storage.largest()
	}
	sizes, keep := sc.sizes(), true
	switch {
	case l.options.MaxLength == 0:
		sizes, keep = sc.resized(l.budget(ctx), transient)
	case sc.cost(sizes) == 0:
		sizes = sc.fixedSizes(l.budget(ctx), l.context)
	}
	switch {
	case slices.Equal(sizes, sc.sizes()):
	case l.cacheEmpty || !keep:
		l.collect()
		l.replace(sizes)
	default:
		l.runner.closePrograms(everyProgram)
		if err := l.runner.storage.grow(ctx, l.dev, sizes); err != nil { // if it lasts, the next step reports it
			l.collect()
			l.shrink(sc.cost(sizes) * 3 / 2)
			if !sc.empty() {
				l.resize(ctx)
			}
			return
		}
		for i, p := range sc.pools {
			p.grow(sizes[i])
		}
	}
}

// budget returns the most bytes that the cache may have now. Unless the options give a
// number, a share of the device's free memory is left to the steps' activations and to other work.
func (l *loop) budget(ctx context.Context) int {
	const share = 0.85
	if l.options.MaxMemory > 0 {
		return min(l.maxMemory, l.ceiling)
	}
	info := l.dev.Info()
	room := info.FreeMemory
	switch {
	case info.Capacity == 0:
		return l.ceiling
	case !l.loaded:
		room = min(room, info.Capacity-l.weightBytes(ctx))
	case !l.cacheEmpty:
		room += l.scheduler.bytes()
	}
	return min(int(share*float64(room)), l.ceiling)
}

// shrink drops the cache, of which the device could not hold so many bytes.
func (l *loop) shrink(bytes int) {
	l.ceiling, l.retryAt = bytes/2, l.scheduler.steps+retrySteps
	l.replace(make([]int, len(l.scheduler.pools)))
}

func (l *loop) replace(sizes []int) {
	l.runner.closePrograms(everyProgram)
	l.runner.storage.replace(sizes)
	l.scheduler.reset(sizes)
	l.cacheEmpty = true
}
