package tile

import "github.com/heddle-ml/heddle/ptx"

// Int8x4 is the element of an int8 operand: a word that holds four consecutive values of K.
// Every unit multiplies whole words, so the tiles and copies of 32-bit elements serve int8 as
// they are. K is counted in words, and the sums are S32.
const Int8x4 = ptx.S32

// multiplied returns the type that instructions see in operands of a type.
func multiplied(elem ptx.Type) ptx.Type {
	if elem == Int8x4 {
		return ptx.S8
	}
	return elem
}

// addDot adds the dot product of two words to the Var sum. Without dp4a that takes four
// multiply-adds, and ptxas shares the unpacked bytes among all the sums.
func (m *MMA) addDot(sum, a, b ptx.Reg) {
	a, b = a.As(ptx.S32), b.As(ptx.S32)
	if m.unit == ptx.DP4A {
		sum.Assign(ptx.DotBytes, a, b, sum)
		return
	}
	for bit := 0; bit < 32; bit += 8 {
		sum.Assign(ptx.MulAdd, m.kern.Do(ptx.Field, a, bit, 8), m.kern.Do(ptx.Field, b, bit, 8), sum)
	}
}

// CanContinue reports whether a sum of int8 matmuls on a target can go on with matmuls of
// floats. The two atoms must hold their results in the same registers.
func CanContinue(t ptx.Target, floats ptx.Type) bool {
	integers, after := FastestMainloop(t, Int8x4), FastestMainloop(t, floats)
	return integers.OnCUDACores() == after.OnCUDACores()
}
