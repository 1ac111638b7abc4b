package ptx

import "strconv"

// A Product describes an MMA instruction of the tensor cores, which adds a·b to
// accumulators. Those are fp32, or 32-bit integers for operands of S8.
type Product struct {
	Unit Unit
	Elem Type // F16, BF16, S8, or for M16N8K8 F32, whose operands come from RoundTF32

	// An operand's consecutive elements normally run along K. M8N8K4, and WGMMA
	// from shared memory, also take floats whose elements run along M or N.
	TransA, TransB bool
}

type mmaKey struct {
	unit Unit
	elem Type
}

// mmaForms has each pair of a unit and a type that exists, with the number of
// registers that one thread holds of each operand.
var mmaForms = map[mmaKey]struct {
	a, b, acc int
	needs     requirement
}{
	{M8N8K4, F16}:    {2, 2, 8, requirement{volta, 64}},
	{M16N8K8, F16}:   {2, 1, 4, sm75},
	{M16N8K8, BF16}:  {2, 1, 4, sm80},
	{M16N8K8, F32}:   {4, 2, 4, sm80},
	{M16N8K16, F16}:  {4, 2, 4, sm80},
	{M16N8K16, BF16}: {4, 2, 4, sm80},
	{M8N8K16, S8}:    {1, 1, 2, sm75},
	{M16N8K32, S8}:   {4, 2, 4, sm80},
	{WGMMA, S8}:      {4, 0, 0, sm90a},
	{WGMMA, F16}:     {4, 0, 0, sm90a},
	{WGMMA, BF16}:    {4, 0, 0, sm90a},
}

// Sum returns the type of p's accumulators.
func (p Product) Sum() Type {
	if p.Elem == S8 {
		return S32
	}
	return F32
}

func (k *Kernel) requireProduct(p Product, acc []Reg) {
	k.require(p.Unit.String()+" on "+p.Elem.String(), mmaForms[mmaKey{p.Unit, p.Elem}].needs)
	for _, r := range acc {
		if !r.mutable || r.typ != p.Sum() {
			k.Errorf("accumulators must be %s registers from Var", p.Sum())
			break
		}
	}
}

// MMA emits mma.sync, a matmul by one warp. The registers of a and b hold four bytes, two 16-bit
// elements or one of TF32 each, in the layouts of the PTX ISA's sections on matrix fragments.
func (k *Kernel) MMA(p Product, acc, a, b []Reg) {
	row := mmaForms[mmaKey{p.Unit, p.Elem}]
	if row.b == 0 || len(a) != row.a || len(b) != row.b || len(acc) != row.acc || p.Unit != M8N8K4 && (p.TransA || p.TransB) {
		k.Errorf("mma has no form %+v with %d, %d and %d registers", p, len(acc), len(a), len(b))
		return
	}
	k.requireProduct(p, acc)
	elem := choose(p.Elem == F32, "tf32", p.Elem.String())
	k.begin(true)
	k.print("mma.sync.aligned.", p.Unit.String(), choose(p.TransA, ".col", ".row"), choose(p.TransB, ".row", ".col"),
		".", p.Sum().String(), ".", elem, ".", elem, ".", p.Sum().String(), " ")
	for i, rs := range [][]Reg{acc, a, b, acc} {
		k.print(choose(i > 0, ", ", ""))
		k.vector(rs, U32)
	}
	k.end()
}

// WarpgroupMMA emits wgmma, which starts a matmul of 64×16 by 16×N elements, for N =
// 2*len(acc); for S8, K is 32. The operand b is a 64-bit descriptor of shared memory, and a is either one such
// descriptor or four registers. Where the predicate add is false, the result replaces acc.
func (k *Kernel) WarpgroupMMA(p Product, acc, a []Reg, b Reg, add Operand) {
	inShared := len(a) == 1
	row, ok := mmaForms[mmaKey{p.Unit, p.Elem}]
	if !ok || p.Unit != WGMMA || len(acc) == 0 || len(acc)%4 != 0 || len(acc) > 128 || !inShared && (len(a) != row.a || p.TransA) ||
		p.Elem == S8 && (p.TransA || p.TransB || len(acc) > 12 && len(acc)%8 != 0) {
		k.Errorf("wgmma has no form %+v with %d and %d registers", p, len(acc), len(a))
		return
	}
	k.requireProduct(p, acc)
	k.begin(true)
	k.print("wgmma.mma_async.sync.aligned.m64n", strconv.Itoa(2*len(acc)), choose(p.Elem == S8, "k32.", "k16."),
		p.Sum().String(), ".", p.Elem.String(), ".", p.Elem.String(), " ")
	k.vector(acc, p.Sum())
	k.print(", ")
	if inShared {
		k.register(a[0], U64)
	} else {
		k.vector(a, U32)
	}
	k.print(", ")
	k.register(b, U64)
	k.print(", ")
	k.value(add, Pred)
	if p.Elem != S8 { // which takes neither signs nor transposes
		k.print(", 1, 1")
		if inShared {
			k.print(choose(p.TransA, ", 1", ", 0"))
		}
		k.print(choose(p.TransB, ", 1", ", 0"))
	}
	k.end()
}

// LoadMatrices reads n = 1, 2 or 4 matrices of 8×8 16-bit elements from shared
// memory. Lane 8i+r gives the address of row r of matrix i; lane 4r+c receives,
// in register i, elements 2c and 2c+1 of that row, or of that column if trans.
func (k *Kernel) LoadMatrices(n int, trans bool, row Addr) []Reg {
	rs := k.regList(U32, n)
	k.matrices("ldmatrix", sm75, n, trans)
	k.vector(rs, U32)
	k.print(", ")
	k.operand(row, 's', 0)
	k.end()
	return rs
}

// StoreMatrices is the inverse of LoadMatrices.
func (k *Kernel) StoreMatrices(trans bool, row Addr, values ...Reg) {
	k.matrices("stmatrix", sm90, len(values), trans)
	k.operand(row, 's', 0)
	k.print(", ")
	k.vector(values, U32)
	k.end()
}

func (k *Kernel) matrices(name string, needs requirement, n int, trans bool) {
	k.require(name, needs)
	if n != 1 && n != 2 && n != 4 {
		k.Errorf("%s moves 1, 2 or 4 matrices, not %d", name, n)
	}
	k.begin(true)
	k.print(name, ".sync.aligned.m8n8.x", strconv.Itoa(n), choose(trans, ".trans", ""), ".shared.b16 ")
}

func choose(cond bool, yes, no string) string {
	if cond {
		return yes
	}
	return no
}
