package ir

import (
	"encoding/binary"
	"math"
)

// DType is the type of a tensor's elements. All are stored little-endian.
type DType uint8

// The element types. A Bool is one byte, 0 or 1.
const (
	F32 DType = iota + 1
	BF16
	F16
	I32
	I8
	U8
	Bool
)

var dtypes = [...]struct {
	name  string
	bytes int
	class DType
}{
	0:    {"invalid", 0, 0},
	F32:  {"f32", 4, F32},
	BF16: {"bf16", 2, F32},
	F16:  {"f16", 2, F32},
	I32:  {"i32", 4, I32},
	I8:   {"i8", 1, I32},
	U8:   {"u8", 1, I32},
	Bool: {"bool", 1, Bool},
}

// Valid reports whether d is one of the element types.
func (d DType) Valid() bool { return d != 0 && int(d) < len(dtypes) }

func (d DType) String() string {
	if !d.Valid() {
		d = 0
	}
	return dtypes[d].name
}

// Bytes is the size of one element in memory.
func (d DType) Bytes() int { return dtypes[d].bytes }

// Class is the type in which arithmetic on d is done: F32, I32 or Bool.
func (d DType) Class() DType { return dtypes[d].class }

// Sum is the type of a matmul of d.
func (d DType) Sum() DType {
	if d.Class() == I32 {
		return I32
	}
	return d
}

// Round returns the value of type d that a cast turns v into. Floats round to
// nearest even. Integers truncate, saturate at 32 bits, wrap below that, and
// take NaN as 0.
func (d DType) Round(v float64) float64 {
	var b [4]byte
	d.Encode(b[:], v)
	return d.Decode(b[:])
}

// Encode stores v, rounded as by Round, at the start of b.
func (d DType) Encode(b []byte, v float64) {
	switch d {
	case F32:
		binary.LittleEndian.PutUint32(b, math.Float32bits(float32(v)))
	case BF16:
		binary.LittleEndian.PutUint16(b, ToBF16(float32(v)))
	case F16:
		binary.LittleEndian.PutUint16(b, ToF16(float32(v)))
	case I32:
		binary.LittleEndian.PutUint32(b, uint32(ToI32(v)))
	case I8, U8:
		b[0] = byte(ToI32(v))
	case Bool:
		b[0] = 0
		if v != 0 {
			b[0] = 1
		}
	}
}

// Decode returns the element at the start of b.
func (d DType) Decode(b []byte) float64 {
	switch d {
	case F32:
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(b)))
	case BF16:
		return float64(FromBF16(binary.LittleEndian.Uint16(b)))
	case F16:
		return float64(FromF16(binary.LittleEndian.Uint16(b)))
	case I32:
		return float64(int32(binary.LittleEndian.Uint32(b)))
	case I8:
		return float64(int8(b[0]))
	default:
		return float64(b[0])
	}
}

// ToI32 truncates and saturates v, and takes NaN as 0.
func ToI32(v float64) int32 {
	if math.IsNaN(v) {
		return 0
	}
	return int32(min(max(v, math.MinInt32), math.MaxInt32))
}

// ToBF16 returns the bits of the bfloat16 nearest to f.
func ToBF16(f float32) uint16 {
	u := math.Float32bits(f)
	if u&0x7fffffff > 0x7f800000 {
		return 0x7fff // rounding would carry a NaN's payload into the sign
	}
	return uint16((u + 0x7fff + u>>16&1) >> 16)
}

// FromBF16 returns the value of a bfloat16.
func FromBF16(h uint16) float32 { return math.Float32frombits(uint32(h) << 16) }

// ToF16 returns the bits of the IEEE half nearest to f.
func ToF16(f float32) uint16 {
	u := math.Float32bits(f)
	sign, u := uint16(u>>16&0x8000), u&0x7fffffff
	switch {
	case u > 0x7f800000:
		return 0x7fff
	case u >= 0x47800000: // 65536
		return sign | 0x7c00
	case u < 0x38800000: // subnormal: adding 0.5 rounds to a multiple of 2^-24, the spacing of subnormal halves
		return sign | uint16(math.Float32bits(math.Float32frombits(u)+0.5))
	}
	return sign | uint16((u-(127-15)<<23+0xfff+u>>13&1)>>13)
}

// FromF16 returns the value of an IEEE half.
func FromF16(h uint16) float32 {
	sign, rest := uint32(h&0x8000)<<16, uint32(h&0x7fff)
	switch {
	case rest >= 0x7c00:
		return math.Float32frombits(sign | 0x7f800000 | rest<<13)
	case rest < 0x400:
		return math.Float32frombits(sign | math.Float32bits(float32(rest)*0x1p-24))
	}
	return math.Float32frombits(sign | (rest<<13 + (127-15)<<23))
}
