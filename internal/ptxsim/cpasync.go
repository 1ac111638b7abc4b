package ptxsim

import (
	"math"
	"math/bits"
	"slices"
)

// asyncCopies is a warp's cp.async in flight. A copy moves its bytes when it is
// issued, but its stamp is later than any clock until its thread has waited.
type asyncCopies struct {
	pending   []asyncCopy
	committed [warpSize]int32 // groups
}

type asyncCopy struct {
	off, size   uint32
	group, line int32
	lane        int32
}

func (c *asyncCopies) reset() { *c = asyncCopies{pending: c.pending[:0]} }

// finishCopies removes the copies in all but the latest keep groups of some lanes,
// and gives their bytes the stamp that write returns. The open group counts as
// the -1st latest.
func (w *warp) finishCopies(mask uint32, keep int32, write func(lane uint32) stamp) {
	c := &w.copies
	c.pending = slices.DeleteFunc(c.pending, func(p asyncCopy) bool {
		if mask>>p.lane&1 == 0 || p.group >= c.committed[p.lane]-keep {
			return false
		}
		s := write(1 << p.lane)
		s.line = p.line
		w.block.shared.stampWrite(p.off, p.size, s)
		return true
	})
}

func decodeCopy(d *decoder) action {
	d.needs(80)
	d.require("async")
	switch kind := d.option("bulk", "mbarrier", "commit_group", "wait_group", "wait_all"); kind {
	case "bulk":
		return decodeBulk(d)
	case "mbarrier":
		return decodeCopyArrive(d)
	case "commit_group":
		return func(w *warp, mask uint32) {
			for l := range lanesOf(mask) {
				w.copies.committed[l]++
			}
		}
	case "wait_group", "wait_all":
		keep := int32(-1)
		if kind == "wait_group" {
			keep = int32(d.constant(0, math.MaxInt16))
		}
		return func(w *warp, mask uint32) {
			w.finishCopies(mask, keep, func(lane uint32) stamp { return w.stamp(plainWrite, lane) })
		}
	}
	return decodeAsyncCopy(d)
}

func decodeAsyncCopy(d *decoder) action {
	level := d.choice("ca", "cg")
	d.known(d.space() == sharedSpace && d.space() == globalSpace)
	d.option("L2::64B", "L2::128B", "L2::256B")
	dst, src, size := d.address(sharedSpace), d.address(globalSpace), uint64(d.constant(4, lineBytes))
	if size&(size-1) != 0 || level == "cg" && size != lineBytes {
		d.reject("cannot copy %d bytes", size)
	}
	valid, ignore := d.literal(size, false), predicate{truePredicate, allLanes}
	if d.more() {
		if o := d.peek(); o.reg != nil && o.reg.bits == 1 {
			ignore = d.predicate()
		} else {
			valid = d.source(u32)
		}
	}
	return func(w *warp, mask uint32) {
		var from region
		for l := range lanesOf(mask) {
			var buffer [lineBytes]byte
			n := choose(w.test(ignore)>>l&1 != 0, 0, w.get(valid, l))
			if n > size {
				w.fail(1<<l, "a source of %d bytes for a copy of %d", int32(n), size)
			}
			if addr := w.generic(src, l); n > 0 {
				if !from.holds(addr, n, size) {
					w.locateIn(globalSpace, src, l, n, size)
					from = w.region(globalSpace, addr, l)
				}
				copy(buffer[:n], from.data[addr-from.base:])
			}
			_, off := w.locateIn(sharedSpace, dst, l, size, size)
			write := w.stamp(pendingCopy, 1<<l)
			write.time = math.MaxUint32
			w.writeShared(1<<l, off, buffer[:size], write)
			w.copies.pending = append(w.copies.pending, asyncCopy{off, uint32(size), w.copies.committed[l], w.line, int32(l)})
		}
	}
}

// decodeCopyArrive decodes cp.async.mbarrier.arrive, which hands a thread's
// copies to an mbarrier.
func decodeCopyArrive(d *decoder) action {
	d.require("arrive", "b64")
	counts := d.has("noinc")
	a := d.mbarrierAddress()
	return func(w *warp, mask uint32) {
		w.eachMbarrier(a, mask, func(m *mbarrier, lanes uint32) {
			w.finishCopies(lanes, -1, func(uint32) stamp { return m.stamp(w, signalledCopy) })
			if counts {
				m.update(w, lanes, bits.OnesCount32(lanes), 0)
			}
		})
	}
}
