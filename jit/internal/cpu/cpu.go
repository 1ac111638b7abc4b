// Package cpu runs a plan on the processor, with threads and vector assembly.
//
// A kernel is cut into tasks that share no output. Whatever decides the order of
// a sum depends on the kernel's shape alone, so results repeat bit for bit with
// any number of threads.
package cpu

import (
	"context"
	"runtime"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// fastest is the path that programs are compiled for.
var fastest = simd.Paths()[0]

// Planning holds the options of the plans that suit the CPU.
var Planning = plan.Options{
	WholeRow: maxBlockCols, MiddleReductions: true, Tiled: true, PageMultiple: 1,
	ContinuesInt8: func(ir.DType) bool { return true },
}

// Describe returns the processor's name and the instruction set in use:
// "avx512", "avx2", "neon" or "portable".
func Describe() (name, path string) { return processorName(), fastest.Name }

// Int8 returns the instructions that multiply int8: "vnni", "avx2", or "" for plain Go.
func Int8() string { return fastest.Int8() }

// A Program is a compiled plan. It is safe for concurrent use.
type Program struct {
	path     *simd.Path
	launches []launch
}

type launch struct {
	kernel           kernel
	buffers, offsets []int
}

// A kernel computes on the slots of a threadPool.
type kernel interface{ run(*threadPool) }

// Compile prepares p to run. If p has transfers, the caller does those, and runs the parts between them.
func Compile(p *plan.Plan) *Program { return compile(p, fastest, runtime.GOMAXPROCS(0)) }

func compile(p *plan.Plan, path *simd.Path, threads int) *Program {
	program := &Program{path: path}
	byKey := map[string]kernel{}
	for _, k := range p.Kernels {
		compiled, ok := byKey[k.Key]
		if !ok && !k.Moves() {
			compiled = compileKernel(k, path, threads)
			byKey[k.Key] = compiled
		}
		program.launches = append(program.launches, launch{compiled, k.Buffers, k.Offsets})
	}
	return program
}

// Part returns the program of the plan's kernels from first up to end.
func (p *Program) Part(first, end int) *Program { return &Program{p.path, p.launches[first:end]} }

func compileKernel(k *plan.Kernel, path *simd.Path, threads int) kernel {
	switch k.Kind {
	case plan.Map:
		switch {
		case len(k.Reductions) == 0:
			return newElementwise(k, path)
		case unrolls(k, path):
			return newElementwise(k.Unroll(), path)
		}
		return newMap(k, path)
	case plan.MatMul:
		return newMatMul(k, path, threads)
	case plan.Scatter:
		return newScatter(k, path, threads)
	case plan.Sort:
		return newSorter(k, threads)
	case plan.Attention:
		return &attentionForward{newAttention(k)}
	case plan.AttentionGrad:
		return newAttentionGrad(k)
	case plan.Scan, plan.ScanGrad:
		return newScan(k)
	case plan.ChunkScan:
		return &chunkScan{k.ChunkScan, k.Slots}
	case plan.ChunkGrad:
		return &chunkGrad{k.ChunkGrad, k.Slots}
	case plan.Inverse:
		return &inverse{k.Rows, k.Slots[1].DType}
	}
	panic("cpu: no kernel for " + k.Kind.String())
}

// Run executes the program on GOMAXPROCS threads, with one slice from Alloc for
// each of the plan's buffers. It stops after a kernel that meets an index out of
// range, and between kernels once ctx is done.
func (p *Program) Run(ctx context.Context, buffers [][]byte) error {
	t := acquirePool(p.path)
	defer t.release()
	for _, l := range p.launches {
		if err := ctx.Err(); err != nil {
			return err
		}
		t.bind(buffers, l.buffers, l.offsets)
		l.kernel.run(t)
		if bound := t.failedBound.Load(); bound != 0 {
			return backend.IndexError(bound)
		}
	}
	return nil
}
