package export

import (
	"context"
	"maps"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

// MergedFiles returns the files of a merged export, with config.json last, for a caller that
// manages the folder itself. Each tensor keeps its dtype, and each weights file has the given
// metadata. The files may be written many times, and read the weights anew each time.
func MergedFiles(ctx context.Context, dev *jit.Device, m *pretrained.Model, a *lora.Adapter, metadata map[string]string, notice func(string)) ([]weights.File, error) {
	e := newExporter(ctx, dev, m, a, "", Options{Notice: notice})
	maps.Copy(e.metadata, metadata)
	return e.merged()
}
