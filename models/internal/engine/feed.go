package engine

import (
	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/tensor"
)

// A feed is a step as a program's inputs. Unless a field says otherwise, it is I32 with an
// element for each row, which is 0 in the rows of padding.
type feed struct {
	step   *step
	rows   int              // with padding
	inputs []*tensor.Tensor // all of the tensors below

	ids                         *tensor.Tensor // [rows, length], with noToken for one that is only in its lane so far
	starts, counts, ropeLengths *tensor.Tensor
	lanes                       *tensor.Tensor // the spare one for a row that does not sample
	slots, vocabularies         *tensor.Tensor // of the rows' adapters
	width                       int            // of the widest page table
	cache                       layers.Cache
	settings                    settings
}

// column adds an input with a value for each row, and padding for the rest.
func column[T int32 | float32](f *feed, padding T, value func(row) T) *tensor.Tensor {
	values := make([]T, f.rows)
	for i := range values {
		values[i] = padding
		if i < len(f.step.rows) {
			values[i] = value(f.step.rows[i])
		}
	}
	f.inputs = append(f.inputs, tensor.FromSlice(values))
	return f.inputs[len(f.inputs)-1]
}

func (f *feed) ints(value func(row) int) *tensor.Tensor {
	return column(f, 0, func(r row) int32 { return i32(value(r)) })
}

// matrix adds an input with some zeros for each row, which fill may change.
func (f *feed) matrix(width int, fill func(r row, values []int32)) *tensor.Tensor {
	values := make([]int32, f.rows*width)
	for i, r := range f.step.rows {
		fill(r, values[i*width:][:width])
	}
	f.inputs = append(f.inputs, tensor.FromSlice(values, f.rows, width))
	return f.inputs[len(f.inputs)-1]
}

func newFeed(st *step, pools []*pool) *feed {
	f := &feed{step: st, rows: bucket(len(st.rows))}
	f.ids = f.matrix(st.length, func(r row, ids []int32) {
		ids[0] = noToken
		copy(ids[:r.count], r.ids[r.start:])
	})
	f.starts = f.ints(func(r row) int { return r.start })
	f.counts = f.ints(func(r row) int { return r.count })
	f.ropeLengths = f.ints(func(r row) int { return r.ropeLength })
	f.slots = f.ints(func(r row) int { return r.tenant.slot })
	f.vocabularies = column(f, 1, func(r row) int32 { return i32(r.tenant.vocabulary) })
	f.lanes = column(f, spare, func(r row) int32 {
		if !r.samples {
			return spare
		}
		return r.lane
	})
	f.cache = layers.Cache{Counts: f.counts, Tables: map[int]layers.PageTable{}}
	for i, p := range pools {
		if p.recurrent {
			f.addSlots(i)
		} else {
			f.cache.Tables[p.window] = f.pageTable(p, i)
		}
	}
	f.settings = newSettings(f)
	return f
}

func (f *feed) addSlots(pool int) {
	f.cache.WriteSlots = column(f, spare, func(r row) int32 { return r.held[pool].blocks[0] })
	f.cache.ReadSlots = f.cache.WriteSlots
	if f.step.length > 1 { // only a prompt goes on from a shared state
		f.cache.ReadSlots = column(f, spare, func(r row) int32 { return r.from })
	}
}

func (f *feed) pageTable(p *pool, pool int) layers.PageTable {
	end := 0
	for _, r := range f.step.rows {
		end = max(end, r.start+r.count)
	}
	width, length := tableWidth(ceilDiv(end, p.pageSize)), f.step.length
	if p.window > 0 {
		width = min(width, ceilDiv(p.window-1, p.pageSize)+ceilDiv(length, p.pageSize))
	}
	f.width = max(f.width, width)
	// pages returns a row's pages from one on.
	pages := func(r row, from int) []int32 {
		held := r.held[pool]
		return held.blocks[from-held.first : ceilDiv(r.start+r.count, p.pageSize)-held.first]
	}
	table := layers.PageTable{First: f.ints(func(r row) int { return p.firstPage(r.start) * p.pageSize })}
	table.Pages = f.matrix(width, func(r row, entries []int32) {
		// Masked keys must be finite, so the rest repeats a page of the row's own.
		for i := copy(entries, pages(r, p.firstPage(r.start))); i < width; i++ {
			entries[i] = entries[0]
		}
	})
	table.Writes = f.matrix(ceilDiv(length, p.pageSize), func(r row, writes []int32) {
		copy(writes, pages(r, r.start/p.pageSize))
		if length == 1 {
			writes[0] = writes[0]*i32(p.pageSize) + i32(r.start%p.pageSize)
		}
	})
	return table
}
