package finetune

import (
	"cmp"
	"context"
	"errors"

	"github.com/heddle-ml/heddle/models"
)

// A job that generates does so from the very weights that it trains. The engine's cache
// and the workspace of training take turns at the same memory.

// withEngine calls f with the engine, and gives that the memory meanwhile.
func (t *task) withEngine(ctx context.Context, f func(*models.Engine) error) (err error) {
	lasting := context.WithoutCancel(ctx) // which keeps the job's reservation
	if t.engine == nil {
		t.engine, err = t.model.NewEngine(lasting, t.dev, t.engineOptions)
	}
	if err := cmp.Or(err, t.dev.Trim(ctx)); err != nil {
		return err
	}
	return errors.Join(f(t.engine), t.engine.Release(lasting))
}

func (t *task) closeEngine() {
	if t.engine != nil {
		_ = t.engine.Close() // it only frees memory
		t.engine = nil
	}
}
