package cpu

import (
	"unsafe"

	"github.com/heddle-ml/heddle/jit/internal/cpu/simd"
)

// cacheLine is in bytes. No vector is longer.
const cacheLine = 64

// Alloc returns n zero bytes that start at a cache line.
func Alloc(n int) []byte {
	b := make([]byte, n+cacheLine)
	adviseHugePages(b)
	skip := misalignment(b, cacheLine)
	return b[skip : skip+n : skip+n]
}

// misalignment is the number of bytes before the first multiple of n in b.
func misalignment(b []byte, n uintptr) int { return int(-uintptr(unsafe.Pointer(&b[0])) % n) }

// scratch is memory that grows to the largest size asked of it.
type scratch []float32

// words returns n aligned words with any contents.
func (s *scratch) words(n int) []float32 {
	if n > len(*s) {
		*s = simd.As[float32](Alloc(4 * n))
	}
	return (*s)[:n:n]
}
