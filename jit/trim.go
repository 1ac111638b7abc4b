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
