package gen

import (
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// The kernel of ir.OpChunkScan works on transposes. A block has chunkRows columns of one head's
// state as the rows of an accumulator, and takes them through all chunks. Every first operand
// of a matmul is then an earlier result of the same warp, and every second operand is an input,
// so the state never leaves the registers and warps exchange nothing.

func chunkScan(pk *plan.Kernel, t ptx.Target) (*tile.Launch, error) {
	c := startChunkScan(pk, t)
	parts := ceilDiv(c.ValueSize, chunkRows)
	head, part := divMod(c.Item(), parts) // the head is counted through all sequences
	sequence, inSequence := divMod(head, c.Heads)
	c.head, c.firstValue = inSequence, part.Mul(chunkRows)
	chunks := c.Int(c.Chunks)
	chunkAt := func(i ptx.Reg) ptx.Reg {
		if c.Pass == ir.ChunkBackward {
			i = chunks.Sub(i).Sub(1).Max(0)
		}
		return sequence.MulAdd(chunks, i)
	}
	c.Run(func() {
		c.Compute(func() {
			c.state = c.mma.Zeros(chunkRows, c.width)
			c.accessState(ir.ChunkSeed, head, func(elem ptx.Type, at ptx.Addr, column []ptx.Reg) {
				for i, x := range c.LoadFloats(elem, len(column), at) {
					column[i].Set(x)
				}
			})
		})
		c.loop(chunks, chunkAt)
		c.Compute(func() { c.accessState(c.Result(ir.ChunkEnd), head, c.storeColumn) })
	})
	return c.Finish(c.Sequences * c.Heads * parts)
}

// forward lists the steps of a chunk in a forward pass. Matmuls may be asynchronous, so the
// arithmetic that does not need one comes between its start and the wait for it.
func (c *chunkScanKernel) forward() {
	var r, e, out *tile.Frag
	state := c.operand(&c.state)
	if c.Delta {
		c.timesTranspose(&r, state, ir.ChunkK)
	}
	c.keepState()
	c.loadX(&e)
	if c.Delta {
		c.withFactors(ir.ChunkErase, &r, func(erase []ptx.Reg) {
			c.mma.Wait(0)
			r.Update(func(i, j int, x ptx.Reg) ptx.Reg { return x.MulAdd(erase[j], e.V[i][j]) })
			e = nil
		})
		c.timesTranspose(&e, c.operand(&r), ir.ChunkT)
	}
	if c.Pass == ir.ChunkOutputs {
		c.timesTranspose(&out, state, ir.ChunkQ)
	}
	c.carry()
	c.do(func() { c.mma.Wait(0) })
	result := &e
	if c.Pass == ir.ChunkOutputs {
		result = &out
		c.scale(&out, ir.ChunkQuery)
		c.timesTranspose(&out, c.operand(&e), ir.ChunkP)
	}
	c.times(&c.state, c.scaled(&e, ir.ChunkWrite), ir.ChunkK)
	c.do(func() {
		c.mma.Wait(1)
		c.storeY(*result)
	})
}

// backward lists the steps of a chunk in the backward pass.
func (c *chunkScanKernel) backward() {
	var dOut, de, dv *tile.Frag
	c.timesTranspose(&de, c.operand(&c.state), ir.ChunkK)
	c.keepState()
	c.loadX(&dOut)
	c.carry()
	c.do(func() { c.mma.Wait(0) })
	c.scale(&de, ir.ChunkWrite)
	c.times(&de, c.operand(&dOut), ir.ChunkP)
	c.times(&c.state, c.scaled(&dOut, ir.ChunkQuery), ir.ChunkQ)
	c.do(func() { c.mma.Wait(1) })
	if !c.Delta {
		c.do(func() { c.storeY(de) })
		return
	}
	c.times(&dv, c.operand(&de), ir.ChunkT)
	c.do(func() { c.mma.Wait(0) })
	c.times(&c.state, c.scaled(&dv, ir.ChunkErase), ir.ChunkK)
	c.do(func() { c.storeY(dv) })
}

// scale multiplies each token's column of f by its factor.
func (c *chunkScanKernel) scale(f **tile.Frag, row int) {
	c.withFactors(row, f, func(factors []ptx.Reg) {
		(*f).Update(func(_, j int, x ptx.Reg) ptx.Reg { return x.Mul(factors[j]) })
	})
}

// scaled is scale for an operand, and leaves f as it is.
func (c *chunkScanKernel) scaled(f **tile.Frag, row int) *chunkOperand {
	var scaled *tile.Frag
	c.withFactors(row, f, func(factors []ptx.Reg) {
		scaled = c.mma.Zeros(chunkRows, ir.ChunkTokens)
		scaled.Update(func(i, j int, _ ptx.Reg) ptx.Reg { return (*f).V[i][j].Mul(factors[j]) })
	})
	return c.operand(&scaled)
}

func (c *chunkScanKernel) carry() {
	c.add(factorsWindow, func(factors tile.Shared) {
		carry := c.Load(ptx.F32, factors.At(ir.ChunkCarry, c.Const(ptx.S32, 0)))
		c.state.Update(func(_, _ int, x ptx.Reg) ptx.Reg { return x.Mul(carry) })
	})
}

// keepState stores the state that the chunk starts from, if the pass has that result.
func (c *chunkScanKernel) keepState() {
	if c.Pass != ir.ChunkOutputs {
		c.do(func() { c.accessState(c.Result(ir.ChunkStates), c.chunk.MulAdd(c.Heads, c.head), c.storeColumn) })
	}
}

func (c *chunkScanKernel) storeColumn(elem ptx.Type, at ptx.Addr, column []ptx.Reg) {
	c.StoreFloats(elem, at, column...)
}

// accessState visits the block's part of the n-th state in a slot.
func (c *chunkScanKernel) accessState(slot int, n ptx.Reg, visit func(ptx.Type, ptx.Addr, []ptx.Reg)) {
	c.access(c.state, slot, n, c.Const(ptx.S32, 0), c.KeySize, c.ValueSize, visit)
}

func (c *chunkScanKernel) storeY(y *tile.Frag) {
	c.access(y, c.Result(ir.ChunkY), c.chunk, c.head.Mul(c.ValueSize), ir.ChunkTokens, c.Heads*c.ValueSize, c.storeColumn)
}

// access visits each of a thread's columns of f, with its address. A slot holds matrices of
// rows×pitch, and in the n-th of them the head's values start at a given column.
func (c *chunkScanKernel) access(f *tile.Frag, slot int, n, start ptx.Reg, rows, pitch int, visit func(ptx.Type, ptx.Addr, []ptx.Reg)) {
	elem, value := memoryTypes[c.slots[slot].DType], c.firstValue.Add(f.FirstRow())
	first := c.Buffer(slot).Index(n, c.Long(rows*pitch*elem.Size())).Index(f.Col, pitch*elem.Size()).Index(start.Add(value), elem.Size())
	var exists ptx.Reg
	if c.ValueSize%chunkRows != 0 {
		exists = value.Lt(c.ValueSize)
	}
	c.When(exists, func() {
		for j, col := range f.ColAt {
			var inside ptx.Reg
			if col >= rows&^(chunkWidthStep-1) {
				inside = f.Col.Lt(rows - col)
			}
			c.When(inside, func() { visit(elem, first.At(col*pitch*elem.Size()), f.Column(j)) })
		}
	})
}
