package bench

import (
	"context"
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/ptx"
	"github.com/heddle-ml/heddle/tensor"
)

// Int8 times the matmuls of a Llama-3-8B block in 8 bits, with their scales and a 16-bit result.
// Both passes read their weights K-major. Before Hopper, it also times a loop of the target's
// instruction alone, which is the most that such a matmul could reach.
func (b *Bench) Int8(ctx context.Context) error {
	const hidden, keys, mlp = 4096, 1024, 14336
	m := b.scaled(4096, 128)
	var workloads []workload
	for _, w := range []struct{ n, k int }{{hidden, hidden}, {keys, hidden}, {hidden, keys}, {mlp, hidden}, {hidden, mlp}} {
		n, k := w.n, w.k
		workloads = append(workloads, workload{
			Result{Name: fmt.Sprintf("int8 matmul %dx%dx%d", m, n, k), Flops: 2 * size(m, n, k), Bytes: size(m+n, k) + b.bytes(m*n)},
			func(random func(...int) val) []val {
				return []val{codes(random(m, k)), codes(random(n, k)), random(m, 1).Cast(tensor.F32), random(n).Cast(tensor.F32)}
			},
			func(x []val) []val {
				return []val{x[0].MatMul(x[1].T()).Cast(tensor.F32).Mul(x[2]).Mul(x[3]).Cast(b.DType)}
			},
		})
	}
	for unit := range loopUnits {
		if unit.String() == b.Device.Info().Int8 {
			workloads = append(workloads, instructionLoop{words: b.scaled(1<<15, 1<<10)}.workload(b.scaled(1<<14, 1)))
		}
	}
	return b.run(ctx, workloads)
}

func codes(x val) val { return x.MulConst(30).Clamp(-127, 127).Cast(tensor.I8) }

// loopUnits gives one thread's part in each instruction: its registers of both operands
// and of the sums, and the words of four bytes along K.
var loopUnits = map[ptx.Unit]struct{ a, b, sums, words int }{
	ptx.DP4A:     {1, 1, 1, 1},
	ptx.M8N8K16:  {1, 1, 2, 4},
	ptx.M16N8K32: {4, 2, 4, 8},
}

// An instructionLoop is a kernel that does nothing but multiply bytes in registers. Each thread
// adds up the dot product of its block's word with itself, as often as words says. Its result
// thus shows how many products the instructions really took.
type instructionLoop struct{ words int }

const loopThreads, wordBytes = 256, 4

func (l instructionLoop) workload(blocks int) workload {
	op := jit.NewOp("int8_loop", l.define, l.build)
	return workload{
		Result{Name: "int8 instruction alone", Flops: 2 * size(blocks, loopThreads, l.words, wordBytes), Bytes: size(blocks, loopThreads, wordBytes)},
		func(random func(...int) val) []val { return []val{codes(random(blocks, wordBytes))} },
		func(x []val) []val { return op.Apply(x...) },
	}
}

func (l instructionLoop) define(x ...val) []val {
	word := x[0].Cast(tensor.I32)
	return []val{word.Mul(word).Sum(1).Unsqueeze(1).Mul(tensor.Full(tensor.I32, float64(l.words), loopThreads))}
}

func (l instructionLoop) build(k *ptx.Kernel, in, out []jit.Array) (jit.Grid, bool) {
	const chains, unrolled = 8, 4 // independent sums hide the instruction's latency
	unit := k.Target().UnitFor(ptx.S8)
	part, ok := loopUnits[unit]
	if !ok {
		return jit.Grid{}, false
	}
	word := k.Load(ptx.S32, in[0].Addr.Index(k.Block(0), wordBytes).At(0))
	a, b := slices.Repeat([]ptx.Reg{word}, part.a), slices.Repeat([]ptx.Reg{word}, part.b)
	sums := make([]ptx.Reg, chains*part.sums)
	for i := range sums {
		sums[i] = k.Var(ptx.S32, i) // ptxas would merge chains that start alike
	}
	k.For(0, l.words, unrolled*len(sums)*part.words, func(ptx.Reg) {
		for range unrolled {
			for chain := range slices.Chunk(sums, part.sums) {
				if unit == ptx.DP4A {
					chain[0].Assign(ptx.DotBytes, word, word, chain[0])
				} else {
					k.MMA(ptx.Product{Unit: unit, Elem: ptx.S8}, chain, a, b)
				}
			}
		}
	})
	total := k.Const(ptx.S32, 0)
	for i, sum := range sums {
		total = total.Add(sum.Sub(i))
	}
	k.Store(out[0].Addr.Index(k.Block(0).MulAdd(loopThreads, k.Thread()), wordBytes).At(0), total)
	return jit.Grid{X: in[0].Shape[0], Threads: loopThreads}, true
}
