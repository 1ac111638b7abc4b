package tile

import "github.com/heddle-ml/heddle/ptx"

// Deferred is a result of a MatMul whose epilogue is put off. It is rounded to 16 bits,
// which halves its registers and leaves room to accumulate the next tile. The grid
// must have one warp along N.
type Deferred struct {
	words *Frag // Vars of two columns each
	elem  ptx.Type
}

// NewDeferred reserves the registers, for results of the type elem. Call it inside Compute.
func (p *MatMul) NewDeferred(elem ptx.Type) *Deferred {
	words := p.mmaFor(elem).Zeros(p.M, p.N).packed(elem)
	for _, row := range words.V {
		for j := range row {
			row[j] = p.k.Var(ptx.U32, 0)
		}
	}
	return &Deferred{words, elem}
}

// Set rounds f and makes it the contents of p.
func (p *Deferred) Set(f *Frag) {
	for i, row := range f.packed(p.elem).V {
		for j, word := range row {
			p.words.V[i][j].Set(word)
		}
	}
}

// Cols returns n columns of p from a given one on, as [Frag.Cols] would.
func (p *Deferred) Cols(from, n int) *Frag {
	f := p.words.Cols(from, n)
	pairs := f.ColAt
	f.ColAt = nil
	for _, col := range pairs {
		f.ColAt = append(f.ColAt, col, col+1)
	}
	for i, words := range f.V {
		f.V[i] = f.k.Unpack(p.elem, words...)
	}
	return f
}
