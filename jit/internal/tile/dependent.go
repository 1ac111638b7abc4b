package tile

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ptxops"
	"github.com/heddle-ml/heddle/ptx"
)

// This file implements programmatic dependent launch. Where the target has it, a launch starts
// as soon as every block of the one before has started, and waits by itself for that one to
// end. It waits at its entry by default, at its exit if it is independent of that launch, and
// before its epilogue if only that depends on it. In every case, when a launch has ended, so
// have all earlier ones.

// The values of a launch's first argument, which says when it waits.
const (
	atEntry = iota
	atExit
	atAwaitLate
)

// Enter waits for the launch before, if this one waits at its entry, and lets the next one start.
func (k *Kernel) Enter() {
	if !k.launch.Early {
		return
	}
	k.If(k.waits.Eq(atEntry), func() { k.Do(ptxops.AwaitGrids) })
	k.Do(ptxops.ReleaseGrids)
	k.If(k.waits.Ne(atEntry), func() { k.Do(ptx.Fence) }) // or L1 might serve what earlier launches have overwritten
}

// EnterAfter is Enter for a kernel that starts by loading what is usually constant, such as weights.
// load emits that, and returns the slots that it reads. See [Launch.LoadingAhead].
func (k *Kernel) EnterAfter(load func() (slots []int)) {
	if !k.launch.Early {
		load()
		return
	}
	k.launch.ahead = len(k.launch.Args)
	ahead := k.Int(0).Ne(0)
	k.IfElse(ahead, func() { k.If(k.waits.Ne(atEntry), func() { k.Do(ptxops.ReleaseGrids) }) }, k.Enter)
	k.launch.firstSlots = load()
	k.If(ahead, k.Enter)
}

// AwaitLate marks the start of a matmul's epilogue; see [Launch.Late].
func (k *Kernel) AwaitLate() {
	k.launch.canBeLate = k.launch.Early
	if k.launch.Early {
		k.If(k.waits.Eq(atAwaitLate), func() { k.Do(ptxops.AwaitGrids) })
	}
}

// leave makes the last block wait for the launch before. One block is enough to keep this
// launch from ending first, and any that waits occupies a multiprocessor.
func (k *Kernel) leave() {
	if k.launch.Early {
		k.If(k.Block(0).Add(1).Eq(k.Blocks(0)), func() { k.Do(ptxops.AwaitGrids) })
	}
}

// Beside returns a copy of l that runs concurrently with the launches before it, back to the
// nearest one that waits at its entry. It must be independent of them.
func (l *Launch) Beside() *Launch { return l.waiting(atExit, l.Early) }

// Late is Beside for a matmul whose main loop is independent of those launches, but whose
// epilogue is not.
func (l *Launch) Late() *Launch { return l.waiting(atAwaitLate, l.canBeLate) }

// LoadingAhead returns l with the loads of [Kernel.EnterAfter] before its wait, if they read
// only slots that are constant: no launch that may still be running writes them.
func (l *Launch) LoadingAhead(constant func(slot int) bool) *Launch {
	if len(l.firstSlots) == 0 || slices.ContainsFunc(l.firstSlots, func(slot int) bool { return !constant(slot) }) {
		return l
	}
	return l.withArg(l.ahead, 1)
}

func (l *Launch) waiting(when int64, can bool) *Launch {
	if !can {
		return l
	}
	return l.withArg(0, when)
}
