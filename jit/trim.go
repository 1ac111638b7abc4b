package jit

import (
	"context"

	"github.com/heddle-ml/heddle/jit/internal/backend"
)

// Trim gives the workspace and all unused memory back to the system, once queued work is done.
// A later run allocates the workspace that it needs. Call Trim between two kinds of work that
// take turns at the memory, if one has a large workspace and the other large tensors.
func (d *Device) Trim(ctx context.Context) error {
	return wrap(d.withLock(ctx, func() error { return d.trim(backend.Keep{HostArena: true}) }))
}

// scratchSizes are those of the memory that a device's programs share.
type scratchSizes struct{ workspace, hostArena int }

func (s *scratchSizes) cover(e *executable) {
	s.workspace, s.hostArena = max(s.workspace, e.Workspace()), max(s.hostArena, e.plan.HostArena)
}

// trimUnused returns the memory that d caches to the system. It keeps a workspace or a host arena
// that an open Program would only allocate again.
func (d *Device) trimUnused() error {
	var needed scratchSizes
	for e := range d.open {
		needed.cover(e)
	}
	return d.trim(backend.Keep{
		Workspace: len(d.open) > 0 && d.scratch.workspace <= needed.workspace,
		HostArena: d.scratch.hostArena <= needed.hostArena,
	})
}

func (d *Device) trim(keep backend.Keep) error {
	if !keep.Workspace {
		d.scratch.workspace = 0
	}
	if !keep.HostArena {
		d.scratch.hostArena = 0
	}
	return d.backend.Trim(keep)
}
