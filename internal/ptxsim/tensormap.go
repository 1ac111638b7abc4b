package ptxsim

import (
	"errors"
	"fmt"
	"slices"
)

// A TensorMap holds the arguments of cuTensorMapEncodeTiled, for a map with no
// interleaving and unit element strides. Axes run from the innermost outwards,
// and elements outside Dims read as zero.
type TensorMap struct {
	Addr      uint64
	ElemBytes int
	Dims      []int
	Strides   []int // in bytes, for Dims[1:]
	Box       []int
	Swizzle   int // the span in bytes: 0, 32, 64 or 128
}

const (
	maxRank        = 5
	tensorMapBytes = 128
	tensorMapAlign = 64
	tensorMapMagic = 0x70616d74 // "tmap"
)

// tensorMap is a TensorMap as Encode lays it out. NVIDIA's layout is opaque,
// so a kernel cannot tell the difference.
type tensorMap struct {
	addr                uint64
	rank, elem, swizzle int
	dims, strides, box  [maxRank]int64 // strides[0] is elem
}

// Encode returns the map as a kernel parameter. It refuses what the driver does.
func (t TensorMap) Encode() ([128]byte, error) {
	var out [tensorMapBytes]byte
	if err := t.check(); err != nil {
		return out, fmt.Errorf("ptxsim: tensor map: %w", err)
	}
	b := le.AppendUint32(out[:0], tensorMapMagic)
	b = append(b, byte(len(t.Dims)), byte(t.ElemBytes), byte(t.Swizzle), 0)
	b = le.AppendUint64(b, t.Addr)
	for i, stride := range slices.Concat([]int{t.ElemBytes}, t.Strides) {
		b = le.AppendUint64(b, uint64(t.Dims[i]))
		b = le.AppendUint64(b, uint64(stride))
		b = le.AppendUint16(b, uint16(t.Box[i]))
	}
	return out, nil
}

func (t TensorMap) check() error {
	rank := len(t.Dims)
	switch {
	case rank < 1 || rank > maxRank || len(t.Box) != rank || len(t.Strides) != rank-1:
		return fmt.Errorf("%d dimensions, %d strides and a box of rank %d do not make a rank from 1 to %d",
			rank, len(t.Strides), len(t.Box), maxRank)
	case !slices.Contains([]int{1, 2, 4, 8}, t.ElemBytes):
		return fmt.Errorf("no element has %d bytes", t.ElemBytes)
	case !slices.Contains([]int{0, 32, 64, 128}, t.Swizzle):
		return fmt.Errorf("no swizzle spans %d bytes", t.Swizzle)
	case t.Addr%lineBytes != 0:
		return errors.New("the address is not a multiple of 16")
	case slices.Min(t.Dims) < 1 || int64(slices.Max(t.Dims)) > 1<<32:
		return fmt.Errorf("dimensions %v are not all from 1 to 2^32", t.Dims)
	case slices.ContainsFunc(t.Strides, func(s int) bool { return s < 0 || s%lineBytes != 0 || int64(s) >= 1<<40 }):
		return fmt.Errorf("strides %v are not all multiples of 16 below 2^40", t.Strides)
	case slices.Min(t.Box) < 1 || slices.Max(t.Box) > 256:
		return fmt.Errorf("box %v is not all from 1 to 256", t.Box)
	}
	switch row := t.Box[0] * t.ElemBytes; {
	case row%lineBytes != 0:
		return fmt.Errorf("a row of the box has %d bytes, not a multiple of 16", row)
	case t.Swizzle != 0 && row > t.Swizzle:
		return fmt.Errorf("a row of the box has %d bytes, more than the swizzle's %d", row, t.Swizzle)
	}
	return nil
}

// tensorMap decodes the map that a lane points to.
func (w *warp) tensorMap(a address, lane int) tensorMap {
	b, _ := w.locateIn(a.space, a, lane, tensorMapBytes, tensorMapAlign)
	if le.Uint32(b) != tensorMapMagic {
		w.fail(1<<lane, "the operand does not point to a tensor map")
	}
	t := tensorMap{rank: int(b[4]), elem: int(b[5]), swizzle: int(b[6]), addr: le.Uint64(b[8:])}
	for i := range maxRank {
		axis := b[16+18*i:]
		t.dims[i], t.strides[i], t.box[i] = int64(le.Uint64(axis)), int64(le.Uint64(axis[8:])), int64(le.Uint16(axis[16:]))
	}
	return t
}

// swizzle moves a shared address as TMA and wgmma do: within each span of 32,
// 64 or 128 bytes, the number of the 16-byte chunk is XORed with the bits from
// 7 up. A span of 0 or 16 moves nothing.
func swizzle(addr uint32, span int) uint32 {
	return addr ^ addr>>3&uint32(max(span, lineBytes)-lineBytes)
}
