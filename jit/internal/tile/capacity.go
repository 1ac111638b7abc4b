package tile

import "github.com/heddle-ml/heddle/ptx"

// This file does all the accounting of shared memory.

// sharedLimit returns the bytes that each of some blocks on a multiprocessor can have.
func sharedLimit(t ptx.Target, blocks int) int {
	share := t.SharedPerSM / max(1, blocks)
	if t.SM >= 80 {
		share -= 1024 // which the system reserves for each block
	}
	return min(t.SharedPerBlock, share)
}

// alignment returns that of a tile. The TMA and wgmma swizzle by address, in a
// pattern that repeats every eight lines.
func (l Mainloop) alignment() int {
	if l.Copy == TMA || l.Async() {
		return 8 * line
	}
	return line
}

// StageBytes returns the size of a tile in a stage of a Ring.
func (l Mainloop) StageBytes(elem ptx.Type, rows, cols int) int {
	return roundUp(rows*cols*l.SharedElem(elem).Size(), l.alignment())
}

func (t Tiling) stageBytes() int {
	return t.StageBytes(t.Elem, t.M, t.K) + t.StageBytes(t.Elem, t.N, t.K)
}

// Fit lowers Stages, to no less than 2, and then BlocksPerSM, until a MatMul fits the
// target's shared memory. It reports whether it does. With the TMA, further stages
// are worth less than room to stage the results.
func (t *Tiling) Fit(target ptx.Target) bool {
	stage, staging := t.stageBytes(), 0
	if t.Roles == Specialised {
		stage += stageBarrierBytes
	}
	if t.Copy == TMA {
		staging = 32 << 10
	}
	t.Stages = max(2, min(t.Stages, (sharedLimit(target, t.BlocksPerSM)-staging)/stage))
	for t.BlocksPerSM > 1 && t.Stages*stage > sharedLimit(target, t.BlocksPerSM) {
		t.BlocksPerSM--
	}
	return t.Stages*stage <= sharedLimit(target, t.BlocksPerSM)
}

// Fits reports, before Run, whether the shared memory reserved so far is within
// the target's limit, with the Resident blocks on one multiprocessor.
func (k *Kernel) Fits() bool {
	barriers := 0 // Run reserves them
	for _, r := range k.rings {
		barriers += r.stages * stageBarrierBytes
	}
	return k.SharedBytes()+barriers <= sharedLimit(k.Target(), k.Resident)
}

// BlocksThatFit returns how many blocks with the shared memory reserved so far fit on one
// multiprocessor.
func (k *Kernel) BlocksThatFit() int {
	blocks := 1
	for max(k.SharedBytes(), line) <= sharedLimit(k.Target(), blocks+1) {
		blocks++
	}
	return blocks
}
