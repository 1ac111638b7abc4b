package ptxsim

// A class is how an instruction reads the bits of an operand.
type class uint8

const (
	untyped class = iota
	unsigned
	signed
	floating
	boolean
)

// A dtype is a PTX type.
type dtype struct {
	class  class
	bits   int
	format *format // of a float, or of each half of a pair
}

var (
	pred = dtype{boolean, 1, nil}
	b16  = dtype{untyped, 16, nil}
	b32  = dtype{untyped, 32, nil}
	b64  = dtype{untyped, 64, nil}
	s8   = dtype{signed, 8, nil}
	u32  = dtype{unsigned, 32, nil}
	s32  = dtype{signed, 32, nil}
	f32  = dtype{floating, 32, single}
	f16  = dtype{floating, 16, half}
	bf16 = dtype{floating, 16, brain}
)

var dtypes = map[string]dtype{
	"pred": pred,
	"b8":   {untyped, 8, nil}, "b16": b16, "b32": b32, "b64": b64,
	"u8": {unsigned, 8, nil}, "u16": {unsigned, 16, nil}, "u32": u32, "u64": {unsigned, 64, nil},
	"s8": s8, "s16": {signed, 16, nil}, "s32": s32, "s64": {signed, 64, nil},
	"f16": f16, "bf16": bf16, "f32": f32,
	"f16x2": {floating, 32, half}, "bf16x2": {floating, 32, brain},
}

func (t dtype) bytes() int { return t.bits / 8 }

// paired reports whether the type packs two floats.
func (t dtype) paired() bool { return t.class == floating && t.bits != t.format.bits() }

// ones returns a mask of the low n bits.
func ones(n int) uint64 { return 1<<n - 1 }

// extend widens the low bits of x, which hold a t, to 64.
func (t dtype) extend(x uint64) uint64 {
	if t.class == signed {
		return uint64(int64(x<<(64-t.bits)) >> (64 - t.bits))
	}
	return x & ones(t.bits)
}
