package finetune

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/internal/checkpoint"
	"github.com/heddle-ml/heddle/models/internal/lora"
)

// The reference of DPO and KTO is the model as it is before the first step. A job runs it
// on its rows then, and keeps one number for each in its checkpoints. So the reference
// needs no weights of its own, even if all are trained, and costs a step nothing.

// A reference holds what the reference model makes of rows.
type reference struct {
	programs *programs // run that model, or are nil once training has changed it
	known    map[uint64]float32
	inOrder  []checkpoint.RowLogProb // the same, for checkpoints

	// model is that model itself, or nil as long as no loss has needed it.
	model *boundModel
	// snapshot holds the Vars of its adapter, if they are a copy of those that are trained.
	snapshot []lora.Twin
}

// referenceModel returns the model before training. The planner may try the trained weights whole
// and in shards, and their copy follows.
func (t *task) referenceModel() *boundModel {
	if r := &t.reference; r.model == nil || r.snapshot != nil && r.model.lora.IsSharded() != t.lora.IsSharded() {
		var adapter *lora.Adapter
		adapter, r.snapshot = t.lora.Snapshot()
		r.model = boundTo(t.dev, t.model, (*models.Adapter)(adapter))
	}
	return t.reference.model
}

// takeSnapshot gives the reference the adapter's weights. It comes before a checkpoint's are
// loaded, so a resumed run has the same reference.
func (t *task) takeSnapshot(ctx context.Context) error {
	for _, twin := range t.reference.snapshot {
		if err := t.dev.Run(ctx, twin.Set(twin.Of.Value())); err != nil {
			return err
		}
	}
	return nil
}

func (r *reference) add(rows ...checkpoint.RowLogProb) {
	if r.known == nil {
		r.known = map[uint64]float32{}
	}
	for _, row := range rows {
		r.known[row.Hash] = row.LogProb
	}
	r.inOrder = append(r.inOrder, rows...)
}

// hashRow identifies a row by its tokens and targets. Checkpoints hold it, so it must never change.
func hashRow(row dataset.Row) uint64 {
	text, _ := binary.Append(nil, binary.LittleEndian, row.IDs) // neither can fail
	text, _ = binary.Append(text, binary.LittleEndian, row.Targets)
	sum := sha256.Sum256(text)
	return binary.LittleEndian.Uint64(sum[:])
}

// Reference is like [Batch.LogProbs] for the model as it was before the first step. It needs
// [Description.Reference], and knows only the rows that it is asked for in the first epoch
// and for held-out data.
func (b *Batch) Reference(ctx context.Context, rows ...dataset.Row) ([]float32, error) {
	if !b.source.Reference {
		return nil, errors.New("the objective calls Reference, so its description must set Reference")
	}
	r, hashes := &b.task.reference, make([]uint64, len(rows))
	var unknown []dataset.Row
	for i, row := range rows {
		hashes[i] = hashRow(row)
	}
	isUnknown := func(hash uint64) bool { _, ok := r.known[hash]; return !ok }
	for i, n := 0, b.source.scoredRows(); i < len(rows); i += n {
		if end := min(i+n, len(rows)); slices.ContainsFunc(hashes[i:end], isUnknown) {
			unknown = append(unknown, rows[i:end]...)
		}
	}
	if unknown != nil {
		if r.programs == nil {
			return nil, errors.New("the objective asks for the reference of a row that it did not make in the first epoch; see Description.SameOrder")
		}
		logProbs, err := b.task.logProbs(ctx, r.programs, unknown)
		if err != nil {
			return nil, err
		}
		for i, row := range unknown {
			if hash := hashRow(row); isUnknown(hash) { // an answer may be in several pairs
				r.add(checkpoint.RowLogProb{Hash: hash, LogProb: logProbs[i]})
			}
		}
	}
	logProbs := make([]float32, len(rows))
	for i, hash := range hashes {
		logProbs[i] = r.known[hash]
	}
	return logProbs, nil
}

// prepareReference has the objective make its groups for the first epoch and the held-out data,
// so that the reference has seen their rows before the first step changes it.
func (j *Job) prepareReference(ctx context.Context) (err error) {
	j.reference.add(j.state.Reference...)
	if !j.training.Reference || j.state.Step > 0 {
		return nil
	}
	j.reference.programs = j.scoring
	defer func() {
		j.reference.programs = nil
		err = errors.Join(err, j.saveReference())
	}()

	steps := min(j.plan.Steps, j.order.perEpoch())
	noticed, saved := time.Now(), time.Now()
	for step := 1; step <= steps; step++ {
		if err := j.checkInterrupt(ctx); err != nil {
			return err
		}
		if _, err := j.makeGroups(ctx, j.training, step, j.order.rowsOf(step)); err != nil {
			return fmt.Errorf("computing the reference for step %d: %w", step, err)
		}
		if time.Since(noticed) >= referenceNoticeInterval {
			j.options.noticef("computing the reference's log-probabilities: the rows of %d of %d steps are done", step, steps)
			noticed = time.Now()
		}
		if time.Since(saved) >= saveInterval {
			if err := j.saveReference(); err != nil {
				return err
			}
			saved = time.Now()
		}
	}
	if j.heldOut == nil {
		return nil
	}
	for rows := range j.heldOut.batches(j.batchRows) {
		if _, err := j.makeGroups(ctx, j.heldOut, 0, rows); err != nil {
			return fmt.Errorf("computing the reference for the held-out data: %w", err)
		}
	}
	return nil
}

const referenceNoticeInterval = 10 * time.Second

// saveReference replaces the checkpoint of step 0, so that a run that stops early keeps this work.
func (j *Job) saveReference() error {
	j.state.Reference = slices.Clip(j.reference.inOrder)
	if j.folder == nil {
		return nil
	}
	return j.folder.checkpoints().Save(j.state)
}
