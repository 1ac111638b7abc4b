package layers

import "github.com/heddle-ml/heddle/tensor"

// This file is the only way from a layer to the cache, so no layer knows of pages or slots.
// A layer sees the tokens of a pass as rows of equal length, each from one sequence and
// perhaps padded. Without a cache there is one row, into which any sequences are packed.

// A State is a tensor that a layer keeps from one decoding step to the next.
type State struct {
	Shape []int
	FP32  bool // otherwise it has the dtype of activations
	// PerToken is set if there is such a tensor for every token so far, as there are keys
	// and values. Otherwise there is one for the sequence, as with a recurrent state.
	PerToken bool
	Window   int // if not 0, a token sees only so many of those, with its own
}

// Zeros returns an array of such states, with the given leading axes.
func (s *State) Zeros(dtype tensor.DType, leading ...int) *tensor.Tensor {
	if s.FP32 {
		dtype = tensor.F32
	}
	return tensor.Zeros(dtype, append(leading, s.Shape...)...)
}

// A Cache holds a decoder's states for many sequences, and says where those of a pass's rows
// are. A row is one token, or starts at a page and has the length of whole pages.
type Cache struct {
	// Vars are [pages, page size, ...] for the states of tokens, and [slots, ...] for the others.
	Vars   map[*State]*tensor.Var
	Tables map[int]PageTable // by State.Window
	// These are I32 [rows]: the number of tokens before the padding, and the slots of the
	// states before and after the row.
	Counts, ReadSlots, WriteSlots *tensor.Tensor

	Updates []*tensor.Tensor // that a pass has made, and that its caller must run
}

// A PageTable locates the tokens that rows see and add. All fields are I32.
type PageTable struct {
	Pages *tensor.Tensor // [rows, width]
	First *tensor.Tensor // [rows]: the position of the first page's first token
	// Writes lists the pages that each row fills. For rows of one token it has that token's
	// index among the tokens of all pages instead.
	Writes *tensor.Tensor
}

// update divides a state's array into entries, as large as each index has values, and
// overwrites some. It returns the new array.
func (c *Cache) update(s *State, indices, values *tensor.Tensor) *tensor.Tensor {
	v, n := c.Vars[s], indices.Size()
	if values.Size() == 0 {
		return v.Value()
	}
	entries := v.Value().Reshape(-1, values.Size()/n).Scatter(0, indices.Reshape(n, 1), values.Reshape(n, -1))
	array := v.Set(entries.Reshape(v.Value().Shape()...))
	c.Updates = append(c.Updates, array)
	return array
}

func (p *Pass) rows() int {
	if p.Cache == nil {
		return 1
	}
	return p.Cache.Counts.Size()
}

// byRow reshapes [tokens, ...] to [rows, length, ...].
func (p *Pass) byRow(x *tensor.Tensor) *tensor.Tensor {
	return x.Reshape(append([]int{p.rows(), x.Dim(0) / p.rows()}, x.Shape()[1:]...)...)
}

// byToken is the inverse of [Pass.byRow].
func byToken(x *tensor.Tensor) *tensor.Tensor {
	return x.Reshape(append([]int{x.Dim(0) * x.Dim(1)}, x.Shape()[2:]...)...)
}

// remember adds x, [tokens, ...], to a state that each token has. It returns [rows, keys, ...]:
// the states that each row may see, with its own. [Pass.visible] says which a token does see.
func (p *Pass) remember(s *State, x *tensor.Tensor) *tensor.Tensor {
	if p.Cache == nil {
		return p.byRow(x)
	}
	table := p.Cache.Tables[s.Window]
	return p.Cache.update(s, table.Writes, x).Take(0, table.Pages).Reshape(append([]int{p.rows(), -1}, s.Shape...)...)
}

// visible returns the interval of keys that each token sees under a window, as I32 tensors
// that broadcast to [rows, length]. It is empty for padding.
func (p *Pass) visible(window int) (start, end *tensor.Tensor) {
	start, end = p.byRow(p.starts[window].Expand(p.End.Size())), p.byRow(p.End)
	if p.Cache == nil || window == 0 {
		return start, end
	}
	first := p.Cache.Tables[window].First.Unsqueeze(1)
	return start.Maximum(first).Sub(first), end.Maximum(first).Sub(first)
}

// attend returns the causal attention of q, [tokens, heads, size], to keys and values from [Pass.remember].
func (p *Pass) attend(q, k, v *tensor.Tensor, window int, o tensor.AttentionOptions) *tensor.Tensor {
	o.Start, o.End = p.visible(window)
	return byToken(tensor.Attention(p.byRow(q), k, v, o))
}

// load returns [rows, ...]: a state of each sequence as it was before the row, or zeros at its start.
func (p *Pass) load(s *State) *tensor.Tensor {
	zeros := s.Zeros(p.DType, p.rows())
	if p.Cache == nil {
		return zeros
	}
	state := p.Cache.Vars[s].Value().Take(0, p.Cache.ReadSlots)
	if p.decodes() {
		return state
	}
	starts := p.byRow(p.Positions).Slice(1, 0, 1).Equal(i32(0))
	return tensor.Where(starts, zeros.Reshape(p.rows(), -1), state.Reshape(p.rows(), -1)).Reshape(state.Shape()...)
}

// store keeps a state of each sequence, [rows, ...], if there is a cache.
func (p *Pass) store(s *State, value *tensor.Tensor) {
	if p.Cache != nil {
		p.Cache.update(s, p.Cache.WriteSlots, value)
	}
}

// decodes reports whether each row is one token that follows cached ones, or else all padding.
func (p *Pass) decodes() bool { return p.Cache != nil && p.Positions.Size() == p.rows() }

// zeroPadding zeroes the padding of x, [tokens, width], so that a recurrence can pass over it.
func (p *Pass) zeroPadding(x *tensor.Tensor) *tensor.Tensor {
	if p.Cache == nil || p.decodes() {
		return x
	}
	unpadded := tensor.Arange(x.Dim(0) / p.rows()).Less(p.Cache.Counts.Unsqueeze(1))
	return tensor.Where(unpadded.Reshape(-1, 1), x, tensor.Zeros(x.DType()))
}

// linearAttention is [tensor.LinearAttention] on operands with a leading axis of tokens,
// from and to a state of each sequence. Padding must have no decay, and a Beta or values of 0.
func (p *Pass) linearAttention(s *State, q, k, v, logDecay *tensor.Tensor, o tensor.LinearAttentionOptions) *tensor.Tensor {
	if o.Beta != nil {
		o.Beta = p.byRow(o.Beta)
	}
	if p.Cache == nil {
		o.Restart = p.byRow(p.Positions).Equal(i32(0))
	} else {
		o.State = p.load(s)
	}
	y, last := tensor.LinearAttention(p.byRow(q), p.byRow(k), p.byRow(v), p.byRow(logDecay), o)
	p.store(s, last)
	return byToken(y)
}

// recent keeps the last n inputs of each sequence, in a state of shape [n, width]. It takes
// x, [tokens, width], and returns a function that gives x as it was from 0 to n tokens earlier.
// Before the start of a sequence that is not meaningful.
func (p *Pass) recent(s *State, x *tensor.Tensor) (earlier func(back int) *tensor.Tensor) {
	past, rows, n := p.load(s), p.byRow(x), s.Shape[0]
	length := rows.Dim(1)
	switch {
	case p.decodes():
		p.store(s, tensor.Concat(1, past, rows).Slice(1, 1, n+1))
	case p.Cache != nil:
		p.store(s, tensor.Concat(1, past, rows).Gather(1, tensor.Arange(n).Add(p.Cache.Counts.Unsqueeze(1)).Unsqueeze(2)))
	}
	return func(back int) *tensor.Tensor {
		// Each shift has a Concat of its own, since the planner would store a shared one.
		fromPast := min(back, length)
		return byToken(tensor.Concat(1, past.Slice(1, n-back, n-back+fromPast), rows.Slice(1, 0, length-fromPast)))
	}
}
