//go:build !amd64 || purego

package ptxsim

// vectorKernels is empty where there is no assembly.
var vectorKernels map[string]kernel

func widen(s *square, v *vec, f *format)      { widenPortable(s, v, f) }
func transpose(dst, src *vec)                 { transposePortable(dst, src) }
func accumulate(even, odd *vec, a, b *square) { accumulatePortable(even, odd, a, b) }
