package ptxsim

// A crowding says which lanes of a load point to the same place. In a product
// on FMAs most do, and the race check need only look at each place once.
type crowding struct {
	addresses vec // the base register that it was made from
	mask      uint32

	leaders uint32 // a lane for each crowd
	lanes   vec    // by leader
}

// alone is the crowding of lanes that are not known to share anything, and
// asOne that of a warp whose reads belong to no lane.
var alone, asOne = func() (alone, asOne crowding) {
	alone.leaders, asOne.leaders = allLanes, allLanes
	for l := range alone.lanes {
		alone.lanes[l] = 1 << l
	}
	return alone, asOne
}()

// crowding returns that of the lanes of mask at an address. An unrolled loop
// loads at many offsets from a few registers, so the answers are kept.
func (w *warp) crowding(a address, mask uint32) *crowding {
	if a.base.wide {
		return &alone
	}
	addresses, recent := &w.regs[a.base.slot], &w.block.crowdings
	c := &recent[int(a.base.slot)%len(recent)]
	if c.mask == mask && c.addresses == *addresses {
		return c
	}
	c.addresses, c.mask, c.leaders = *addresses, mask, 0
	var byHash [128]uint8 // a collision only splits a crowd in two
	for l := range lanesOf(mask) {
		leader := &byHash[addresses[l]*0x9E3779B1>>25]
		if c.leaders>>*leader&1 == 0 || addresses[*leader] != addresses[l] {
			*leader, c.leaders, c.lanes[l] = uint8(l), c.leaders|1<<l, 0
		}
		c.lanes[*leader] |= 1 << l
	}
	return c
}
