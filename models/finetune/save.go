package finetune

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/heddle-ml/heddle/internal/atomicfile"
	"github.com/heddle-ml/heddle/internal/redact"
	"github.com/heddle-ml/heddle/models/internal/checkpoint"
)

// Without SaveEvery, checkpoints are saveInterval apart, or further if training would
// otherwise spend more than one part in saveShare of its time on them.
const (
	saveInterval = 10 * time.Minute
	saveShare    = 20
)

// start loads the checkpoint to resume from, or clears the folder for a new run. Then it
// writes the settings, and the logs so far.
func (f *folder) start(ctx context.Context, s *checkpoint.State) (err error) {
	if f == nil {
		return nil
	}
	for _, dir := range []string{".", checkpointsDir, interimDir, bestDir} {
		atomicfile.Sweep(f.path(dir))
	}
	f.stagedStep, f.savedStep, f.dueAt = s.Step, s.Step, time.Now().Add(saveInterval)
	if f.resumed != nil {
		err = errors.Join(f.params.restore(ctx, f.resumed), f.closeFiles())
	} else {
		err = f.clear()
		if err == nil {
			err = f.checkpoints().Save(s) // it has no tensors, but binds a resumed run to the settings
		}
	}
	if err == nil {
		err = f.writeRecord(s)
	}
	if err == nil {
		f.logs, err = createLogs(f.runDir)
	}
	if err != nil {
		return err
	}
	return f.log(s)
}

func (f *folder) log(s *checkpoint.State) error {
	if f == nil {
		return nil
	}
	return f.logs.catchUp(s)
}

func (f *folder) closeFiles() (err error) {
	if f.resumed != nil {
		err, f.resumed = f.resumed.Close(), nil
	}
	if f.logs != nil {
		err, f.logs = errors.Join(err, f.logs.close()), nil
	}
	return err
}

func (f *folder) saveDue(step int) bool {
	if f != nil && f.options.SaveEvery > 0 {
		return step%f.options.SaveEvery == 0
	}
	return f != nil && time.Now().After(f.dueAt)
}

// bestNeedsCheckpoint reports whether a new best result gets a checkpoint, so that no run replaces
// it without --overwrite. The first one does that, and for a model more would take too long.
func (f *folder) bestNeedsCheckpoint() bool {
	return f != nil && f.options.SaveEvery == 0 && (f.keepsInterim() || f.stagedStep == 0)
}

// tensors lists those of a checkpoint. After the last step nothing needs the optimiser's state,
// so it is left out where it is large.
func (f *folder) tensors(s *checkpoint.State) []checkpoint.Tensor {
	list := f.params.tensors(s.Storage)
	if s.Step == f.steps && f.params.lora.HasCopies() {
		return list[:len(f.params.weights)]
	}
	return list
}

// save writes a checkpoint, its adapter and the plot. They may not be on the disk until [folder.flush].
func (f *folder) save(s checkpoint.State) error {
	began := time.Now()
	if err := f.flush(); err != nil {
		return err
	}
	s.Tensors, s.AdapterFiles = f.tensors(&s), f.result.adapterFiles
	var data []io.ReaderAt
	for _, t := range s.Tensors {
		data = append(data, stateReader{f.params, t.Name})
	}
	failed := func(err error) error { return fmt.Errorf("saving the checkpoint of step %d: %w", s.Step, err) }
	commit, err := f.checkpoints().Stage(&s, data...)
	if err != nil {
		return failed(err)
	}
	f.stagedStep = s.Step
	f.commits.start(func() error {
		if err := commit(); err != nil {
			return failed(err)
		}
		f.savedStep = s.Step
		return nil
	})
	if f.keepsInterim() {
		err = f.stageResult(interimDir)
	}
	f.dueAt = time.Now().Add(max(saveInterval, saveShare*time.Since(began)))
	return errors.Join(err, f.writePlot(&s), f.commits.wait(time.After(diskPatience)))
}

func (f *folder) saveBest() error {
	if f == nil {
		return nil
	}
	if err := f.flush(); err != nil {
		return err
	}
	return errors.Join(f.stageResult(bestDir), f.commits.wait(time.After(diskPatience)))
}

// stageResult writes the result's files into a folder, where they appear together once they are on the disk.
func (f *folder) stageResult(dir string) error {
	files, err := f.result.files()
	if err != nil {
		return err
	}
	batch, err := atomicfile.NewBatch(f.path(dir))
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := batch.Write(file.Name, file.Write); err != nil {
			batch.Discard()
			return err
		}
	}
	f.commits.start(func() error {
		defer batch.Discard()
		return batch.Commit()
	})
	return nil
}

// flush waits until all that has been saved is on the disk.
func (f *folder) flush() error {
	err := f.commits.wait(nil)
	f.stagedStep = f.savedStep
	return err
}

// rollBack deletes the checkpoint of step, whose weights have overflowed, if there is
// one. It then goes back to the checkpoint before.
func (f *folder) rollBack(ctx context.Context, step int) error {
	if f == nil {
		return nil
	}
	if err := f.flush(); err != nil || step == 0 || f.savedStep != step {
		return err
	}
	f.savedStep = 0
	interim := slices.DeleteFunc(f.ownFiles(), func(name string) bool { return !strings.HasPrefix(path.Dir(name), interimDir) })
	if err := errors.Join(f.remove(interim), os.Remove(f.checkpoints().Path(step))); err != nil {
		return err
	}
	file, err := f.checkpoints().Newest(func(error) {})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	f.resumed, f.savedStep = file, file.Step
	if !f.keepsInterim() {
		return nil
	}
	if err := f.params.restore(ctx, file); err != nil || file.Step == 0 {
		return err
	}
	return f.stageResult(interimDir)
}

// abort adds to the error that has ended a run what the run leaves in the folder.
func (f *folder) abort(err error) error {
	if f == nil {
		return err
	}
	if failed := f.flush(); failed != nil {
		err = fmt.Errorf("%w; %w", err, failed)
	}
	switch {
	case f.savedStep > 0:
		next, weights := "from which --resume continues", f.checkpoints().Path(f.savedStep)
		if f.keepsInterim() {
			weights = f.path(interimDir)
		}
		if errors.Is(err, errNotFinite) { // resuming would only repeat it
			next = "whose weights a run with another --out can start from with --adapter " + weights
		}
		return fmt.Errorf("%w; the last good checkpoint is %s, %s", err, f.checkpoints().Path(f.savedStep), next)
	case f.isStaged() && f.checkUnused() == nil:
		// There is nothing to resume here, so --resume should find the earlier run.
		_ = errors.Join(f.closeFiles(), f.clear())
		return fmt.Errorf("%w; %s is as it was", err, f.out)
	}
	return err
}

// finish writes the result last, so that a folder with one is complete. It saves a final
// checkpoint first. Otherwise --resume would redo steps, perhaps on top of that very result.
func (f *folder) finish(s checkpoint.State) error {
	if f == nil {
		return nil
	}
	if err := f.flush(); err != nil {
		return err
	}
	if f.savedStep != s.Step {
		if err := errors.Join(f.save(s), f.flush()); err != nil { // the disk may still have room for the result
			f.options.noticef("%v", err)
		}
	}
	if err := f.closeFiles(); err != nil {
		return err
	}
	if !f.keepResult {
		if err := f.writeResult(&s); err != nil {
			return err
		}
	}
	return f.promote()
}

func (f *folder) writeResult(s *checkpoint.State) error {
	if err := f.checkForeign(); err != nil { // such files may have come during the run
		return err
	}
	if err := errors.Join(f.writePlot(s), f.writeCard(modelCard(f.params.model.Origin(), f.params.base.Architecture().Class(), f.options.DataName, s))); err != nil {
		return err
	}
	return errors.Join(f.stageResult("."), f.flush())
}

// writeRecord writes run.json and run.yaml. Resuming reads the settings in the checkpoint.
func (f *folder) writeRecord(s *checkpoint.State) error {
	settings := map[string]string{}
	for _, setting := range s.Settings {
		settings[setting.Name] = setting.Value
	}
	text, err := json.MarshalIndent(map[string]any{
		"data": redact.List(f.options.DataName), "date": s.Date, "device": s.Device, "settings": settings,
		"pass_tokens": s.PassTokens, "recomputed_blocks": s.Recomputed, "mlp_tokens": s.MLPTokens,
		"offloaded_blocks": s.Offloaded, "offloaded_embedding": s.OffloadedEmbedding,
		"adapter_files": f.manifest(),
	}, "", "  ")
	if err != nil {
		return err
	}
	if err := atomicfile.WriteBytes(f.path(recordFile), append(text, '\n')); err != nil || f.options.Config == "" {
		return err
	}
	return atomicfile.WriteBytes(f.path(configFile), []byte(configMark+f.options.Config))
}

func (f *folder) writePlot(s *checkpoint.State) error {
	if f.has(plotFile) && !f.startsAs(plotFile, plotStart) { // the user has put it there during the run
		return nil
	}
	return atomicfile.WriteBytes(f.path(plotFile), plot(s))
}

// writeCard leaves a README that someone else wrote as it is.
func (f *folder) writeCard(page []byte) error {
	if f.has(cardFile) && !slices.Contains(f.ownFiles(), cardFile) {
		return nil
	}
	return atomicfile.WriteBytes(f.path(cardFile), page)
}

// matchesTensors reports whether a checkpoint has the tensors that the job would have saved. One
// of format 1 has the optimiser's state after the last step too.
func (f *folder) matchesTensors(s *checkpoint.State) bool {
	return maps.Equal(bytesByName(s.Tensors), bytesByName(f.tensors(s))) || maps.Equal(bytesByName(s.Tensors), bytesByName(f.params.tensors(s.Storage)))
}

func bytesByName(list []checkpoint.Tensor) map[string]int64 {
	byName := map[string]int64{}
	for _, t := range list {
		byName[t.Name] = t.Bytes
	}
	return byName
}
