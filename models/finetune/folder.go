package finetune

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/heddle-ml/heddle/models/internal/checkpoint"
)

// What a run writes into its folder, besides the logs.
const (
	adapterFile    = "adapter_model.safetensors"
	adapterConfig  = "adapter_config.json"
	cardFile       = "README.md"
	checkpointsDir = "checkpoints"
	interimDir     = checkpointsDir + "/adapter" // the newest checkpoint's weights, in PEFT's format
	lockFile       = ".lock"
	plotFile       = "loss.svg"
	settingsFile   = "run.json"
)

// A folder is a run's [Options.Out], which no other run can use until it is
// closed. The system holds the lock, so a killed run leaves none.
type folder struct {
	dir         string
	lock        *flock.Flock
	checkpoints checkpoint.Store
}

// CheckOut reports whether a job would be refused the folder o.Out, because
// another run is using it or because it holds a result. [New] checks too; this
// spares a caller the downloading and tokenising that come before.
func (o Options) CheckOut() error {
	if _, err := os.Stat(o.Out); errors.Is(err, fs.ErrNotExist) || o.World.Rank() > 0 {
		return nil
	}
	f, err := openFolder(o)
	if err != nil {
		return err
	}
	return f.close()
}

func openFolder(o Options) (*folder, error) {
	if err := os.MkdirAll(o.Out, 0o777); err != nil {
		return nil, fmt.Errorf("cannot use --out: %w", err)
	}
	f := &folder{dir: o.Out}
	f.lock, f.checkpoints = flock.New(f.path(lockFile)), checkpoint.Store(f.path(checkpointsDir))
	if f.isInterim(o.AdapterName) {
		return nil, fmt.Errorf("a run in %s would delete %s, which it starts from; choose another --out", o.Out, o.AdapterName)
	}
	switch locked, err := f.lock.TryLock(); {
	case errors.Is(err, errors.ErrUnsupported):
		o.noticef("the file system of %s has no locks, so take care that no other run writes there", o.Out)
	case err != nil:
		return nil, fmt.Errorf("cannot use --out: %w", err)
	case !locked:
		return nil, fmt.Errorf("another run is using %s; wait for it, or choose another --out", o.Out)
	}
	if !o.Resume && !o.Overwrite {
		if err := f.checkUnused(); err != nil {
			return nil, errors.Join(err, f.close())
		}
	}
	return f, nil
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f *folder) close() error { return f.lock.Close() }

func (f *folder) hasAdapter() bool {
	_, noWeights := os.Lstat(f.path(adapterFile))
	_, noConfig := os.Lstat(f.path(adapterConfig)) // an older PEFT's weights have another name
	return noWeights == nil || noConfig == nil
}

// isInterim reports whether a name is that of the adapter that checkpoints replace.
func (f *folder) isInterim(name string) bool {
	named, err := os.Stat(name)
	interim, noInterim := os.Stat(f.path(interimDir))
	return err == nil && noInterim == nil && os.SameFile(named, interim)
}

func (f *folder) checkUnused() error {
	if f.hasAdapter() {
		return fmt.Errorf("%s holds an adapter already; choose another --out, or pass --overwrite or --resume", f.dir)
	}
	steps, err := f.checkpoints.Steps()
	if n := len(steps); n > 0 && steps[n-1] > 0 {
		return fmt.Errorf("%s holds a run that stopped after step %d; pass --resume to continue it or --overwrite to start again, or choose another --out",
			f.dir, steps[n-1])
	}
	return err
}

// clear removes what an earlier run could be resumed from. Its adapter stays
// until there is a new one.
func (f *folder) clear() error {
	return errors.Join(f.checkpoints.Clear(), os.RemoveAll(f.path(interimDir)))
}

// sweep removes, if it can, what was left by a kill while an adapter was saved.
func (f *folder) sweep() {
	for _, dir := range []string{f.dir, f.path(interimDir)} {
		left, _ := fs.Glob(os.DirFS(dir), ".partial-*")
		for _, name := range left {
			_ = os.RemoveAll(filepath.Join(dir, name))
		}
	}
}

// writeSettings records a run's settings for its user. Resuming reads the copy
// in the checkpoint.
func (f *folder) writeSettings(data string, s *checkpoint.State) error {
	settings := map[string]string{}
	for _, setting := range s.Settings {
		settings[setting.Name] = setting.Value
	}
	text, err := json.MarshalIndent(map[string]any{
		"data": data, "device": s.Device, "settings": settings,
		"pass_tokens": s.PassTokens, "recomputed_blocks": s.Recomputed, "mlp_tokens": s.MLPTokens,
		"offloaded_blocks": s.Offloaded, "offloaded_embedding": s.OffloadedEmbedding,
	}, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(f.path(settingsFile), append(text, '\n'), 0o666)
}

func (f *folder) writePlot(s *checkpoint.State) error {
	return os.WriteFile(f.path(plotFile), plot(s), 0o666)
}

// writeCard leaves a README that someone else wrote as it is.
func (f *folder) writeCard(page []byte) error {
	if old, _ := os.ReadFile(f.path(cardFile)); len(old) > 0 && !bytes.Contains(old, []byte(cardMark)) {
		return nil
	}
	return os.WriteFile(f.path(cardFile), page, 0o666)
}
