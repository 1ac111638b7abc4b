package gen

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// scanGradients recomputes a chunk's states from its saved initial state, and then runs backwards from
// the gradient of its final state.
func scanGradients(pk *plan.Kernel, t ptx.Target) (*tile.Launch, error) {
	k := newScanKernel("gradients", pk, t)
	k.Why = "runs each chunk forwards and then backwards, one state at a time in registers"
	return k.eachChunk(func(c scanChunk) {
		u, dy, du, dDelta := c.inputs(), c.column(ir.ScanDY), c.zeros(ptx.F32, ir.ScanChunk), c.zeros(ptx.F32, ir.ScanChunk)
		// A warp covers one group of channels. Its lanes store the gradient of b at each step, and
		// then that of c.
		lane := c.Lane()
		firstShare := quotient(c.channel, ir.ScanGroup).As(ptx.S32).MulAdd(2, quotient(lane, ir.ScanChunk)).Mul(c.States)
		c.eachState(func(s, a ptx.Reg, decay []ptx.Reg) {
			in, out := c.row(ir.ScanB, s), c.row(ir.ScanC, s)
			var remains, db, dc [ir.ScanChunk]ptx.Reg
			h := c.Load(ptx.F32, c.state(c.slot(ir.ScanKept), s).ReadOnly())
			for t := range ir.ScanChunk {
				remains[t] = h.Mul(decay[t])
				h = u[t].MulAdd(in[t], remains[t])
				dc[t] = dy[t].Mul(h)
			}
			own := c.state(c.sums(), s)
			dh, da := c.Load(ptx.F32, own), c.Const(ptx.F32, 0)
			for t := range slices.Backward(decay) {
				dh = dy[t].MulAdd(out[t], dh)
				db[t] = dh.Mul(u[t])
				du[t].Assign(ptx.MulAdd, dh, in[t], du[t])
				dExponent := dh.Mul(remains[t])
				dDelta[t].Assign(ptx.MulAdd, dExponent, a, dDelta[t])
				da = dExponent.MulAdd(c.delta[t], da)
				dh = dh.Mul(decay[t])
			}
			c.Store(own, da)
			share := c.rowAt(c.Result(ir.ScanGroups), firstShare.Add(s)).Index(lane.And(ir.ScanChunk-1), wordBytes)
			c.Store(share.At(0), c.reduceScatter(append(db[:], dc[:]...)))
		})
		x := c.column(ir.ScanX)
		c.setColumn(ir.ScanY, perStep(func(t int) ptx.Reg { return du[t].Mul(c.delta[t]) }))
		c.setColumn(ir.ScanDDelta, perStep(func(t int) ptx.Reg { return du[t].MulAdd(x[t], dDelta[t]) }))
	})
}

// reduceScatter takes as many values as a warp has lanes, and returns in lane i the warp's sum of
// value i. At each step a lane sends its partner the half that the partner keeps, so it takes 31
// shuffles where separate sums take 160.
func (k *kernel) reduceScatter(values []ptx.Reg) ptx.Reg {
	for half := len(values) / 2; half > 0; half /= 2 {
		upper := k.Lane().And(half).Ne(0)
		for i, low := range values[:half] {
			high := values[half+i]
			values[i] = upper.Select(high, low).Add(k.Do(ptx.ShuffleXor, upper.Select(low, high), half))
		}
	}
	return values[0]
}
