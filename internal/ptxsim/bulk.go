package ptxsim

import (
	"math"
	"strconv"
)

// bulkGroups is a warp's bulk stores. A store moves its bytes when it is
// issued; its reads of shared memory count as pending until the wait.
type bulkGroups struct {
	engine agent // 0 until the first store
	issued uint32
	line   int32              // of the latest store
	latest [warpSize]uint32   // the time of each lane's latest store
	groups [warpSize][]uint32 // latest, at each of its commits
}

func decodeBulk(d *decoder) action {
	d.needs(90)
	d.mod.fineClocks = true
	switch d.option("commit_group", "wait_group") {
	case "commit_group":
		return func(w *warp, mask uint32) {
			g := &w.bulk
			for l := range lanesOf(mask) {
				g.groups[l] = append(g.groups[l], g.latest[l])
			}
		}
	case "wait_group":
		d.has("read")
		keep := d.constant(0, math.MaxInt16)
		return func(w *warp, mask uint32) { w.waitForStores(mask, keep) }
	}
	rank := 0
	if d.has("tensor") {
		rank, _ = strconv.Atoi(d.choice("1d", "2d", "3d", "4d", "5d")[:1])
		d.has("tile")
	}
	to, from := d.space(), d.space()
	if to == globalSpace && from == sharedSpace {
		d.require("bulk_group")
		return decodeBulkStore(d, rank)
	}
	d.known(to == sharedSpace && from == globalSpace)
	d.require("mbarrier::complete_tx::bytes")
	return decodeBulkLoad(d, rank)
}

// A bulkOperand is the global side of a bulk copy: a box of a tensor, or if
// there are no coordinates, plain bytes.
type bulkOperand struct {
	address
	coordinates []value
	size        value
}

func (d *decoder) bulkOperand(rank int) *bulkOperand {
	if rank == 0 {
		return &bulkOperand{address: d.address(globalSpace)}
	}
	o := d.next()
	if o.kind != addressOperand || len(o.list) != 2 || len(o.list[1].list) != rank {
		d.reject("operand %d must be a tensor map and %d coordinates", d.taken, rank)
	}
	return &bulkOperand{address: d.asAddress(o, genericSpace), coordinates: values(o.list[1].list, s32, d.asSource)}
}

// A lineFunc is given each line of a bulk copy: its offset in shared memory,
// and those of its bytes that exist in global memory, which come first.
type lineFunc func(off uint32, global []byte)

// eachLine walks a lane's copy between g and shared memory.
func (g *bulkOperand) eachLine(w *warp, lane int, shared address, f lineFunc) {
	if g.coordinates != nil {
		g.eachLineOfBox(w, lane, shared, f)
		return
	}
	size := w.get(g.size, lane)
	if size%lineBytes != 0 {
		w.fail(1<<lane, "misaligned: a bulk copy of %d bytes, which is not a multiple of %d", size, lineBytes)
	}
	global, _ := w.locateIn(globalSpace, g.address, lane, size, lineBytes)
	_, off := w.locateIn(sharedSpace, shared, lane, size, lineBytes)
	for i := 0; i < len(global); i += lineBytes {
		f(off+uint32(i), global[i:i+lineBytes])
	}
}

func (g *bulkOperand) eachLineOfBox(w *warp, lane int, shared address, f lineFunc) {
	const boxAlign = 128
	t := w.tensorMap(g.address, lane)
	if t.rank != len(g.coordinates) {
		w.fail(1<<lane, "%d coordinates for a tensor map of rank %d", len(g.coordinates), t.rank)
	}
	var corner [maxRank]int64
	rows := int64(1)
	for i, c := range g.coordinates {
		corner[i] = int64(int32(w.get(c, lane)))
		rows *= choose(i == 0, 1, t.box[i])
	}
	elem := int64(t.elem)
	if corner[0]*elem%lineBytes != 0 {
		w.fail(1<<lane, "misaligned: the box starts %d bytes into a row, not a multiple of %d", corner[0]*elem, lineBytes)
	}
	pitch := t.box[0] * elem
	if pitch < int64(t.swizzle) {
		w.fail(1<<lane, "rows of %d bytes do not fill the swizzle's span, which the simulator lacks", pitch)
	}
	_, start := w.locateIn(sharedSpace, shared, lane, uint64(rows*pitch), boxAlign)
	r := w.region(globalSpace, t.addr, lane)
	for row := range rows {
		addr, inside := t.rowAddress(corner, row)
		for x := int64(0); x < pitch; x += lineBytes {
			var global []byte
			if at := corner[0]*elem + x; inside && at >= 0 && at < t.dims[0]*elem {
				from, n := addr+uint64(at), uint64(min(lineBytes, t.dims[0]*elem-at))
				if !r.holds(from, n, 1) {
					w.refuse(&r, lane, from, n, 1)
				}
				global = r.data[from-r.base:][:n]
			}
			f(swizzle(start+uint32(row*pitch+x), t.swizzle), global)
		}
	}
}

// rowAddress returns the address of the tensor's row that is a box's row'th,
// and whether the tensor has such a row.
func (t *tensorMap) rowAddress(corner [maxRank]int64, row int64) (uint64, bool) {
	addr := t.addr
	for i := 1; i < t.rank; i++ {
		at := corner[i] + row%t.box[i]
		if at < 0 || at >= t.dims[i] {
			return 0, false
		}
		addr += uint64(at * t.strides[i])
		row /= t.box[i]
	}
	return addr, true
}

func decodeBulkLoad(d *decoder, rank int) action {
	dst, src := d.address(sharedSpace), d.bulkOperand(rank)
	if rank == 0 {
		src.size = d.source(u32)
	}
	signal := d.address(sharedSpace)
	return func(w *warp, mask uint32) {
		for l := range lanesOf(mask) {
			m, bytes := w.mbarrier(signal, l), 0
			m.load = m.stamp(w, bulkWrite)
			src.eachLine(w, l, dst, func(off uint32, global []byte) {
				var line [lineBytes]byte
				copy(line[:], global)
				w.writeShared(1<<l, off, line[:], m.load)
				bytes += lineBytes
			})
			m.update(w, 1<<l, 0, -bytes)
		}
	}
}

func decodeBulkStore(d *decoder, rank int) action {
	dst, src := d.bulkOperand(rank), d.address(sharedSpace)
	if rank == 0 {
		dst.size = d.source(u32)
	}
	return func(w *warp, mask uint32) {
		g := &w.bulk
		if g.engine == 0 {
			g.engine = w.newEngine()
		}
		for l := range lanesOf(mask) {
			for _, c := range dst.coordinates {
				if at := int32(w.get(c, l)); at < 0 {
					w.fail(1<<l, "out of bounds: a box that is stored cannot start at %d", at)
				}
			}
			g.issued++
			g.latest[l], g.line = g.issued, w.line
			r := asyncReader{
				issuers: w.block.warps[w.id:][:1],
				lane:    1 << l,
				read:    stamp{time: g.issued, line: w.line, agent: g.engine, kind: bulkRead},
			}
			dst.eachLine(w, l, src, func(off uint32, global []byte) {
				if global != nil {
					copy(global, r.line(off)[:])
				}
			})
		}
	}
}

// waitForStores completes all but the latest keep groups of some lanes.
func (w *warp) waitForStores(mask uint32, keep int) {
	g := &w.bulk
	for l := range lanesOf(mask) {
		if n := len(g.groups[l]) - keep; n > 0 {
			w.seen[g.engine] = max(w.seen[g.engine], g.groups[l][n-1])
			g.groups[l] = g.groups[l][n:]
		}
	}
}

// checkCopiesDone fails a block that ends, and so gives up its shared memory,
// while a bulk copy may still be using it.
func (b *block) checkCopiesDone() {
	for i := range b.mbarriers {
		load, awaited := &b.mbarriers[i].load, false
		for j := range b.warps {
			awaited = awaited || b.warps[j].seen.covers(load, 0)
		}
		if w := &b.warps[0]; !awaited {
			w.line = load.line
			w.fail(1, "race: the block ends with no wait on the mbarrier of this copy")
		}
	}
	for i := range b.warps {
		w := &b.warps[i]
		for l, time := range w.bulk.latest {
			if time > w.seen[w.bulk.engine] {
				w.line = w.bulk.line
				w.fail(1<<l, "race: the block ends with no cp.async.bulk.wait_group for this store")
			}
		}
	}
}
