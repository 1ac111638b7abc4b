package gen

import (
	"math"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// The kernel of ir.OpChunkGrad gives a block one chunk of a few heads that share their keys. The
// rows of every result are the chunk's tokens, so all sums for a token stay in its warp. A matrix
// between tokens is therefore computed twice: with a row for the token that reads, and transposed,
// with a row for the token that wrote.

// chunkGrad returns one launch with a crew of warps for the gradient of the queries and another for
// that of the keys, or else a launch for each.
func chunkGrad(pk *plan.Kernel, t ptx.Target) (launches []*tile.Launch, err error) {
	sides := [][]int{{ir.ChunkDQ}, {ir.ChunkDK}}
	if holdsChunks(pk, t) {
		sides = [][]int{{ir.ChunkDQ, ir.ChunkDK}}
	}
	for _, results := range sides {
		launch, err := newChunkGradKernel(pk, t, results).emit()
		if err != nil {
			return nil, err
		}
		launches = append(launches, launch)
	}
	return launches, nil
}

func (c *chunkGradKernel) emit() (*tile.Launch, error) {
	parts := c.Heads / c.HeadsPerPart
	out := map[int]tile.Matrix{}
	for _, result := range c.results {
		out[result] = chunkMatrices{c.elem, c.Chunks, parts, ir.ChunkTokens, c.KeySize, true}.declare(c.Kernel, c.Result(result))
	}
	zero := c.Const(ptx.S32, 0)
	heads := func(ptx.Reg) (from, to ptx.Reg) { return zero, c.Const(ptx.S32, c.HeadsPerPart) }
	c.Run(func() {
		c.mma.EachCrew(func(crew int) {
			c.queue.Each(heads, func(item, from, to ptx.Reg) {
				chunk, part := divMod(item, parts)
				c.chunk, c.firstHead = chunk, part.Mul(c.HeadsPerPart)
				c.Compute(func() { c.grad = c.mma.Zeros(ir.ChunkTokens, c.width) })
				c.loop(c.crews[crew], from, to)
				c.Compute(func() { c.grad.Store(out[c.results[crew]].Batch(part, chunk), zero, zero) })
			})
		})
	})
	return c.Finish(c.queue.Blocks())
}

// A stateTerm is factor⊙(keys·state) in a forward pass, where grad is its gradient. For the
// term that writes, the state's gradient and E trade places.
type stateTerm struct{ factor, keys, state, grad int }

// A pairTerm is the gradient of a matrix between tokens, which is scale·left·rightᵀ. Element
// (i, j) of that matrix is own[i]·other[j] times the decay and the writer's beta.
type pairTerm struct {
	left, right, own, other int
	scale                   float64
	strict, writers         bool // whether the diagonal is 0, and whether the rows are the writers
	row                     int  // of the factors' gradients, for the sums of logarithms
}

// list returns the steps of one head, for a result and the factors' gradients that go with it.
func (c *chunkGradKernel) list(result int) []gradStep {
	const q, k, e, dOut, dv = ir.ChunkGradQ, ir.ChunkGradK, ir.ChunkGradE, ir.ChunkGradDO, ir.ChunkGradDV
	rows := []int{ir.ChunkQuery, ir.ChunkCoarse}
	states := []stateTerm{{ir.ChunkQuery, q, ir.ChunkGradS, dOut}}
	pairs := []pairTerm{{dOut, e, q, k, c.Scale, false, false, ir.ChunkCoarse}}
	if result == ir.ChunkDK {
		rows = []int{ir.ChunkErase, ir.ChunkWrite, ir.ChunkFine, ir.ChunkBeta}
		states = []stateTerm{{ir.ChunkWrite, k, ir.ChunkGradDS, e}}
		pairs = []pairTerm{{e, dOut, k, q, c.Scale, false, true, ir.ChunkFine}}
	}
	if result == ir.ChunkDK && c.Delta {
		states = append(states, stateTerm{ir.ChunkErase, k, ir.ChunkGradS, dv})
		pairs = append(pairs, pairTerm{dv, e, k, k, -1, true, false, ir.ChunkFine}, pairTerm{e, dv, k, k, -1, true, true, ir.ChunkFine})
	}
	// The carry needs both states. It goes to the crew with less work, or to the launch that reads both.
	carries := c.resident == (result == ir.ChunkDQ)
	if carries {
		rows = append(rows, ir.ChunkCarry)
	}

	c.steps = nil
	c.add(func([]tile.Shared) { c.startSums(rows) })
	// The two kinds of term take turns, which gives the copies of the states time to arrive.
	for n := range max(len(pairs), ceilDiv(c.width, c.stateRows)) {
		if row := n * c.stateRows; row < c.width {
			c.throughStates(states, carries, row, min(c.stateRows, c.width-row))
		}
		if n < len(pairs) {
			c.throughPairs(pairs[n])
		}
	}
	c.add(func([]tile.Shared) { c.storeSums() })
	return c.steps
}

// startSums zeroes some rows of the factors' gradients, and forgets the others.
func (c *chunkGradKernel) startSums(rows []int) {
	clear(c.sums[:])
	for _, row := range rows {
		for range c.grad.V {
			c.sums[row] = append(c.sums[row], c.Var(ptx.F32, 0))
		}
	}
}

func (c *chunkGradKernel) zeroForEachRow() []ptx.Reg {
	return slices.Repeat([]ptx.Reg{c.Const(ptx.F32, 0)}, len(c.grad.V))
}

// addToSum adds the shares of all lanes to a row of the factors' gradients, for a thread's i-th
// token. If the lanes met only at the end, ptxas would put off computing the shares, and spill.
func (c *chunkGradKernel) addToSum(row, i int, share ptx.Reg) {
	c.sums[row][i].Assign(ptx.Add, c.sums[row][i], c.grad.AcrossRow(ptx.Add, share))
}

func (c *chunkGradKernel) storeSums() {
	f := c.grad
	const bytes = ir.NumChunkFactors * ir.ChunkTokens * wordBytes
	first := c.Buffer(c.Result(ir.ChunkDFactors)).Index(c.chunk.MulAdd(c.Heads, c.head), bytes).Index(f.Row, wordBytes)
	for row, sums := range c.sums {
		for i, sum := range sums {
			c.When(f.Col.Eq(0), func() { c.Store(first.At((row*ir.ChunkTokens+f.RowAt[i])*wordBytes), sum) })
		}
	}
}

// throughStates adds what passes through some rows of the states, which are columns of the keys.
func (c *chunkGradKernel) throughStates(terms []stateTerm, carries bool, first, n int) {
	unscaled := make([]*tile.Frag, len(terms))
	var windows []chunkWindow
	for _, t := range terms {
		windows = append(windows, chunkWindow{slot: t.grad, rows: ir.ChunkTokens}, chunkWindow{slot: t.state, row: first, rows: n})
	}
	if carries || c.resident { // where every crew takes the same stage
		windows = append(windows, chunkWindow{slot: ir.ChunkGradS, row: first, rows: n}, chunkWindow{slot: ir.ChunkGradDS, row: first, rows: n})
	}
	c.contract(unscaled, n, c.ValueSize, windows, func(rest []tile.Shared) {
		if carries {
			c.addToSum(ir.ChunkCarry, 0, c.mma.Dot(rest[0], rest[1]))
		}
	})
	for m, t := range terms {
		for col := 0; col < n; col += c.slice {
			cols := min(c.slice, n-col)
			keys, offset := c.keys(t.keys, first+col, cols)
			c.add(func(tiles []tile.Shared) {
				x, dots := unscaled[m].Cols(col, cols), c.zeroForEachRow()
				factors, keys := x.LoadColumn(tiles[0], t.factor), x.Load(tiles[1], offset)
				c.grad.Cols(first+col, cols).Update(func(i, j int, grad ptx.Reg) ptx.Reg {
					dots[i] = x.V[i][j].MulAdd(keys[i][j], dots[i])
					return x.V[i][j].MulAdd(factors[i], grad)
				})
				for i, dot := range dots {
					c.addToSum(t.factor, i, dot)
				}
			}, gradFactors, keys)
		}
	}
}

// throughPairs adds what passes through a matrix between tokens.
func (c *chunkGradKernel) throughPairs(t pairTerm) {
	tokens := func(slots ...int) (windows []chunkWindow) {
		for _, slot := range slots {
			windows = append(windows, chunkWindow{slot: slot, rows: ir.ChunkTokens})
		}
		return windows
	}
	grad, dots := make([]*tile.Frag, 1), make([]*tile.Frag, 1)
	var beta []ptx.Reg // of the thread's rows, if those are the writers
	c.contract(grad, ir.ChunkTokens, c.ValueSize, tokens(t.left, t.right), nil)
	c.add(func(tiles []tile.Shared) {
		c.mma.Wait(0)
		c.decay(t, grad[0], tiles[0])
		weights := grad[0]
		if t.writers {
			beta, weights = weights.LoadColumn(tiles[0], ir.ChunkBeta), c.mma.Zeros(ir.ChunkTokens, ir.ChunkTokens)
			weights.Update(func(i, j int, _ ptx.Reg) ptx.Reg { return grad[0].V[i][j].Mul(beta[i]) })
		}
		c.weights.Set(weights)
	}, gradFactors)
	c.contract(dots, ir.ChunkTokens, c.KeySize, tokens(t.own, t.other), nil)
	for col := 0; col < c.width; col += c.slice {
		cols := min(c.slice, c.width-col)
		keys, _ := c.keys(t.other, col, cols)
		c.add(func(tiles []tile.Shared) {
			c.mma.Add(c.grad.Cols(col, cols), c.weights, tiles[0].T())
			if col == 0 {
				c.mma.Wait(1)
				c.sumPairs(t, grad[0], dots[0], beta)
			}
		}, keys)
	}
}

// diagonalDistance returns the row minus the column of a thread's first element. In a streamed kernel
// it passes through a shuffle, or ptxas would hoist every mask out of the loop over heads, and spill.
func (c *chunkGradKernel) diagonalDistance(f *tile.Frag) ptx.Reg {
	distance := f.Row.Sub(f.Col)
	if c.resident {
		return distance
	}
	return c.Do(ptx.Shuffle, distance, c.Lane())
}

// decay multiplies grad by the scale and the decays, and by beta if its columns are the writers.
func (c *chunkGradKernel) decay(t pairTerm, grad *tile.Frag, factors tile.Shared) {
	sign := 1 // makes differences run from the writer to the reader
	if t.writers {
		sign = -1
	}
	distance, reaches := c.diagonalDistance(grad).Mul(sign), ptx.Reg.Ge
	if t.strict {
		reaches = ptx.Reg.Gt
	}
	ownCoarse, ownFine := grad.LoadColumn(factors, ir.ChunkCoarse), grad.LoadColumn(factors, ir.ChunkFine)
	coarse, fine, beta := grad.LoadRow(factors, ir.ChunkCoarse), grad.LoadRow(factors, ir.ChunkFine), grad.LoadRow(factors, ir.ChunkBeta)
	grad.Update(func(i, j int, x ptx.Reg) ptx.Reg {
		log := ownCoarse[i].Sub(coarse[j]).Add(ownFine[i].Sub(fine[j]))
		x = x.Mul(t.scale).Mul(c.Do(ptx.FastExp2, log.Mul(float64(sign)*math.Log2E)))
		if !t.writers {
			x = x.Mul(beta[j])
		}
		return reaches(distance, (grad.ColAt[j]-grad.RowAt[i])*sign).Select(x, 0)
	})
}

// sumPairs adds the shares of a matrix between tokens to the gradients of the decays and of beta.
// A token's decay to itself is constant, so the diagonal counts only for beta.
func (c *chunkGradKernel) sumPairs(t pairTerm, decayed, dots *tile.Frag, beta []ptx.Reg) {
	distance := c.diagonalDistance(decayed)
	for i, row := range decayed.V {
		all, apart := c.Const(ptx.F32, 0), c.Const(ptx.F32, 0)
		for j, x := range row {
			all = x.MulAdd(dots.V[i][j], all)
			apart = distance.Eq(decayed.ColAt[j]-decayed.RowAt[i]).Select(apart, x.MulAdd(dots.V[i][j], apart))
		}
		if t.strict {
			apart = all
		}
		if t.writers {
			c.addToSum(ir.ChunkBeta, i, all)
			apart = c.Do(ptx.Neg, apart.Mul(beta[i]))
		}
		c.addToSum(t.row, i, apart)
	}
}
