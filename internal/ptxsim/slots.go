package ptxsim

// A register is a declared register that some statement names.
type register struct {
	name string
	bits int

	slot  int32 // or its index among the predicates
	watch int32 // from 1, if a wgmma names it

	used, placed bool
	temporary    bool // written before it is read, within one basic block
	home         int  // the basic block of its first mention
	last         int  // the statement of its last mention
}

// width returns how many slots the register takes.
func (r *register) width() int { return (r.bits + 31) / 32 }

// sinkSlot and the slot after it take the results that a kernel discards.
const sinkSlot = 0

// assignSlots places registers in the register file. Generated code names a
// fresh register for nearly every result, and a slot apiece would outgrow the
// cache, so temporaries share slots. The rest could be read before they are
// written: they keep a slot each, which starts as NaN.
func assignSlots(m *Module, body []statement) {
	m.named, m.predicates = sinkSlot+2, firstPredicate
	for _, r := range findTemporaries(m, body) {
		switch {
		case r.bits == 1:
			r.slot, r.temporary = int32(m.predicates), false
			m.predicates++
		case !r.temporary:
			r.slot = int32(m.named)
			m.named += r.width()
		}
	}

	m.slots = m.named
	var free [3][]int32 // by width
	for i := range body {
		body[i].eachRegister(func(r *register, _ bool) {
			if !r.temporary || r.placed {
				return
			}
			r.placed = true
			if spare := free[r.width()]; len(spare) > 0 {
				r.slot, free[r.width()] = spare[len(spare)-1], spare[:len(spare)-1]
			} else {
				r.slot = int32(m.slots)
				m.slots += r.width()
			}
		})
		body[i].eachRegister(func(r *register, _ bool) {
			if r.temporary && r.last == i {
				r.last = -1 // the statement may name it twice
				free[r.width()] = append(free[r.width()], r.slot)
			}
		})
	}
}

// findTemporaries classifies the registers in use, and returns them all.
func findTemporaries(m *Module, body []statement) []*register {
	var all []*register
	basicBlock := 0
	for i := range body {
		s := &body[i]
		if s.leader {
			basicBlock++
		}
		async := s.name == "wgmma"
		s.eachRegister(func(r *register, written bool) {
			if !r.used {
				r.used, r.home, r.temporary = true, basicBlock, written && s.guard == nil
				all = append(all, r)
			}
			r.last = i
			if r.home != basicBlock || async && written {
				r.temporary = false
			}
			if async && r.bits == 32 && r.watch == 0 {
				m.watched++
				r.watch = int32(m.watched)
			}
		})
	}
	return all
}
