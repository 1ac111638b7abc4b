package tile

import "github.com/heddle-ml/heddle/ptx"

// A Factor returns the F32 by which to multiply V[i][j] of a [Frag], or a predicate for
// whether to keep it.
type Factor func(i, j int) ptx.Reg

// ToFloats returns the sums f as F32, each multiplied by its factors in turn.
func (f *Frag) ToFloats(factors []Factor) *Frag {
	g := *f
	g.V = make([][]ptx.Reg, len(f.V))
	for i, row := range f.V {
		for j, sum := range row {
			x := sum.To(ptx.F32)
			for _, factor := range factors {
				if by := factor(i, j); by.Type() == ptx.Pred {
					x = by.Select(x, 0)
				} else {
					x = x.Mul(by)
				}
			}
			g.V[i] = append(g.V[i], f.k.Var(ptx.F32, x))
		}
	}
	return &g
}
