package ptx

import "strconv"

// A Product is a tensor-core instruction, which adds a·b to fp32 accumulators.
type Product struct {
	Unit Unit
	Elem Type // F16 or BF16

	// An operand's consecutive elements normally run along K. M8N8K4, and WGMMA
	// from shared memory, also take operands whose elements run along M or N.
	TransA, TransB bool
}

// products gives the registers that one thread holds of each operand.
var products = [...]struct {
	a, b, acc int
	f16, bf16 needs
}{
	M8N8K4:   {2, 2, 8, needs{70, 64}, never},
	M16N8K8:  {2, 1, 4, sm75, sm80},
	M16N8K16: {4, 2, 4, sm80, sm80},
	WGMMA:    {4, 0, 0, sm90, sm90},
}

var never = needs{sm: -1}

func (k *Kernel) requireProduct(p Product, acc []Reg) {
	row := products[p.Unit]
	switch name := p.Unit.String(); {
	case p.Elem == F16:
		k.require(name, row.f16)
	case p.Elem == BF16 && row.bf16 != never:
		k.require(name+" on bf16", row.bf16)
	default:
		k.Errorf("%s has no form for %s", name, p.Elem)
	}
	for _, r := range acc {
		if !r.mutable || r.typ != F32 {
			k.Errorf("accumulators must be fp32 registers from Var")
			break
		}
	}
}

// MMA emits a product by one warp. The registers of a and b hold two elements
// each, laid out as the PTX ISA's sections on matrix fragments say.
func (k *Kernel) MMA(p Product, acc, a, b []Reg) {
	row := products[p.Unit]
	if row.b == 0 || len(a) != row.a || len(b) != row.b || len(acc) != row.acc || p.Unit != M8N8K4 && (p.TransA || p.TransB) {
		k.Errorf("mma has no form %+v with %d, %d and %d registers", p, len(acc), len(a), len(b))
		return
	}
	k.requireProduct(p, acc)
	k.begin(true)
	k.print("mma.sync.aligned.", p.Unit.String(), either(p.TransA, ".col", ".row"), either(p.TransB, ".row", ".col"),
		".f32.", p.Elem.String(), ".", p.Elem.String(), ".f32 ")
	for i, rs := range [][]Reg{acc, a, b, acc} {
		k.print(either(i > 0, ", ", ""))
		k.vector(rs, U32)
	}
	k.end()
}

// WarpgroupMMA starts a product of 64×16 by 16×N elements, for N = 2*len(acc).
// The operand b is a 64-bit descriptor of shared memory, and a is either one
// such descriptor or four registers. Where the predicate add is false, the
// product replaces acc.
func (k *Kernel) WarpgroupMMA(p Product, acc, a []Reg, b Reg, add Operand) {
	inShared := len(a) == 1
	if p.Unit != WGMMA || len(acc) == 0 || len(acc)%4 != 0 || len(acc) > 128 || !inShared && (len(a) != products[WGMMA].a || p.TransA) {
		k.Errorf("wgmma has no form %+v with %d and %d registers", p, len(acc), len(a))
		return
	}
	k.requireProduct(p, acc)
	k.begin(true)
	k.print("wgmma.mma_async.sync.aligned.m64n", strconv.Itoa(2*len(acc)), "k16.f32.", p.Elem.String(), ".", p.Elem.String(), " ")
	k.vector(acc, F32)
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
	k.print(", 1, 1")
	if inShared {
		k.print(either(p.TransA, ", 1", ", 0"))
	}
	k.print(either(p.TransB, ", 1", ", 0"))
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

func (k *Kernel) matrices(name string, needs needs, n int, trans bool) {
	k.require(name, needs)
	if n != 1 && n != 2 && n != 4 {
		k.Errorf("%s moves 1, 2 or 4 matrices, not %d", name, n)
	}
	k.begin(true)
	k.print(name, ".sync.aligned.m8n8.x", strconv.Itoa(n), either(trans, ".trans", ""), ".shared.b16 ")
}

func either(cond bool, yes, no string) string {
	if cond {
		return yes
	}
	return no
}
