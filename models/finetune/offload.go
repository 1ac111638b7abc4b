package finetune

import (
	"context"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

// canOffload reports whether tables are in host memory. If they are not loaded yet, it tries
// to offload a Var of their size, which fails where the system limits pinned memory.
func canOffload(ctx context.Context, dev *jit.Device, tables []*tensor.Var) bool {
	if storage, _ := (*ir.Var)(tables[0]).Storage(); storage != nil {
		return (*ir.Var)(tables[0]).OnHost()
	}
	// An upload goes straight to the host, and so takes none of the device's memory.
	trial := tensor.NewVar("trial", tensor.FromReader(tensor.U8, unread{}, totalBytes(tables)))
	defer trial.Free()
	trial.Offload()
	return dev.Run(ctx, trial.Value()) == nil && (*ir.Var)(trial).OnHost()
}

// unread is data that nobody looks at. Reading it leaves a buffer as it is.
type unread struct{}

func (unread) ReadAt(p []byte, _ int64) (int, error) { return len(p), nil }
