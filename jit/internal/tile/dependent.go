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
	afterRelease // at its entry too, but only once it has let the next launch start
)

// WhileWaiting emits code that runs only if the launch is about to wait at its entry.
func (k *Kernel) WhileWaiting(code func()) {
	if k.launch.Early {
		k.If(k.waitsAtEntry(), code)
	}
}

func (k *Kernel) waitsAtEntry() ptx.Reg { return k.waits.Eq(atEntry).Or(k.waits.Eq(afterRelease)) }

// Enter waits for the launch before, if this one waits at its entry, and lets the next one start.
func (k *Kernel) Enter() {
	if !k.launch.Early {
		return
	}
	k.If(k.waits.Eq(atEntry), func() { k.Do(ptxops.AwaitGrids) })
	k.Do(ptxops.ReleaseGrids)
	k.If(k.waits.Eq(afterRelease), func() { k.Do(ptxops.AwaitGrids) })
	k.If(k.waitsAtEntry().Not(), func() { k.Do(ptx.Fence) }) // or L1 might serve what earlier launches have overwritten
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

// Before returns l as it may be when next follows it. If both wait at their entry, l lets next start
// before it waits itself. A chain of short launches is then set up several ahead, and not one by one.
// A launch that does not wait there relies on l's having waited.
func (l *Launch) Before(next *Launch) *Launch {
	waitsAtEntry := func(l *Launch) bool {
		return l.Early && (l.Args[0].Value == atEntry || l.Args[0].Value == afterRelease)
	}
	return l.waiting(afterRelease, waitsAtEntry(l) && waitsAtEntry(next))
}

func (l *Launch) waiting(when int64, can bool) *Launch {
	if !can {
		return l
	}
	other := *l
	other.Args = slices.Clone(l.Args)
	other.Args[0].Value = when
	return &other
}
