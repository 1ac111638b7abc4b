package finetune

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
)

// This file finds what one memory plan needs, by compiling its largest programs.

// need returns the bytes that the job takes under c, on a device of its own.
func (p *planner) need(ctx context.Context, c memoryPlan) (need int, err error) {
	if _, known := p.needs[c]; !known {
		_, err = p.measure(ctx, c, false)
	}
	return p.needs[c], err
}

// measure records the need of c. With reserve, it then reserves that memory if it is
// within the budget and the device has it free, and reports whether it has.
func (p *planner) measure(ctx context.Context, c memoryPlan, reserve bool) (reserved bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	// Two steps may be pending, and each of their micro-batches leaves a loss.
	const lossBytes = 256 // with its alignment
	w := jit.Workload{Extra: 2 * min(p.stepGroups, p.rows.Rows) * lossBytes}
	w.Programs, err = p.compile(c)
	if err != nil {
		return false, err
	}
	if b, ok := sparseBucket(p.rows, c.PassTokens); ok {
		var sparse *jit.Program
		sparse, err = p.compileOnce(b, c.Interleaved)
		if err != nil {
			return false, err
		}
		defer func() { err = errors.Join(err, sparse.Close()) }()
		w.Programs = append(w.Programs, sparse)
	}
	p.noteMemory(c, w.Programs)
	w.Extra += p.engineExcess(w.Programs)
	w.Offloaded = p.params.offloaded()
	if c.OffloadedEmbedding {
		w.Offloaded = append(w.Offloaded, p.tables...)
	}
	p.needs[c], err = p.dev.Need(ctx, w)
	if err != nil || !reserve || !p.withinBudget(p.needs[c]) {
		return false, err
	}
	err = p.reservation.Set(ctx, w)
	if errors.Is(err, jit.ErrOutOfMemory) {
		return false, nil
	}
	return err == nil, err
}

// compileOnce returns a step's program for so many interleaved micro-batches, and does not cache it.
func (p *planner) compileOnce(b models.Bucket, interleaved int) (*jit.Program, error) {
	one, err := p.backward.compile(b, p.backward.pass)
	if err != nil || interleaved <= 1 {
		return one, err
	}
	defer one.Close()
	return p.dev.Interleave(slices.Repeat([]*jit.Program{one}, interleaved)...)
}

// noteMemory records the most that programs take under c. Some blocks have more inputs than the
// residual stream, which only a compiled program shows.
func (p *planner) noteMemory(c memoryPlan, programs []*jit.Program) {
	var most jit.Memory
	for _, program := range programs {
		m := program.Memory()
		most.Workspace, most.Host, most.Streamed = max(most.Workspace, m.Workspace), max(most.Host, m.Host), max(most.Streamed, m.Streamed)
	}
	p.memory[c] = most
	if most.Host > p.offloadedInputs(c) && c.Offloaded > 0 {
		p.inputBytes = ceilDiv(most.Host, c.Offloaded*c.PassTokens*max(c.Interleaved, 1))
	}
}

// compile replaces the job's programs if they do not follow c. It returns the largest
// program of each kind, in the order of their first runs.
func (p *planner) compile(c memoryPlan) (programs []*jit.Program, err error) {
	pass, bucket := p.passOptions(c), largestBucket(p.rows, c.PassTokens)
	placed := memoryPlan{Streamed: c.Streamed, OffloadedEmbedding: c.OffloadedEmbedding && (c.Streamed > 0 || c.Sharded), Storage: storage{Sharded: c.Sharded}}
	if err := p.place(c); err != nil {
		return nil, err
	}
	if p.params.follow(c.Storage) || placed != p.placed || !reflect.DeepEqual(pass, p.backward.pass) || p.backward.byBucket[bucket] == nil {
		p.backward.pass, p.placed = pass, placed
		err = errors.Join(p.backward.close(), p.measureVisits(c))
		for _, ps := range p.forwardPrograms() {
			ps.pass.MLPTokens, ps.pass.LossRows = min(cmp.Or(c.MLPTokens, evalMLPTokens), evalMLPTokens), pass.LossRows
			err = errors.Join(err, ps.close())
		}
		if err != nil {
			return nil, err
		}
	}
	for _, ps := range p.forwardPrograms() {
		forward, err := ps.get(ps.largestForward(c.PassTokens))
		if err != nil {
			return nil, err
		}
		programs = append(programs, forward)
	}
	backward, err := p.backward.together(slices.Repeat([]models.Bucket{bucket}, max(c.Interleaved, 1)))
	err = cmp.Or(err, p.params.compiling.Wait())
	return append(programs, backward, p.params.update), err
}

// largestBucket returns the bucket that holds any micro-batch of rows with at most so many tokens.
func largestBucket(rows dataset.Stats, tokens int) models.Bucket {
	return models.BucketFor(int(min(int64(tokens), rows.Tokens)), int(min(int64(tokens), rows.Targets)))
}

// sparseBucket returns the largest bucket in which not every token is a target, and whether
// rows can need it. Gathering its targets may take more memory than their smaller number saves.
func sparseBucket(rows dataset.Stats, tokens int) (models.Bucket, bool) {
	b := largestBucket(rows, tokens)
	return models.BucketFor(b.Tokens, b.Tokens*3/4), b.Targets == b.Tokens && rows.Targets+int64(rows.Rows) < rows.Tokens
}

func largestWorkspace(programs []*jit.Program) (bytes int) {
	for _, p := range programs {
		bytes = max(bytes, p.Memory().Workspace)
	}
	return bytes
}
