package bench

import (
	"context"
	"fmt"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/tensor"
)

// MatMul times the matmuls of a Llama-3-8B step, as m×n×k: by each weight as the
// forward pass reads it (NT) and as the input gradient does (NN), and then
// LoRA's down-projections.
func (b *Bench) MatMul(ctx context.Context) error {
	const hidden, keys, mlp, rank = 4096, 1024, 14336, 16
	tokens, vocabulary := b.scaled(4096, 128), b.scaled(128256, 8016)
	var workloads []workload
	for _, w := range []struct{ out, in int }{{hidden, hidden}, {keys, hidden}, {mlp, hidden}, {hidden, mlp}, {vocabulary, hidden}} {
		workloads = append(workloads, b.matmul(tokens, w.out, w.in, true), b.matmul(tokens, w.in, w.out, false))
	}
	for _, width := range []int{hidden, mlp} {
		workloads = append(workloads, b.matmul(tokens, rank, width, true), b.matmul(tokens, rank, width, false))
	}
	return b.run(ctx, workloads)
}

func (b *Bench) matmul(m, n, k int, transposed bool) workload {
	layout, weight := "NN", []int{k, n}
	if transposed {
		layout, weight = "NT", []int{n, k}
	}
	return workload{
		Result{Name: fmt.Sprintf("matmul %s %dx%dx%d", layout, m, n, k), Flops: 2 * size(m, n, k), Bytes: b.bytes(m*k + k*n + m*n)},
		func(random func(...int) val) []val { return []val{random(m, k), random(weight...)} },
		func(x []val) []val {
			if transposed {
				return []val{x[0].MatMul(x[1].T())}
			}
			return []val{x[0].MatMul(x[1])}
		},
	}
}

// vjp returns the vector-Jacobian product of f, whose last input is the gradient of f's result.
func vjp(f func(x []val) val) func(x []val) []val {
	return func(x []val) []val {
		x, g := x[:len(x)-1], x[len(x)-1]
		return autograd.Grad(f(x).Mul(g).Sum(), x...)
	}
}

// A rowFunction takes some matrices, and some frozen weights of one row each.
type rowFunction struct {
	name              string
	matrices, weights int
	f                 func(x, w []val) val
}

// Fused times functions that the compiler fuses from plain ops, and their gradients.
func (b *Bench) Fused(ctx context.Context) error {
	var workloads []workload
	for _, f := range []rowFunction{
		{"rmsnorm", 1, 1, func(x, w []val) val { return x[0].RMSNorm(1e-5).Mul(w[0]) }},
		{"layernorm", 1, 2, func(x, w []val) val { return x[0].LayerNorm(1e-5).Mul(w[0]).Add(w[1]) }},
		{"softmax", 1, 0, func(x, _ []val) val { return x[0].Softmax(-1) }},
		{"swiglu", 2, 0, func(x, _ []val) val { return x[0].SiLU().Mul(x[1]) }},
		{"geglu", 2, 0, func(x, _ []val) val { return x[0].GELUTanh().Mul(x[1]) }},
	} {
		workloads = append(workloads, b.rowwise(f, false), b.rowwise(f, true))
	}
	return b.run(ctx, workloads)
}

func (b *Bench) rowwise(f rowFunction, backward bool) workload {
	const cols = 4096
	rows, name, inputs, outputs := b.scaled(65536, 4096), f.name+" forward", f.matrices, 1
	if backward {
		name, inputs, outputs = f.name+" backward", f.matrices+1, f.matrices
	}
	return workload{
		Result{Name: name, Bytes: b.bytes((inputs + outputs) * rows * cols)},
		func(random func(...int) val) (x []val) {
			for range f.weights {
				x = append(x, random(cols))
			}
			for range inputs {
				x = append(x, random(rows, cols))
			}
			return x
		},
		func(all []val) []val {
			forward := func(x []val) val { return f.f(x, all[:f.weights]) }
			if backward {
				return vjp(forward)(all[f.weights:])
			}
			return []val{forward(all[f.weights:])}
		},
	}
}

// Dequant times the workload of examples/dequant, and matmuls by a 4-bit weight.
func (b *Bench) Dequant(ctx context.Context) error {
	const groups, heads, dim = 8, 32, 128
	length := b.scaled(262144, 1024)
	packed := func(x val, bits, group int, rest ...val) []val {
		q := x.Quantize(bits, group)
		return append([]val{q.Codes, q.Scale, q.Zero}, rest...)
	}
	unpacked := func(x []val, bits int) val {
		return tensor.Quantized{Bits: bits, Codes: x[0], Scale: x[1], Zero: x[2]}.Dequantize(b.DType)
	}
	var workloads []workload
	for _, bits := range []int{2, 4, 8} {
		workloads = append(workloads, workload{
			Result{
				Name:  fmt.Sprintf("dequant scores %d at %d bits", length, bits),
				Flops: 2 * size(heads, length, dim, dim), Bytes: size(groups, length, dim, bits)/8 + b.bytes((heads+2*groups)*length),
			},
			func(random func(...int) val) []val {
				return packed(random(groups, 1, length, dim), bits, dim, random(groups, heads/groups, dim, dim), random(groups, heads/groups, 1, dim))
			},
			func(x []val) []val {
				keys := unpacked(x, bits).MatMul(x[3])
				return []val{keys.Cast(tensor.F32).Mul(x[4].Cast(tensor.F32)).Sum(-1).Cast(b.DType)}
			},
		})
	}
	const out, in, group = 14336, 4096, 64
	for _, tokens := range []int{1, 16, 128, b.scaled(4096, 256)} {
		workloads = append(workloads, workload{
			Result{Name: fmt.Sprintf("dequant matmul %dx%dx%d", tokens, out, in), Flops: 2 * size(tokens, out, in), Bytes: size(out, in)/2 + b.bytes(2*out*in/group+tokens*(out+in))},
			func(random func(...int) val) []val { return packed(random(out, in), 4, group, random(tokens, in)) },
			func(x []val) []val { return []val{x[3].MatMul(unpacked(x, 4).T())} },
		})
	}
	return b.run(ctx, workloads)
}

func (b *Bench) bytes(elements int) float64 { return size(elements, b.DType.Bytes()) }

func size(factors ...int) float64 {
	product := 1.0
	for _, n := range factors {
		product *= float64(n)
	}
	return product
}
