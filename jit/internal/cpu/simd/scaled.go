package simd

// ScaledUnit divides the lengths of the rows and of the runs of a Scaled.
const ScaledUnit = 32

// A Code is the kind of a quantised element.
type Code uint8

// The kinds of codes. The first of a word is in its lowest bits.
const (
	Byte        Code = iota // stands for itself, from 0 to 255
	Nibble                  // stands for itself, from 0 to 15
	TableNibble             // stands for an entry of a table
	numCodes
)

// Bits returns the size of such a code.
func (c Code) Bits() int {
	if c == Byte {
		return 8
	}
	return 4
}

// A Scaled is rows of quantised elements. Each is code·scale + zero, rounded once, with the
// scale and the zero of its run.
type Scaled struct {
	Codes           []byte
	Stride          int  // in bytes
	Scales, Zeros   Tile // with a column for each run
	Table           [TableWords]float32
	Rows, Cols, Run int // the last run may be shorter

	Out    Tile
	Vector []float32 // for DotScaled
}

// ReadsScaled reports whether p has Dequantize and DotScaled.
func (p *Path) ReadsScaled() bool { return p.dequantize[Byte] != nil }

// Dequantize sets s.Out to the elements.
func (p *Path) Dequantize(c Code, s *Scaled) {
	s.checkBounds(c)
	_ = s.Out.Row(s.Rows-1, s.Cols)
	p.dequantize[c](s)
}

// DotScaled adds to each word i of s.Out's first row the dot product of row i and s.Vector.
func (p *Path) DotScaled(c Code, s *Scaled) {
	s.checkBounds(c)
	_, _ = s.Out.Row(0, s.Rows), s.Vector[:s.Cols]
	p.dotScaled[c](s)
}

// checkBounds does what the assembly does not.
func (s *Scaled) checkBounds(c Code) {
	runs := (s.Cols + s.Run - 1) / s.Run
	_, _, _ = s.Codes[(s.Rows-1)*s.Stride:][:s.Cols*c.Bits()/8], s.Scales.Row(s.Rows-1, runs), s.Zeros.Row(s.Rows-1, runs)
}
