// Package ptx builds PTX, the assembly language of NVIDIA GPUs, from Go.
//
// Instructions are calls on typed virtual registers, and Go's own loops and
// functions serve as the macro language:
//
//	k := ptx.NewKernel("double", target)
//	x, n := k.Param(ptx.U64), k.Param(ptx.S32)
//	i := k.Block(0).MulAdd(256, k.Thread())
//	k.If(i.Lt(n), func() {
//		at := x.Index(i, 4).At(0)
//		k.Store(at, k.Load(ptx.F32, at).Mul(2))
//	})
//	text, err := k.Text()
//
// A Kernel refuses an instruction that its [Target] lacks and operands of the
// wrong type. Such errors collect, each with the line that caused it, and
// [Kernel.Text] returns them. The text declares the lowest PTX version that
// covers its instructions, so that old drivers load it.
//
// Floating-point sums and products carry an explicit rounding mode, which stops
// the assembler from contracting them. Ask for [MulAdd] to get a fused one.
package ptx
