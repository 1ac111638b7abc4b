package tile

import (
	"github.com/heddle-ml/heddle/internal/ptxops"
	"github.com/heddle-ml/heddle/ptx"
)

// A Mainloop holds the three choices that shape a kernel's loop over tiles: the MMA
// atom, the copy pipeline and the warp roles. Any atom works with either role. The
// TMA needs a producer and an atom of 16-bit floats or int8, and cp.async needs Uniform.
type Mainloop struct {
	Unit  ptx.Unit
	Elem  ptx.Type // of both operands; with Unit, it selects the atom
	Copy  Copy
	Roles Roles
}

// A Copy is the way that tiles reach shared memory. With any of them, a matrix that
// is computed or not [Strided.Direct] passes through registers.
type Copy uint8

// The copy pipelines.
const (
	ViaRegisters Copy = iota // plain loads and stores
	CopyAsync                // cp.async, with several stages in flight
	TMA                      // the tensor memory accelerator, which also stores 16-bit results
)

// Roles says which warps copy and which compute.
type Roles uint8

// The warp roles.
const (
	Uniform     Roles = iota // every warp does both
	Specialised              // an extra warpgroup, the producer, copies for the consumers
)

// FastestMainloop returns the best choices on a target for large tiles of a type.
func FastestMainloop(t ptx.Target, elem ptx.Type) Mainloop {
	l := WarpMainloop(t, elem)
	l.Unit = t.UnitFor(multiplied(elem))
	if !l.OnCUDACores() && t.Has(ptxops.TensorLoad, 0) {
		l.Copy, l.Roles = TMA, Specialised
	}
	return l
}

// WarpMainloop returns the best choices that work with as little as one warp, and
// with any alignment.
func WarpMainloop(t ptx.Target, elem ptx.Type) Mainloop {
	l := Mainloop{Unit: t.UnitFor(multiplied(elem)), Elem: elem}
	if l.Unit == ptx.WGMMA && elem == Int8x4 {
		l.Unit = ptx.M16N8K32
	} else if l.Unit == ptx.WGMMA {
		l.Unit = ptx.M16N8K16
	}
	if t.Has(ptx.CopyAsync, 0) {
		l.Copy = CopyAsync
	}
	return l
}

func (l Mainloop) String() string {
	copies := [...]string{ViaRegisters: "plain loads", CopyAsync: "cp.async", TMA: "TMA"}[l.Copy]
	elem := multiplied(l.Elem).String()
	if l.TF32() {
		elem = "tf32"
	}
	return l.Unit.String() + " on " + elem + ", " + copies + [...]string{Specialised: ", warp-specialised"}[l.Roles]
}

// OnCUDACores reports whether each thread multiplies by itself, with no tensor core.
func (l Mainloop) OnCUDACores() bool { return l.Unit == ptx.FMA || l.Unit == ptx.DP4A }

// Async reports whether the atom only starts a matmul, which then reads shared
// memory by itself; see [MMA.Wait].
func (l Mainloop) Async() bool { return l.Unit == ptx.WGMMA }

// valid reports whether the copy pipeline suits the other two choices.
func (l Mainloop) valid() bool {
	if l.Copy == TMA {
		return l.Roles == Specialised && !l.OnCUDACores() && !l.TF32() // whose tiles have other swizzles
	}
	return l.Copy != CopyAsync || l.Roles == Uniform
}

// SharedElem returns the type in which shared memory holds elements of type t. The
// FMA unit converts floats once on the way in, and not at every read.
func (l Mainloop) SharedElem(t ptx.Type) ptx.Type {
	if l.OnCUDACores() && t != Int8x4 {
		return ptx.F32
	}
	return t
}
