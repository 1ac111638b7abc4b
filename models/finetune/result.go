package finetune

import (
	"bytes"
	"context"
	"io"
	"path"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/export"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// runMark is a key in the metadata of the weights files of a model that a run wrote.
const runMark = "heddle.run"

// A result is what a run makes: an adapter in PEFT's format or, of a full adapter, a model's folder.
type result struct {
	files func() ([]weights.File, error)
	// digests has those of the files, and "" for the ones with weights.
	digests map[string]string
	// adapterFiles is what checkpoints hold as AdapterFiles.
	adapterFiles map[string][]byte
	// cpu rearranges a model's tensors for its files, so that saving takes no memory on the job's device.
	cpu *jit.Device
}

// newResult needs no weights. The files have the values that those have when they are written.
func (j *Job) newResult(ctx context.Context) (r *result, err error) {
	r = &result{files: j.lora.Files, digests: map[string]string{}}
	r.adapterFiles, err = j.lora.FilesAfterTraining(j.base.Base(), j.template(), j.data.PromptFormat())
	if err != nil {
		return nil, err
	}
	files := weights.TextFiles(r.adapterFiles)
	if j.lora.IsFull() {
		r.cpu, err = jit.Open("cpu")
		if err != nil {
			return nil, err
		}
		files, err = j.modelFiles(context.WithoutCancel(ctx), r.cpu)
		r.files = func() ([]weights.File, error) { return files, nil }
	}
	for _, file := range files {
		r.digests[file.Name] = ""
		if err == nil && path.Ext(file.Name) != path.Ext(adapterFile) {
			var content bytes.Buffer
			err = file.Write(&content)
			r.digests[file.Name] = digest(content.Bytes())
		}
	}
	if err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (j *Job) modelFiles(ctx context.Context, cpu *jit.Device) ([]weights.File, error) {
	view, err := j.lora.View(j.base.Base(), j.template(), j.data.PromptFormat(), func(v *tensor.Var) io.ReaderAt { return stateReader{j.params, v.Name()} })
	if err != nil {
		return nil, err
	}
	return export.MergedFiles(ctx, cpu, j.base, view, map[string]string{runMark: "full"}, j.options.Notice)
}

func (r *result) close() {
	if r != nil && r.cpu != nil {
		_ = r.cpu.Close() // it has no work queued
		r.cpu = nil
	}
}
