package pretrained

import (
	"context"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// OffloadableTables returns the embedding tables in which forward passes only look rows up, so
// that they suit [tensor.Var.Offload]. It leaves out one that is also the head, that is packed,
// that a replaces, or that is on a device already.
func (m *Model) OffloadableTables(a *lora.Adapter) (tables []*tensor.Var) {
	for _, module := range m.arch.All {
		table := module.Weight
		if module.Kind != weights.Embedding || table == m.arch.Head.Weight || table.Packed() || a.Weight(module) != table {
			continue
		}
		if v := (*ir.Var)(table.Var); !weights.IsLoaded(table.Var) || v.OnHost() && v.Stream() == nil {
			tables = append(tables, table.Var)
		}
	}
	return tables
}

// CanOffload reports whether tables are in host memory. If they are not loaded yet, it tries
// to offload a Var of their size, which fails where the system limits pinned memory.
func CanOffload(ctx context.Context, dev *jit.Device, tables []*tensor.Var) bool {
	if weights.IsLoaded(tables[0]) {
		return (*ir.Var)(tables[0]).OnHost()
	}
	// An upload goes straight to the host, and so takes none of the device's memory.
	trial := tensor.NewVar("trial", tensor.FromReader(tensor.U8, unread{}, weights.Group(tables).Bytes()))
	defer trial.Free()
	trial.Offload()
	return dev.Run(ctx, trial.Value()) == nil && (*ir.Var)(trial).OnHost()
}

// unread is data that nobody looks at. Reading it leaves a buffer as it is.
type unread struct{}

func (unread) ReadAt(p []byte, _ int64) (int, error) { return len(p), nil }
