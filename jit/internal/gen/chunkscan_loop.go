package gen

import (
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// A chunkScanKernel is the kernel of an ir.OpChunkScan under construction.
//
// The work on a chunk is a list of steps, each of which reads at most one window of an input.
// Where all of a chunk's windows fit in one stage of the ring, they share it. Elsewhere the
// kernel is streamed: inputs are cut into slices, and each takes a stage.
type chunkScanKernel struct {
	*tile.Kernel
	*plan.ChunkScanSpec
	slots []plan.Slot

	mma      *tile.MMA
	ring     *tile.Ring
	inputs   map[int]tile.Matrix
	staged   map[int]*tile.Chained // by width, for atoms that chain through shared memory
	width    int                   // KeySize, padded
	streamed bool
	slice    int // the most columns of a window
	steps    []chunkStep

	lastStaged *chunkOperand

	head, firstValue, chunk ptx.Reg
	state                   *tile.Frag
}

type chunkStep struct {
	window chunkWindow // the zero value for none
	use    func(tile.Shared)
}

var factorsWindow = chunkWindow{slot: ir.ChunkFactors, rows: ir.ChunkCarry + 1, cols: ir.ChunkTokens}

// startChunkScan starts a kernel with the first tiling that fits the target.
func startChunkScan(pk *plan.Kernel, t ptx.Target) *chunkScanKernel {
	elem, width := memoryTypes[pk.Slots[ir.ChunkX].DType], chunkWidth(pk.ChunkScan.KeySize)
	start := func(loop tile.Mainloop, streamed bool, slice, stages int) *chunkScanKernel {
		c := &chunkScanKernel{
			Kernel: tile.NewKernel("chunk_scan", t), ChunkScanSpec: pk.ChunkScan, slots: pk.Slots,
			width: width, streamed: streamed, slice: slice,
		}
		c.reserve(loop, stages)
		return c
	}
	if loop := tile.FastestMainloop(t, elem); loop.Copy != tile.ViaRegisters && loop.Unit != ptx.FMA {
		for stages := 3; stages >= 2; stages-- {
			if c := start(loop, false, ir.MaxChunkKey, stages); c.Fits() {
				return c
			}
		}
	}
	loop, slice, stages := tile.WarpMainloop(t, elem), 64, 2
	if loop.Unit == ptx.FMA || loop.Unit == ptx.M8N8K4 { // their fragments take the most registers
		slice = 32
	}
	if loop.Copy == tile.CopyAsync {
		stages = 4
	}
	return start(loop, true, slice, stages)
}

// reserve declares the inputs and lays out shared memory.
func (c *chunkScanKernel) reserve(loop tile.Mainloop, stages int) {
	c.mma = c.NewMMA(loop, chunkRows, chunkWidthStep, chunkWarps, 1)
	c.mma.Unroll = 128
	if c.Pass == ir.ChunkBackward {
		c.backward()
	} else {
		c.forward()
	}
	c.inputs, c.staged = map[int]tile.Matrix{}, map[int]*tile.Chained{}
	bytes := 0
	for _, stage := range c.stages() {
		sum := 0
		for _, w := range windowsOf(stage) {
			elem := memoryTypes[c.slots[w.slot].DType]
			if _, ok := c.inputs[w.slot]; !ok {
				c.inputs[w.slot] = c.declare(w.slot, elem)
			}
			sum += loop.StageBytes(elem, w.rows, w.cols)
		}
		bytes = max(bytes, sum)
	}
	c.ring = c.NewRing(stages, bytes)
	how := "a chunk"
	if c.streamed {
		how = fmt.Sprintf("%d columns of an operand", c.slice)
	}
	c.Why = fmt.Sprintf("%s; a block keeps %d columns of a state in registers through all chunks; %d stages, each of %s", loop, chunkRows, stages, how)
}

// declare returns an input as a matrix for each head and chunk.
func (c *chunkScanKernel) declare(slot int, elem ptx.Type) tile.Matrix {
	m := chunkMatrices{elem, c.Sequences * c.Chunks, c.Heads, ir.ChunkTokens, ir.ChunkTokens, slot <= ir.ChunkK}
	switch slot {
	case ir.ChunkX:
		m.cols = c.ValueSize
	case ir.ChunkQ, ir.ChunkK:
		m.heads, m.cols = c.KeyHeads, c.KeySize
	case ir.ChunkFactors:
		m.rows = ir.NumChunkFactors
	}
	return m.declare(c.Kernel, slot)
}

// stages groups the steps by the stage that they read. The factors are small, and join any.
func (c *chunkScanKernel) stages() [][]chunkStep {
	stages, full := [][]chunkStep{nil}, false
	for _, s := range c.steps {
		large := s.window.rows > ir.NumChunkFactors
		if large && full {
			stages = append(stages, nil)
		}
		full = full || large && c.streamed
		stages[len(stages)-1] = append(stages[len(stages)-1], s)
	}
	return stages
}

func windowsOf(steps []chunkStep) (windows []chunkWindow) {
	for _, s := range steps {
		if s.window.rows > 0 && !slices.Contains(windows, s.window) {
			windows = append(windows, s.window)
		}
	}
	return windows
}

// loop emits the loop over a sequence's chunks.
func (c *chunkScanKernel) loop(chunks ptx.Reg, chunkAt func(i ptx.Reg) ptx.Reg) {
	var steps []tile.Step
	for _, stage := range c.stages() {
		windows := windowsOf(stage)
		steps = append(steps, tile.Step{
			Load: func(i, _ ptx.Reg) (loads []tile.Window) {
				for _, w := range windows {
					loads = append(loads, c.locate(w, chunkAt(i)))
				}
				return loads
			},
			Use: func(i, _ ptx.Reg, tiles []tile.Shared) {
				c.chunk = chunkAt(i)
				c.mma.Wait(0) // ptxas does not see that the last iteration has waited for the state
				for _, s := range stage {
					s.use(tiles[max(0, slices.Index(windows, s.window))])
				}
				c.mma.Wait(0)
			},
		})
	}
	c.ring.Loop(c.Const(ptx.S32, 0), chunks, steps...)
}

func (c *chunkScanKernel) locate(w chunkWindow, chunk ptx.Reg) tile.Window {
	head, col := c.head, c.Const(ptx.S32, w.col)
	switch w.slot {
	case ir.ChunkX:
		col = c.firstValue
	case ir.ChunkQ, ir.ChunkK:
		head, _ = divMod(head, c.Heads/c.KeyHeads)
	}
	return w.in(c.inputs[w.slot].Batch(head, chunk), c.Const(ptx.S32, w.row), col)
}

// The methods below add steps. They take pointers, since a Frag exists only once the step that
// makes it has been emitted.

func (c *chunkScanKernel) add(w chunkWindow, use func(tile.Shared)) {
	c.steps = append(c.steps, chunkStep{w, use})
}

func (c *chunkScanKernel) do(f func()) { c.add(chunkWindow{}, func(tile.Shared) { f() }) }

// withFactors gives use the factors of a thread's columns of f.
func (c *chunkScanKernel) withFactors(row int, f **tile.Frag, use func(factors []ptx.Reg)) {
	c.add(factorsWindow, func(s tile.Shared) { use((*f).LoadRow(s, row)) })
}

// loadX makes f the transpose of the block's part of ir.ChunkX.
func (c *chunkScanKernel) loadX(f **tile.Frag) {
	c.do(func() { *f = c.mma.Zeros(chunkRows, ir.ChunkTokens) })
	tokens := min(c.slice, ir.ChunkTokens)
	for row := 0; row < ir.ChunkTokens; row += tokens {
		c.add(chunkWindow{slot: ir.ChunkX, row: row, rows: tokens, cols: chunkRows}, func(s tile.Shared) {
			(*f).Cols(row, tokens).LoadTransposed(s)
		})
	}
}

// A chunkOperand is a result as the first operand of matmuls. It remembers the columns that
// were rounded last, for the next matmul that needs the same.
type chunkOperand struct {
	of        **tile.Frag
	col, cols int
	chained   *tile.Chained
}

func (c *chunkScanKernel) operand(f **tile.Frag) *chunkOperand { return &chunkOperand{of: f} }

func (c *chunkScanKernel) chain(a *chunkOperand, col, cols int) *tile.Chained {
	inRegisters := c.mma.ChainsInRegisters()
	if a.col == col && a.cols == cols && (inRegisters || c.lastStaged == a) {
		return a.chained
	}
	if inRegisters || c.staged[cols] == nil {
		c.staged[cols] = c.mma.NewChained(chunkRows, cols)
	}
	a.col, a.cols, a.chained, c.lastStaged = col, cols, c.staged[cols], a
	a.chained.Set((*a.of).Cols(col, cols))
	return a.chained
}

// slices returns the windows that cover the matrix of a slot other than ir.ChunkX.
func (c *chunkScanKernel) slices(slot int) (windows []chunkWindow) {
	width := ir.ChunkTokens
	if slot <= ir.ChunkK {
		width = c.width
	}
	for col := 0; col < width; col += c.slice {
		windows = append(windows, chunkWindow{slot: slot, col: col, rows: ir.ChunkTokens, cols: min(c.slice, width-col)})
	}
	return windows
}

// timesTranspose adds to acc the matmul of a by the transpose of a slot's matrix. If there is no
// acc yet, the result becomes it.
func (c *chunkScanKernel) timesTranspose(acc **tile.Frag, a *chunkOperand, slot int) {
	for _, w := range c.slices(slot) {
		w.asOperand = c.streamed
		c.add(w, func(b tile.Shared) {
			if *acc == nil {
				*acc = c.mma.Mul(c.chain(a, w.col, w.cols), b)
			} else {
				c.mma.Add(*acc, c.chain(a, w.col, w.cols), b)
			}
		})
	}
}

// times is timesTranspose for the matrix itself.
func (c *chunkScanKernel) times(acc **tile.Frag, a *chunkOperand, slot int) {
	for _, w := range c.slices(slot) {
		c.add(w, func(b tile.Shared) {
			left := c.chain(a, 0, ir.ChunkTokens)
			if *acc == nil && !c.streamed {
				*acc = c.mma.Mul(left, b.T())
				return
			}
			if *acc == nil {
				*acc = c.mma.Zeros(chunkRows, ir.ChunkTokens)
			}
			c.mma.Add((*acc).Cols(w.col, w.cols), left, b.T())
		})
	}
}
