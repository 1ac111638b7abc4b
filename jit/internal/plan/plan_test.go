package plan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/autograd/optim"
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

// These tests check what is fused and kept. The conformance suite checks values.

type val = *tensor.Tensor

func bf16(shape ...int) val { return tensor.Placeholder(tensor.BF16, shape...) }
func f32(shape ...int) val  { return tensor.Placeholder(tensor.F32, shape...) }

// planOf plans roots, and checks what every plan must satisfy.
func planOf(t testing.TB, roots ...val) *Plan {
	t.Helper()
	nodes := make([]*ir.Node, len(roots))
	for i, root := range roots {
		nodes[i] = (*ir.Node)(root)
	}
	g, _, err := ir.Capture(nodes)
	require.NoError(t, err)
	p := &planner{graph: g, Options: Options{HostMemory: true, Waves: true}}
	for _, pass := range passes {
		pass.run(p)
		for i, n := range p.nodes {
			for _, in := range n.in {
				require.True(t, in.id < i && p.nodes[in.id] == in, "after %s, a %v comes before its input", pass.name, n.op)
			}
		}
	}
	checkMemory(t, &p.plan)
	checkWaves(t, &p.plan)
	return &p.plan
}

// checkMemory simulates the arena: no buffer may be read before it is written, or after another has
// overwritten it.
func checkMemory(t testing.TB, p *Plan) {
	t.Helper()
	base := p.Params + p.Outputs
	intact := map[int]bool{}
	for _, k := range p.Kernels {
		for i, b := range k.Buffers {
			if b < base || !k.Written(i) {
				continue
			}
			w := p.Buffers[b]
			require.LessOrEqual(t, w.Offset+w.Bytes(), map[bool]int{false: p.Arena, true: p.HostArena}[w.OnHost])
			for other := range intact {
				if o := p.Buffers[other]; o.OnHost == w.OnHost && o.Offset < w.Offset+w.Bytes() && w.Offset < o.Offset+o.Bytes() {
					delete(intact, other)
				}
			}
			intact[b] = true
		}
		for _, b := range k.Buffers {
			require.True(t, b < base || intact[b], "buffer %d is overwritten or unwritten in\n%v", b, k)
		}
	}
}

func summary(p *Plan) string {
	var b strings.Builder
	for _, k := range p.Kernels {
		fmt.Fprintf(&b, "%v %dx%dx%d ×%d %d matmuls: %s\n", k.Kind, k.Batch, k.Rows, k.Cols, k.Copies, len(k.MatMuls), k.Ops)
	}
	return b.String()
}

func rope(x, cos, sin val) val {
	half := x.Dim(-1) / 2
	a, b := x.Slice(-1, 0, half), x.Slice(-1, half, 2*half)
	return tensor.Concat(-1, a.Mul(cos).Sub(b.Mul(sin)), b.Mul(cos).Add(a.Mul(sin)))
}

// pullBack returns the gradients of y for a given gradient of its own.
func pullBack(y val, xs ...val) []val {
	return autograd.Grad(y.Mul(tensor.Placeholder(y.DType(), y.Shape()...)).Sum(), xs...)
}

func TestOneKernel(t *testing.T) {
	x, r, w := bf16(300, 512), bf16(300, 512), bf16(512)
	heads, angle := bf16(300, 4, 128), bf16(300, 1, 64)
	for name, roots := range map[string]func() []val{
		"RMSNorm with its residual": func() []val {
			h := x.Add(r)
			return []val{h, h.RMSNorm(1e-5).Mul(w)}
		},
		"RMSNorm's gradient": func() []val { return pullBack(x.RMSNorm(1e-5).Mul(w), x) },
		"layer norm":         func() []val { return []val{x.LayerNorm(1e-5).Mul(w).Add(w)} },
		"softmax":            func() []val { return []val{x.Softmax(-1)} },
		"softmax by hand": func() []val {
			e := x.Sub(x.Max(-1).Unsqueeze(-1)).Exp()
			return []val{e.Div(e.Sum(-1).Unsqueeze(-1))}
		},
		"cross-entropy":     func() []val { return []val{x.CrossEntropy(tensor.Placeholder(tensor.I32, 300))} },
		"RoPE":              func() []val { return []val{rope(heads, angle, angle.Neg())} },
		"RoPE's gradient":   func() []val { return pullBack(rope(heads, angle, angle.Neg()), heads) },
		"SwiGLU":            func() []val { return []val{x.SiLU().Mul(r)} },
		"GeGLU's gradients": func() []val { return pullBack(x.GELU().Mul(r), x, r) },
		"AdamW in plain ops": func() []val {
			p, m, v := tensor.NewVar("p", f32(64, 64)), tensor.NewVar("m", f32(64, 64)), tensor.NewVar("v", f32(64, 64))
			g, lr, step := f32(64, 64), f32(), f32()
			correct := func(x val, logBeta float64) val { return x.Div(step.MulConst(logBeta).Exp().Neg().AddConst(1)) }
			mean := m.Set(m.Value().MulConst(0.9).Add(g.MulConst(0.1)))
			square := v.Set(v.Value().MulConst(0.99).Add(g.Mul(g).MulConst(0.01)))
			move := correct(mean, -0.105).Div(correct(square, -0.01).Sqrt().AddConst(1e-8))
			return []val{p.Set(p.Value().Sub(move.Mul(lr)))}
		},
		"something else": func() []val {
			a, b := x.Mul(r).Sin(), r.Div(x.Abs().AddConst(1)).Add(w).Tanh()
			spread := a.Max(-1).Sub(b.Min(-1)).Softplus()
			return []val{tensor.Where(a.Less(b), a.Mul(b), a.Sub(b)).Div(spread.Unsqueeze(-1)), spread}
		},
		"linear, bias, activation and dropout": func() []val {
			return []val{x.MatMul(bf16(512, 512).T()).Add(w).GELUTanh().Dropout(0.1, tensor.Placeholder(tensor.I32))}
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := planOf(t, roots()...)
			assert.Len(t, p.Kernels, 1, summary(p))
			assert.Zero(t, p.Arena)
		})
	}
}

func TestOptimizerKernelsDoNotGrowWithWeights(t *testing.T) {
	var weights []*tensor.Var
	var sums []*tensor.Var
	var grads []val
	for i := range 32 {
		weights, sums = append(weights, tensor.NewVar("w", f32(16, 512))), append(sums, tensor.NewVar("sum", f32(16, 512)))
		grads = append(grads, sums[i].Value())
	}
	clipped, norm := optim.ClipNorm(grads, 1)
	roots := []val{norm, optim.NewAdamW(1e-3, weights...).Step(clipped)}
	for _, sum := range sums {
		roots = append(roots, sum.Set(tensor.Zeros(tensor.F32, 16, 512)))
	}
	p := planOf(t, roots...)
	assert.LessOrEqual(t, len(p.Kernels), 5, summary(p))
	assert.Less(t, p.Arena, 16*512*4, "every update is in place")
}

func TestCacheIsWrittenInPlace(t *testing.T) {
	cache := tensor.NewVar("cache", bf16(4096, 8, 64))
	keys := cache.Set(cache.Value().Scatter(0, tensor.Placeholder(tensor.I32, 1, 1, 1), bf16(1, 8, 64)))
	p := planOf(t, tensor.Attention(bf16(1, 8, 64), keys, keys, tensor.AttentionOptions{End: tensor.Placeholder(tensor.I32)}))
	assert.Less(t, p.Arena, 4096, summary(p))
}

func TestSwapGoesThroughTemporaries(t *testing.T) {
	a, b := tensor.NewVar("a", f32(8, 8)), tensor.NewVar("b", f32(8, 8))
	p := planOf(t, a.Set(b.Value().T()), b.Set(a.Value().T()))
	assert.Positive(t, p.Arena, summary(p))
}

func TestLossHoldsOneChunkOfLogits(t *testing.T) {
	const rows, chunk, classes = 1024, 128, 50000
	h, head := bf16(rows, 64), bf16(classes, 64)
	loss := h.LinearCrossEntropy(head, tensor.Placeholder(tensor.I32, rows), tensor.LossOptions{ChunkRows: chunk}).Sum()
	p := planOf(t, loss, autograd.Grad(loss, h)[0])
	assert.Less(t, p.Arena, 3*chunk*classes*2, summary(p))
	assert.Less(t, planOf(t, loss, autograd.Grad(loss, head)[0]).Arena, rows*classes*2*3/4)
}

// trainingStep adds the gradients of LoRA blocks into Vars.
func trainingStep(layers int, through func(func(val) val, val) val) []val {
	const tokens, hidden, inner, rank = 1024, 512, 1536, 16
	var adapters []val
	linear := func(in, out int) func(val) val {
		w, a, b := bf16(out, in), f32(rank, in), f32(out, rank)
		adapters = append(adapters, a, b)
		return func(x val) val {
			return x.MatMul(w.T()).Add(x.MatMul(a.Cast(tensor.BF16).T()).MulConst(2).MatMul(b.Cast(tensor.BF16).T()))
		}
	}
	x, cos, sin := bf16(tokens, hidden), bf16(tokens, 1, 32), bf16(tokens, 1, 32)
	for range layers {
		q, k, v, o := linear(hidden, hidden), linear(hidden, 128), linear(hidden, 128), linear(hidden, hidden)
		gate, up, down := linear(hidden, inner), linear(hidden, inner), linear(inner, hidden)
		w1, w2 := bf16(hidden), bf16(hidden)
		block := func(x val) val {
			n := x.RMSNorm(1e-5).Mul(w1)
			heads := func(f func(val) val) val { return f(n).Reshape(tokens, -1, 64) }
			mixed := tensor.Attention(rope(heads(q), cos, sin), rope(heads(k), cos, sin), heads(v), tensor.AttentionOptions{Causal: true})
			x = x.Add(o(mixed.Reshape(tokens, hidden)))
			n = x.RMSNorm(1e-5).Mul(w2)
			return x.Add(down(gate(n).SiLU().Mul(up(n))))
		}
		x = through(block, x)
	}
	var updates []val
	for _, g := range pullBack(x, adapters...) {
		sum := tensor.NewVar("sum", f32(g.Shape()...))
		updates = append(updates, sum.Set(sum.Value().Add(g)))
	}
	return updates
}

func TestLoRABlock(t *testing.T) {
	one, two := planOf(t, trainingStep(2, keep)...), planOf(t, trainingStep(3, keep)...)
	t.Log(summary(one))
	count := func(p *Plan, kind Kind) (n int) {
		for _, k := range p.Kernels {
			if k.Kind == kind {
				n++
			}
		}
		return n
	}
	// Seven layers and four input gradients, with four LoRA matmuls for each layer.
	assert.Equal(t, 7+4+7*4, count(two, MatMul)-count(one, MatMul))
	// Two norms and two RoPEs each way, and attention's sum of dOut·out.
	assert.Equal(t, 2*4+1, count(two, Map)-count(one, Map))
}

func TestRecomputeKeepsOneValueForEachBlock(t *testing.T) {
	const value = 1024 * 512 * 2
	growth := planOf(t, trainingStep(8, autograd.Recompute)...).Arena - planOf(t, trainingStep(4, autograd.Recompute)...).Arena
	assert.Less(t, growth, 4*value*3/2)
}

func TestChunksOfOneWeightsGradientAreNotAliveTogether(t *testing.T) {
	const rows, width, inner = 512, 32, 2048
	arena := func(chunks int) int {
		x, up, down := f32(chunks*rows, width), f32(width, inner), f32(inner, width)
		mlp := func(x val) val { return x.MatMul(up).Tanh().MatMul(down) }
		var results []val
		for i := range chunks {
			results = append(results, autograd.Recompute(mlp, x.Slice(0, i*rows, (i+1)*rows)))
		}
		return planOf(t, pullBack(tensor.Concat(0, results...), up, down)...).Arena
	}
	assert.Less(t, arena(6)-arena(2), rows*inner*4, "four more chunks take less than one's activation")
}

func keep(f func(val) val, x val) val { return f(x) }

func TestOffloadKeepsNoneAndOverlapsItsCopies(t *testing.T) {
	const value = 1024 * 512 * 2
	p := planOf(t, trainingStep(8, autograd.Offload)...)
	assert.Less(t, planOf(t, trainingStep(12, autograd.Offload)...).Arena-p.Arena, 2*value)
	assert.Equal(t, 7*value, p.HostArena, "the first block's input is a parameter")
	keys := func(p *Plan) (keys []string) {
		for _, k := range p.Kernels {
			if k.Kind != Transfer && k.Kind != Join {
				keys = append(keys, k.Key)
			}
		}
		return keys
	}
	assert.Equal(t, keys(planOf(t, trainingStep(8, autograd.Recompute)...)), keys(p), "offloading changes no kernel")
	transfers, exposed := 0, 0
	for i, k := range p.Kernels {
		if k.Kind == Transfer {
			transfers++
			if p.Kernels[i+1].Kind == Join {
				exposed++
			}
		}
	}
	assert.Equal(t, 14, transfers)
	assert.Equal(t, 2, exposed, "only the last copy to the host and the first copy back have no kernel to overlap with")
}

func TestOnlyALongMatMulGathersInItsEpilogue(t *testing.T) {
	rows := bf16(4096, 512).Take(0, tensor.Placeholder(tensor.I32, 1024))
	for depth, kernels := range map[int]int{32: 2, 1024: 1} {
		p := planOf(t, bf16(1024, depth).MatMul(bf16(depth, 512)).Add(rows))
		assert.Len(t, p.Kernels, kernels, summary(p))
	}
}
