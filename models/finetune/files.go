package finetune

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/checkpoint"
	"github.com/heddle-ml/heddle/models/internal/tensorboard"
)

// What a run writes into its folder.
const (
	adapterFile    = checkpoint.AdapterWeights
	adapterConfig  = checkpoint.AdapterConfig
	bestDir        = "best"
	cardFile       = "README.md"
	checkpointsDir = "checkpoints"
	configFile     = "run.yaml"
	eventsSuffix   = ".heddle"
	interimDir     = checkpointsDir + "/adapter" // the newest checkpoint's weights, in PEFT's format
	modelConfig    = "config.json"
	metricsFile    = "metrics.jsonl"
	plotFile       = "loss.svg"
	recordFile     = "run.json"
)

const configMark = "# Written by heddle finetune, which replaces it. Edit a copy.\n"

// A runDir is the path of a folder that may hold a run, and files of the user's too.
// Its methods tell the two apart. They name files by slash paths within the folder.
type runDir string

func (d runDir) path(name string) string { return filepath.Join(string(d), name) }

func (d runDir) checkpoints() checkpoint.Store { return checkpoint.Store(d.path(checkpointsDir)) }

func (d runDir) has(name string) bool {
	_, err := os.Lstat(d.path(name))
	return err == nil
}

// hasAdapter looks for the config too, since an older PEFT's weights have another name.
func (d runDir) hasAdapter() bool { return d.has(adapterFile) || d.has(adapterConfig) }

// hasModel tells a model's config.json from any other.
func (d runDir) hasModel() bool {
	return bytes.Contains(d.read(modelConfig, 1<<20), []byte(`"model_type"`))
}

func (d runDir) hasResult() bool { return d.hasAdapter() || d.hasModel() }

func (d runDir) glob(pattern string) []string {
	names, _ := fs.Glob(os.DirFS(string(d)), pattern) // the patterns are valid
	return names
}

// read returns up to limit bytes of a regular file, and nil for anything else.
func (d runDir) read(name string, limit int64) []byte {
	if info, err := os.Stat(d.path(name)); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	f, err := os.Open(d.path(name))
	if err != nil {
		return nil
	}
	defer f.Close()
	data, _ := io.ReadAll(io.LimitReader(f, limit))
	return data
}

// startsAs reports whether a file starts with start, or would if a crash had not cut it short.
func (d runDir) startsAs(name, start string) bool {
	got := d.read(name, int64(len(start)))
	return got != nil && bytes.HasPrefix([]byte(start), got)
}

func (d runDir) digest(name string) string { return digest(d.read(name, 1<<30)) }

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return fmt.Sprintf("%x", sum[:8])
}

// A manifest has the digests that each config and tokenizer file has if the run wrote
// it. There are two if a resumed run writes a file differently.
type manifest map[string][]string

// record reads run.json, and reports whether heddle wrote it. The first release's has no manifest.
func (d runDir) record() (manifest, bool) {
	var record struct {
		Settings     map[string]string
		AdapterFiles manifest `json:"adapter_files"`
	}
	if json.Unmarshal(d.read(recordFile, 1<<20), &record) != nil || record.Settings[modelWeights] == "" {
		return nil, false
	}
	return record.AdapterFiles, true
}

func (d runDir) checkpointFiles() []string {
	steps, _ := d.checkpoints().Steps() // what cannot be listed is left alone
	var names []string
	for _, step := range steps {
		if file := d.checkpoints().Path(step); checkpoint.IsCheckpoint(file) {
			names = append(names, path.Join(checkpointsDir, filepath.Base(file)))
		}
	}
	return names
}

func (d runDir) holdsRun() bool {
	_, recorded := d.record()
	return recorded || len(d.checkpointFiles()) > 0
}

// ownFiles lists the files that a run wrote. Those that mark the folder as a run's
// come after the others, and those that mark its result as complete come last.
func (d runDir) ownFiles() []string {
	if !d.holdsRun() {
		return nil
	}
	own := d.glob(tensorboard.FilePrefix + "*" + eventsSuffix)
	for name, start := range map[string]string{metricsFile: `{"event":"`, plotFile: plotStart, configFile: configMark, samplesFile: samplesStart, pageFile: pageStart} {
		if d.startsAs(name, start) {
			own = append(own, name)
		}
	}
	if bytes.Contains(d.read(cardFile, 1<<20), []byte(cardMark)) {
		own = append(own, cardFile)
	}
	written, recorded := d.record()
	own = slices.Concat(own, d.ownResultFiles(written), d.checkpointFiles())
	if recorded || d.startsAs(recordFile, "\x00") { // a crash may have left it empty, or all zeros
		own = append(own, recordFile)
	}
	for _, config := range []string{adapterConfig, modelConfig} {
		if i := slices.Index(own, config); i >= 0 {
			own = append(slices.Delete(own, i, i+1), config)
		}
	}
	return own
}

// ownResultFiles lists the files of the run's adapters or models that nobody has edited.
func (d runDir) ownResultFiles(written manifest) (own []string) {
	for _, dir := range []string{".", interimDir, bestDir} {
		config, weights := path.Join(dir, adapterConfig), path.Join(dir, adapterFile)
		for _, shard := range d.glob(path.Join(dir, "model*.safetensors")) {
			if written[path.Join(dir, modelConfig)] != nil && d.hasMetadata(shard, runMark) {
				own = append(own, shard)
			}
		}
		switch {
		case !d.hasMetadata(weights, "heddle.quant"):
		case written[config] != nil:
			own = append(own, weights)
		case written == nil && dir != bestDir && d.has(config): // a run of the first release
			own = append(own, weights, config)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(written)) {
		if filepath.IsLocal(name) && d.has(name) && slices.Contains(written[name], d.digest(name)) {
			own = append(own, name)
		}
	}
	return own
}

// hasMetadata looks for a key in the header of a safetensors file.
func (d runDir) hasMetadata(weights, key string) bool {
	const headerBytes = 4 << 20 // the header may hold a chat template of 1 MiB
	return bytes.Contains(d.read(weights, headerBytes), []byte(`"`+key+`"`))
}

// foreign returns those of files that are in the folder, that no run wrote, and whose
// content would change. The map gives each file's digest, or "" if that is not known yet.
func (d runDir) foreign(files map[string]string) []string {
	own := d.ownFiles()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(files)), func(name string) bool {
		return !d.has(name) || slices.Contains(own, name) || files[name] != "" && files[name] == d.digest(name)
	})
}

// remove deletes files, and the folders within d that this leaves empty.
func (d runDir) remove(names []string) error {
	for _, name := range names {
		if err := os.Remove(d.path(name)); err != nil && path.Ext(name) != eventsSuffix { // Windows refuses while TensorBoard reads it
			return err
		}
		d.prune(name)
	}
	return nil
}

// prune removes the empty folders above a file that is gone.
func (d runDir) prune(name string) {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if info, err := os.Lstat(d.path(dir)); err != nil || !info.IsDir() || os.Remove(d.path(dir)) != nil {
			return
		}
	}
}

// setAside renames a file to an unused name that ends in .bak, and returns that.
func (d runDir) setAside(name string) (string, error) {
	aside := name + ".bak"
	for d.has(aside) {
		aside += ".bak"
	}
	return aside, os.Rename(d.path(name), d.path(aside))
}

// moveTo moves files to the same names in another folder.
func (d runDir) moveTo(to runDir, names []string) error {
	for _, name := range names {
		err := os.MkdirAll(filepath.Dir(to.path(name)), 0o777)
		if err := errors.Join(err, os.Rename(d.path(name), to.path(name))); err != nil {
			return err
		}
		d.prune(name)
	}
	return nil
}
