// Package simd holds the loops that the CPU back end spends its time in, once
// in Go and again in generated assembly for each instruction set.
//
// On one Path, the result for an element never depends on where in a tile the
// element lies, so callers may cut their work as they like.
package simd

//go:generate go run -C asm .

import (
	"unsafe"

	"github.com/heddle-ml/heddle/internal/ir"
)

// A Path is the set of vector loops for one instruction set, such as AVX2.
type Path struct {
	Name string
	// Lanes is the number of words in a vector, and Panel the number of columns
	// that the matmul keeps in registers.
	Lanes, Panel int

	ops                   [numOps]func(*Args)
	widen                 [ir.Bool + 1]func(dst []float32, src []byte)
	narrow                [ir.Bool + 1]func(dst []byte, src []float32)
	fill                  func(dst []float32, v float32)
	unpack                [8 + 1]func(dst []float32, src []byte) // by the bits of a code; nil in Go
	dequantize, dotScaled [numCodes]func(*Scaled)                // nil in Go
	spread                func(dst, src []float32, run int)
	transpose             func(*Args)
	transposeTo           func(*Args) // on the paths that have indexed
	// multiply has a micro-kernel for each number of rows and of vectors.
	multiply [StripRows][4]func(*microArgs)
	// indexed has the same for a Left with offsets, on the paths that have them.
	indexed [StripRows][4]func(*microArgs)
	dots    func(*Args)
	int8    int8Loops
}

// Paths lists the paths that this processor can run, fastest first.
func Paths() []*Path { return append(native(), portable()) }

// Pad rounds n up to whole vectors.
func (p *Path) Pad(n int) int { return (n + p.Lanes - 1) &^ (p.Lanes - 1) }

// A Tile is a matrix of 32-bit words, which hold floats or integers. A Bool is
// the integer 0 or 1.
type Tile struct {
	Data []float32
	// Stride is the number of words from a row to the next; 0 repeats one row.
	Stride int
	// Step is 1, or 0 if each row is one value, which fills one vector.
	Step int
}

// Dense returns the tile whose rows start stride words apart in data.
func Dense(data []float32, stride int) Tile { return Tile{data, stride, 1} }

// From returns the part of t that starts at row i and column j.
func (t Tile) From(i, j int) Tile {
	t.Data = t.Data[i*t.Stride+j*t.Step:]
	return t
}

// Row returns the first n words of row i.
func (t Tile) Row(i, n int) []float32 { return t.Data[i*t.Stride:][:n] }

// Int returns the integer at row i and column j.
func (t Tile) Int(i, j int) int { return int(As[int32](t.Data)[i*t.Stride+j*t.Step]) }

// Args are the operands of an Op. Rows is positive, and Cols a positive multiple
// of Lanes. Out may be one of the inputs, even one whose Step is 0.
type Args struct {
	Out, X, Y, Z Tile
	Rows, Cols   int
}

// An Op is a loop over a tile.
type Op uint8

// The elementwise ops, which set Out from X, Y and Z as package ir defines them.
const (
	Copy Op = iota
	Add
	Sub
	Mul
	// MulAdd is X·Y + Z and MulMul is X·Y·Z, with X·Y rounded.
	MulAdd
	MulMul
	Div
	Max
	Min
	Eq
	Lt
	Le
	Sqrt
	Exp
	Log
	Sin
	Cos
	Tanh
	Sigmoid
	Floor
	Round
	// Weight is exp(X-Y), but 0 where X-Y is below MinWeight.
	Weight
	RoundBF16
	RoundF16
	ToInt
	ToFloat
	IntAdd
	IntSub
	IntMul
	IntDiv
	IntRem
	IntMax
	IntMin
	IntEq
	IntLt
	And
	Or
	Xor
	Shl
	Shr
	Select
	Philox
	// Gather reads the word of Y.Data at each offset in X, or the last word where
	// the offset is out of range, as in a row's padding it may be.
	Gather
	// Lookup reads the word of Y.Data, a table of TableWords, that the low bits of X choose.
	Lookup

	// These reduce each row of X into a word of Out's first row.
	SumAlong
	MaxAlong
	IntSumAlong
	IntMaxAlong

	// These reduce each column of X into a word of Out's first row.
	SumDown
	MaxDown
	IntSumDown
	IntMaxDown

	// Hadamard is ir.OpHadamard of each row of X, whose Cols are whole blocks.
	Hadamard
	// Interleave sets each row of Out to quads, from the first Cols bytes of four rows of X.
	Interleave

	numOps
)

// MinWeight keeps the weights of a softmax, and their products, out of the subnormal
// numbers, which take some processors a hundred times as long.
const MinWeight = -60

// Do runs op.
func (p *Path) Do(op Op, a *Args) { p.ops[op](a) }

type element interface {
	float32 | int32 | uint32 | uint16 | int8 | uint8
}

// As returns the memory of s as elements of another type.
func As[To, From element](s []From) []To {
	n := uintptr(len(s)) * unsafe.Sizeof(From(0)) / unsafe.Sizeof(To(0))
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), n)
}
