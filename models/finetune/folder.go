package finetune

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/heddle-ml/heddle/internal/atomicfile"
	"github.com/heddle-ml/heddle/models/internal/checkpoint"
)

// nextDir is where a run that replaces a result works until it has finished, so that
// the result stays whole if the run fails.
const nextDir = "next-run"

// A folder is a run's [Options.Out], which no other run can use until it is closed. This
// file decides where the run may write, and save.go writes. A nil *folder is that of a
// job without Out, for which the methods that the loop calls do nothing.
type folder struct {
	runDir  // where the run writes: out, or nextDir in it
	out     runDir
	options Options
	lock    *atomicfile.Lock
	// files has the digests of the files that the run will write, as [runDir.foreign] takes them.
	files map[string]string
	// keepResult is set if the run had finished before, and the user has edited its adapter since.
	keepResult bool

	params  *parameters
	steps   int // of the whole run
	result  *result
	resumed *checkpoint.File // whose tensors have yet to be loaded
	logs    *logs

	commits commits
	// stagedStep is that of the newest checkpoint, and savedStep that of the newest on the disk. A
	// commit sets the second, so it can be read only after [folder.flush].
	stagedStep, savedStep int
	dueAt                 time.Time // of the next checkpoint, without SaveEvery
}

// CheckOut reports whether a job would be refused the folder o.Out, because it is
// in use, or holds a model, a result or other files that the job would replace. [New]
// checks too; this spares a caller the downloading and tokenising that come before.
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

// workDir returns the folder that holds the run that o would resume.
func (o Options) workDir() runDir {
	if next := runDir(filepath.Join(o.Out, nextDir)); o.Resume && len(next.checkpointFiles()) > 0 {
		return next
	}
	return runDir(o.Out)
}

func openFolder(o Options) (*folder, error) {
	out := runDir(o.Out)
	if out.hasModel() && !slices.Contains(out.ownFiles(), modelConfig) {
		return nil, fmt.Errorf("%s is a model's folder, which a run's files would change; choose another --out, and move %s there to resume a run",
			out, checkpointsDir)
	}
	if out.holdsAsOwn(o.AdapterName) {
		return nil, fmt.Errorf("a run in %s would delete %s, which it starts from; choose another --out", out, o.AdapterName)
	}
	lock, err := atomicfile.LockFolder(o.Out)
	switch {
	case errors.Is(err, atomicfile.ErrLocked):
		return nil, fmt.Errorf("another run is using %s, or an export is; wait for it, or choose another --out", out)
	case err != nil:
		return nil, fmt.Errorf("cannot use --out: %w", err)
	case lock.Unsupported:
		o.noticef("the file system of %s has no locks, so take care that no other run writes there", out)
	}
	f := &folder{runDir: o.workDir(), out: out, options: o, lock: lock, files: map[string]string{metricsFile: "", plotFile: "", recordFile: ""}}
	if o.Config != "" {
		f.files[configFile] = ""
	}
	if !f.holdsRun() {
		for _, name := range f.glob(checkpointsDir + "/step-*.ckpt") {
			f.files[name] = ""
		}
	}
	if !o.Resume && !o.Overwrite {
		err = errors.Join(out.checkUnused(), runDir(out.path(nextDir)).checkNotStopped())
	}
	if err == nil && !o.Overwrite {
		err = f.checkForeign()
	}
	if err != nil {
		return nil, errors.Join(err, f.close())
	}
	return f, nil
}

func (f *folder) close() error {
	if f == nil {
		return nil
	}
	defer f.result.close()
	return errors.Join(f.flush(), f.closeFiles(), f.lock.Close())
}

// holdsAsOwn reports whether name is an adapter or a checkpoint that a run in d would delete.
func (d runDir) holdsAsOwn(name string) bool {
	named, err := os.Stat(name)
	if err != nil {
		return false
	}
	for _, run := range []runDir{d, runDir(d.path(nextDir))} {
		for _, own := range append(run.checkpointFiles(), interimDir, bestDir) {
			if info, err := os.Stat(run.path(own)); err == nil && os.SameFile(named, info) && run.holdsRun() {
				return true
			}
		}
	}
	return false
}

// holdsModel reports whether name is the folder of a model that a run in d would replace.
func (d runDir) holdsModel(name string) bool {
	named, err := os.Stat(name)
	if err != nil || !filepath.IsAbs(name) { // or it is no folder's name
		return false
	}
	return slices.ContainsFunc([]string{".", bestDir, nextDir, path.Join(nextDir, bestDir)}, func(dir string) bool {
		info, err := os.Stat(d.path(dir))
		return err == nil && os.SameFile(named, info)
	})
}

func (d runDir) checkUnused() error {
	if d.hasModel() {
		return fmt.Errorf("%s holds a trained model already; choose another --out, or pass --overwrite or --resume", d)
	}
	if d.hasAdapter() {
		return fmt.Errorf("%s holds an adapter already; choose another --out, or pass --overwrite or --resume", d)
	}
	return d.checkNotStopped()
}

func (d runDir) checkNotStopped() error {
	steps, _ := d.checkpoints().Steps()
	if n := len(steps); n > 0 && steps[n-1] > 0 && d.holdsRun() {
		return fmt.Errorf("%s holds a run that stopped after step %d; pass --resume to continue it or --overwrite to start again, or choose another --out",
			d, steps[n-1])
	}
	return nil
}

func (f *folder) checkForeign() error {
	if names := f.foreign(f.files); len(names) > 0 {
		return fmt.Errorf("the run would replace files in %s that heddle did not write: %s; move them away or choose another --out, "+
			"or start again with --overwrite, which renames them", f.runDir, strings.Join(names, ", "))
	}
	return nil
}

// claim adds the files of the run's results to those that it will write. A run that
// overwrites anything is sent to nextDir.
func (f *folder) claim() {
	dirs := []string{"."}
	if f.keepsInterim() {
		dirs = append(dirs, interimDir)
	}
	if f.options.Eval != nil {
		dirs = append(dirs, bestDir)
	}
	if f.params.lora.IsFull() { // transformers would apply an adapter that lay beside the model
		f.files[adapterConfig], f.files[adapterFile] = "", ""
	}
	for name, sum := range f.result.digests {
		for _, dir := range dirs {
			f.files[path.Join(dir, name)] = sum
		}
	}
	if f.options.Overwrite && (f.checkUnused() != nil || f.checkForeign() != nil) {
		f.runDir = runDir(f.out.path(nextDir))
		f.options.noticef("the run works in %s, and replaces what %s holds once it has finished", f.runDir, f.out)
	}
}

// keepsInterim reports whether each checkpoint comes with its adapter in interimDir. A model is too large for that.
func (f *folder) keepsInterim() bool { return !f.params.lora.IsFull() }

func (f *folder) isStaged() bool { return f.runDir != f.out }

// clear removes the files of earlier runs that a new one replaces at its start.
func (f *folder) clear() error {
	next := runDir(f.out.path(nextDir))
	if own := next.ownFiles(); len(own) > 0 {
		if err := next.remove(own); err != nil {
			return err
		}
		_ = os.Remove(string(next)) // unless the user has files there
	}
	return f.remove(f.ownFiles())
}

// promote puts a run that has finished in nextDir in the place of the result that it
// replaces. If a kill interrupts that, resuming completes it.
func (f *folder) promote() error {
	if !f.isStaged() {
		return nil
	}
	if err := f.out.remove(f.out.ownFiles()); err != nil {
		return err
	}
	own := f.ownFiles()
	if f.out.has(cardFile) { // the user's README stays
		own = slices.DeleteFunc(own, func(name string) bool { return name == cardFile && os.Remove(f.path(name)) == nil })
	}
	inTheWay := own
	if f.params.lora.IsFull() {
		inTheWay = append([]string{adapterConfig, adapterFile}, own...)
	}
	for _, name := range inTheWay {
		if f.out.has(name) && (f.files[name] == "" || f.files[name] != f.out.digest(name)) {
			aside, err := f.out.setAside(name)
			if err != nil {
				return err
			}
			f.options.noticef("heddle did not write %s, so it is kept as %s", f.out.path(name), f.out.path(aside))
		}
	}
	if err := f.moveTo(f.out, own); err != nil {
		return err
	}
	_ = os.Remove(string(f.runDir)) // unless the user has files there
	f.runDir = f.out
	return nil
}

// manifest returns the digests by which later runs will know this one's files. It
// leaves out a file of the user's that happens to have the content that the run writes.
func (f *folder) manifest() manifest {
	own, written := f.ownFiles(), manifest{}
	earlier, _ := f.record()
	maps.Copy(written, earlier)
	for name, sum := range f.files {
		switch {
		case sum == "":
		case slices.Contains(own, name):
			written[name] = slices.Compact([]string{sum, f.digest(name)})
		case !f.has(name):
			written[name] = []string{sum}
		}
	}
	return written
}
