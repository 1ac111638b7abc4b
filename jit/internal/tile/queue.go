package tile

import "github.com/heddle-ml/heddle/ptx"

// A Queue is a tile scheduler. It hands items of work to blocks in order, so that a kernel can
// start its longest items first.
type Queue struct {
	// Staggered says that persistent blocks may start at very different times, as they do beside
	// another launch. Even a block's first item then comes from the counter, and not from its index.
	Staggered bool

	k       *Kernel
	items   int
	mailbox *Ring
	counter ptx.Reg
}

// NewQueue declares a queue, before Run.
func (k *Kernel) NewQueue(items int) *Queue {
	q := &Queue{k: k, items: items}
	if k.specialised() {
		q.mailbox = k.newRing(2, chunk, chunk)
	}
	return q
}

// Blocks returns the size of the grid. With a producer, blocks are persistent, so that the
// producer can fetch the next item while this one finishes.
func (q *Queue) Blocks() int {
	if q.mailbox == nil {
		return q.items
	}
	return min(q.items, q.k.Target().SMs*max(1, q.k.Resident))
}

// Each emits body for the items that this block gets. find returns an item's range of
// iterations. All lanes of a warp run find together and must get the same result. If there is
// a producer, it runs find ahead of time for the whole block.
func (q *Queue) Each(find func(item ptx.Reg) (from, to ptx.Reg), body func(item, from, to ptx.Reg)) {
	k := q.k
	if q.mailbox == nil {
		item := k.Item()
		from, to := find(item)
		body(item, from, to)
		return
	}
	if k.copiers != warp {
		k.Errorf("a queue needs a producer of one warp, and so matrices that the TMA can copy")
	}
	items := k.Int(q.items)
	item, from, to := k.Var(ptx.S32, k.Block(0)), k.Var(ptx.S32, 0), k.Var(ptx.S32, 0)
	if k.producing && q.Staggered {
		item.Set(q.next(items))
	}
	k.Repeat(func() ptx.Reg {
		if k.producing {
			k.If(item.Lt(items), func() {
				first, last := find(item)
				from.Set(first)
				to.Set(last)
			})
		}
		q.mailbox.broadcast(item, from, to)
		more := item.Lt(items)
		k.If(more, func() {
			body(item, from, to)
			if k.producing {
				item.Set(q.next(items))
			}
		})
		return more
	})
}

// next takes the next item from a global counter. Every item ends with one increment, and a
// Staggered block starts with one, so the last increment of the launch wraps the counter to zero.
func (q *Queue) next(items ptx.Reg) ptx.Reg {
	k := q.k
	if !q.counter.Valid() {
		q.counter = k.Counters(1)
	}
	increments, first := items, k.Blocks(0)
	if q.Staggered {
		increments, first = items.Add(k.Blocks(0)), k.Const(ptx.S32, 0)
	}
	ticket := k.Var(ptx.S32, 0)
	k.When(k.Lane().Eq(0), func() { ticket.Assign(ptx.AtomicInc, q.counter.At(0), increments.Sub(1)) })
	return k.Do(ptx.Shuffle, ticket, 0).Add(first)
}
