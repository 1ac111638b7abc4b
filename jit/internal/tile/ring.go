package tile

import "github.com/heddle-ml/heddle/ptx"

// A Ring is a circular buffer of pipeline stages in shared memory. Copies fill the later
// stages while matmuls read the earlier ones.
type Ring struct {
	k             *Kernel
	base          ptx.Reg
	stages, bytes int // bytes in one stage

	pipelineState // with a producer only
}

// NewRing reserves a ring, after NewMMA and before Run.
func (k *Kernel) NewRing(stages, stageBytes int) *Ring {
	return k.newRing(stages, stageBytes, k.loop.alignment())
}

func (k *Kernel) newRing(stages, bytes, align int) *Ring {
	r := &Ring{k: k, stages: stages, bytes: bytes, base: k.Shared(stages*bytes, align)}
	if k.specialised() {
		k.rings = append(k.rings, r)
	}
	return r
}

// tiles lays out the given windows in a stage.
func (r *Ring) tiles(stage ptx.Reg, windows []Window) []Shared {
	start, offset := stage.MulAdd(r.bytes, r.base), 0
	tiles := make([]Shared, len(windows))
	for i, w := range windows {
		tiles[i] = w.format()
		tiles[i].base = start.Add(offset)
		offset += roundUp(tiles[i].bytes(), r.k.loop.alignment())
	}
	if offset > r.bytes {
		r.k.Errorf("windows of %d bytes do not fit a stage of %d", offset, r.bytes)
	}
	return tiles
}

// advance moves a Var to the next stage, and returns whether it wrapped.
func (r *Ring) advance(stage ptx.Reg) ptx.Reg {
	wraps := stage.Eq(r.stages - 1)
	stage.Set(wraps.Select(0, stage.Add(1)))
	return wraps
}

// A Step is a part of a loop's body that uses one stage, and may repeat. Its functions get the
// loop's counter i and the number j of the repetition.
type Step struct {
	Times int    // 0 means 1; more needs a Ring of at most two stages
	Start func() // if not nil, runs before the first repetition

	Load func(i, j ptx.Reg) []Window        // may be called for an i past the end, and must have no effects
	Use  func(i, j ptx.Reg, tiles []Shared) // must wait for its matmuls

	oneMatMul bool // whether it is a loop's only step, and Use reads the tiles in a single matmul
}

// Loop runs the steps in turn for each i from from up to to, with the copies as
// far ahead as the ring allows. All threads of the block must agree on the bounds.
func (r *Ring) Loop(from, to ptx.Reg, steps ...Step) {
	k := r.k
	if !k.specialised() {
		(&prefetcher{Ring: r, steps: steps, end: to}).loop(from)
		return
	}
	k.For(from, to, 1, func(i ptx.Reg) {
		for _, s := range steps {
			if s.Start != nil {
				k.Compute(s.Start)
			}
			for n := range max(1, s.Times) {
				j := k.Const(ptx.S32, n)
				tiles := r.Next(s.Load(i, j)...)
				k.Compute(func() { s.Use(i, j, tiles) })
				r.Release()
			}
		}
	})
}

// Hold copies windows into one stage and keeps them there while body runs.
// Without a producer, they are ready in the first Step of a Loop inside body.
func (r *Ring) Hold(windows []Window, body func(tiles []Shared)) {
	k := r.k
	if k.specialised() {
		body(r.Next(windows...))
		r.Release()
		return
	}
	c := copier{k: k, thread: k.Thread(), threads: k.Threads, limit: chunksInFlight}
	tiles := r.tiles(k.Const(ptx.S32, 0), windows)
	k.Do(ptx.SyncBlock)
	for i, tile := range tiles {
		c.start(tile, windows[i])
	}
	c.flush()
	body(tiles) // the loop's first cp.async group includes these copies
}
