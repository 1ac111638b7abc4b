package gen

import (
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// A chunkGradKernel is a kernel of an ir.OpChunkGrad under construction.
//
// The work on a head is a list of steps, which name the windows that they read. A resident kernel
// holds all of a head's inputs in shared memory but the states, which pass through a ring of their
// own, so it reads each input once. Any other is streamed: each step has a stage to itself.
type chunkGradKernel struct {
	*tile.Kernel
	*plan.ChunkGradSpec
	elem    ptx.Type
	results []int // ir.ChunkDQ, ir.ChunkDK or both

	resident  bool
	width     int // KeySize, padded
	slice     int // the most columns of keys in a step
	depth     int // the most columns in a step of contract
	stateRows int // the most rows of a state in a step

	mma        *tile.MMA
	ring, held *tile.Ring
	queue      *tile.Queue
	weights    *tile.Chained
	inputs     map[int]tile.Matrix
	crews      [][]gradStep // for each of results
	steps      []gradStep   // the list that is being made

	chunk, firstHead, head ptx.Reg
	grad                   *tile.Frag                    // of the queries or the keys
	sums                   [ir.NumChunkFactors][]ptx.Reg // the factors' gradients, for each of a thread's tokens
}

type gradStep struct {
	start   func() // runs before the first repetition; may be nil
	times   int    // if above 1, the step repeats, and its windows move right each time
	windows []chunkWindow
	use     func([]tile.Shared)
}

var gradFactors = chunkWindow{slot: ir.ChunkGradFactors, rows: ir.NumChunkFactors, cols: ir.ChunkTokens}

func isGradState(w chunkWindow) bool { return w.slot == ir.ChunkGradS || w.slot == ir.ChunkGradDS }

// holdsChunks reports whether the kernel is resident. That takes Hopper's shared memory, and
// wgmma, whose operands need no registers. With smaller keys or ragged values, it would spill.
func holdsChunks(pk *plan.Kernel, t ptx.Target) bool {
	const tileWidth = 64
	keys, values := pk.ChunkGrad.KeySize, pk.ChunkGrad.ValueSize
	return t.UnitFor(memoryTypes[pk.Slots[ir.ChunkGradQ].DType]) == ptx.WGMMA && keys == ir.MaxChunkKey && values <= ir.MaxChunkKey && values%tileWidth == 0
}

func newChunkGradKernel(pk *plan.Kernel, t ptx.Target, results []int) *chunkGradKernel {
	c := &chunkGradKernel{
		Kernel: tile.NewKernel("chunk_grad", t), ChunkGradSpec: pk.ChunkGrad, elem: memoryTypes[pk.Slots[ir.ChunkGradQ].DType],
		results: results, width: chunkWidth(pk.ChunkGrad.KeySize), inputs: map[int]tile.Matrix{},
	}
	loop := tile.FastestMainloop(t, c.elem)
	c.resident = holdsChunks(pk, t)
	switch {
	case c.resident:
		c.slice, c.depth, c.stateRows = ir.MaxChunkKey, ir.MaxChunkKey, 32
	case loop.Unit == ptx.FMA || loop.Unit == ptx.M8N8K4: // their fragments take the most registers
		loop, c.slice, c.depth, c.stateRows = tile.WarpMainloop(t, c.elem), 32, 16, 32
	default:
		loop, c.slice, c.depth, c.stateRows = tile.WarpMainloop(t, c.elem), 32, 32, 32
	}
	c.LeanProducer = true
	c.mma = c.NewMMA(loop, ir.ChunkTokens, chunkWidthStep, chunkWarps, 1)
	c.mma.Unroll = 128
	c.mma.Crews(len(results))
	for _, result := range results {
		c.crews = append(c.crews, c.list(result))
	}

	bytes := func(windows []chunkWindow) (sum int) {
		for _, w := range windows {
			sum += loop.StageBytes(c.declare(w.slot), w.rows, w.cols)
		}
		return sum
	}
	stage := 0
	for _, s := range slices.Concat(c.crews...) {
		stage = max(stage, bytes(c.passing(s)))
	}
	if c.resident {
		c.held, c.ring = c.NewRing(2, bytes(c.heldWindows())), c.NewRing(3, stage)
		c.Why = fmt.Sprintf("%s; a block holds one head's chunk in shared memory, and sums %d heads", loop, c.HeadsPerPart)
	} else {
		c.ring = c.NewRing(2, stage)
		c.Why = fmt.Sprintf("%s; a block streams a chunk in slices of %d columns, and sums %d heads", loop, c.depth, c.HeadsPerPart)
	}
	c.weights = c.mma.NewChained(ir.ChunkTokens, ir.ChunkTokens)
	c.queue = c.NewQueue(c.Chunks * c.Heads / c.HeadsPerPart)
	return c
}

// declare makes sure that an input has its matrices, and returns its type.
func (c *chunkGradKernel) declare(slot int) ptx.Type {
	m := chunkMatrices{c.elem, c.Chunks, c.Heads, ir.ChunkTokens, c.ValueSize, true}
	switch slot {
	case ir.ChunkGradQ, ir.ChunkGradK:
		m.heads, m.cols = c.KeyHeads, c.KeySize
	case ir.ChunkGradS, ir.ChunkGradDS:
		m.rows, m.interleaved = c.KeySize, false
	case ir.ChunkGradFactors:
		m.elem, m.rows, m.cols, m.interleaved = ptx.F32, ir.NumChunkFactors, ir.ChunkTokens, false
	}
	if _, ok := c.inputs[slot]; !ok {
		c.inputs[slot] = m.declare(c.Kernel, slot)
	}
	return m.elem
}

// distinct returns the windows of some steps that pass a test, each once and in the order of their slots.
func distinct(steps []gradStep, keep func(chunkWindow) bool) (windows []chunkWindow) {
	for _, s := range steps {
		for _, w := range s.windows {
			if keep(w) && !slices.Contains(windows, w) {
				windows = append(windows, w)
			}
		}
	}
	slices.SortStableFunc(windows, func(a, b chunkWindow) int { return a.slot - b.slot })
	return windows
}

func (c *chunkGradKernel) heldWindows() []chunkWindow {
	return distinct(slices.Concat(c.crews...), func(w chunkWindow) bool { return c.resident && !isGradState(w) })
}

// passing returns the windows that a step's own stage holds.
func (c *chunkGradKernel) passing(s gradStep) []chunkWindow {
	return distinct([]gradStep{s}, func(w chunkWindow) bool { return !c.resident || isGradState(w) })
}

// locate returns windows of the block's i-th head, in the j-th repetition of their step.
func (c *chunkGradKernel) locate(windows []chunkWindow, i, j ptx.Reg) (located []tile.Window) {
	chunk := c.chunk
	if !c.resident { // or ptxas would keep the address of every input in registers, and spill
		chunk = c.Do(ptx.Shuffle, chunk, 0)
	}
	for _, w := range windows {
		head := c.firstHead.Add(i)
		if w.slot == ir.ChunkGradQ || w.slot == ir.ChunkGradK {
			head, _ = divMod(c.firstHead, c.Heads/c.KeyHeads)
		}
		located = append(located, w.in(c.inputs[w.slot].Batch(head, chunk), c.Const(ptx.S32, w.row), j.MulAdd(w.cols, w.col)))
	}
	return located
}

// run emits a step for the block's i-th head, given the tiles of some windows.
func (c *chunkGradKernel) run(s gradStep, i ptx.Reg, windows []chunkWindow, tiles []tile.Shared) {
	c.head = c.firstHead.Add(i)
	var own []tile.Shared
	for _, w := range s.windows {
		own = append(own, tiles[slices.Index(windows, w)])
	}
	s.use(own)
}

// loop emits the loop over the block's heads.
func (c *chunkGradKernel) loop(list []gradStep, from, to ptx.Reg) {
	if c.resident {
		c.For(from, to, 1, func(i ptx.Reg) { c.residentHead(list, i) })
		return
	}
	var steps []tile.Step
	for _, s := range list {
		windows := c.passing(s)
		steps = append(steps, tile.Step{
			Times: s.times, Start: s.start,
			Load: func(i, j ptx.Reg) []tile.Window { return c.locate(windows, i, j) },
			Use:  func(i, _ ptx.Reg, tiles []tile.Shared) { c.run(s, i, windows, tiles) },
		})
	}
	c.ring.Loop(from, to, steps...)
}

func (c *chunkGradKernel) residentHead(list []gradStep, i ptx.Reg) {
	zero, held := c.Const(ptx.S32, 0), c.heldWindows()
	release := func(r *tile.Ring) {
		c.Compute(func() { c.mma.Wait(0) })
		r.Release()
	}
	heldTiles := c.held.Next(c.locate(held, i, zero)...)
	for _, s := range list {
		passing, tiles := c.passing(s), heldTiles
		if len(passing) > 0 {
			tiles = slices.Concat(heldTiles, c.ring.Next(c.locate(passing, i, zero)...))
		}
		c.Compute(func() { c.run(s, i, slices.Concat(held, passing), tiles) })
		if len(passing) > 0 {
			release(c.ring)
		}
	}
	release(c.held)
}

func (c *chunkGradKernel) add(use func([]tile.Shared), windows ...chunkWindow) {
	c.steps = append(c.steps, gradStep{windows: windows, use: use})
}

// keys returns a window that holds some columns of the queries or the keys, and where they start in it.
func (c *chunkGradKernel) keys(slot, col, cols int) (w chunkWindow, offset int) {
	if c.resident {
		return chunkWindow{slot: slot, rows: ir.ChunkTokens, cols: c.width}, col
	}
	return chunkWindow{slot: slot, col: col, rows: ir.ChunkTokens, cols: cols}, 0
}

// contract makes each result, of n columns, the matmul of a window by the transpose of the next.
// The windows have kSize columns, which contract cuts into slices. If there are further
// windows, also gets each slice of them.
func (c *chunkGradKernel) contract(results []*tile.Frag, n, kSize int, windows []chunkWindow, also func([]tile.Shared)) {
	depth := min(c.depth, chunkWidth(kSize))
	for i := range windows {
		windows[i].cols, windows[i].asOperand = depth, !c.resident
	}
	s := gradStep{times: ceilDiv(kSize, depth), windows: windows, use: func(tiles []tile.Shared) {
		for i := range results {
			if c.resident {
				results[i] = c.mma.Mul(tiles[2*i], tiles[2*i+1])
			} else {
				c.mma.Add(results[i], tiles[2*i], tiles[2*i+1])
			}
		}
		if also != nil {
			also(tiles[2*len(results):])
		}
	}}
	if !c.resident {
		s.times = max(s.times, 2) // without loops, ptxas keeps addresses from one step to the next, and spills
		s.start = func() {
			for i := range results {
				results[i] = c.mma.Zeros(ir.ChunkTokens, n)
			}
		}
	}
	c.steps = append(c.steps, s)
}
