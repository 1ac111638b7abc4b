package tile

import "github.com/heddle-ml/heddle/ptx"

// An atom is the smallest matmul that a matrix unit performs: m×k by n×k into m×n. A team of
// threads performs it together: one warp, or for wgmma a warpgroup of four. The layouts of
// tensor cores are those of the PTX ISA's sections on matrix fragments.
type atom struct {
	unit    ptx.Unit
	elems   []ptx.Type // the types of operands that have these layouts
	m, n, k int
	a, b, c layout
	aT, bT  layout // for operands that run along M or N in memory, where these differ

	// ldmatrix says that operands are in the layout of that instruction. A result is
	// too, so it can be the next matmul's first 16-bit operand without leaving its threads.
	ldmatrix bool
}

var (
	// Four lanes share a row and hold two columns each.
	quads = bases{{0, 2}, {0, 4}, {1, 0}, {2, 0}, {4, 0}}
	// Four lanes share a row and hold one column each.
	quadsOfWords = bases{{0, 1}, {0, 2}, {1, 0}, {2, 0}, {4, 0}}
	// The four warps of a warpgroup hold 16 rows each.
	quadsOfGroup = append(quads[:5:5], coord{16, 0}, coord{32, 0})
	// A thread holds 4×4 elements, so it reads 16 bytes along either axis.
	square = bases{{0, 1}, {0, 2}, {1, 0}, {2, 0}}

	halves = []ptx.Type{ptx.F16, ptx.BF16}
	all    = []ptx.Type{ptx.F16, ptx.BF16, ptx.F32, Int8x4}
	words  = []ptx.Type{Int8x4}
)

// atoms has no rows for dp4a, which takes the layouts of FMA.
var atoms = []atom{{
	unit: ptx.FMA, elems: all, m: 16, n: 32, k: 4,
	a: layout{bases{{}, {}, {}, {4, 0}, {8, 0}}, square},
	b: layout{bases{{4, 0}, {8, 0}, {16, 0}, {}, {}}, square},
	c: layout{bases{{0, 4}, {0, 8}, {0, 16}, {4, 0}, {8, 0}}, square},
}, {
	unit: ptx.FMA, elems: all, m: 32, n: 16, k: 4, // for a small N, as in LoRA
	a: layout{bases{{}, {}, {4, 0}, {8, 0}, {16, 0}}, square},
	b: layout{bases{{4, 0}, {8, 0}, {}, {}, {}}, square},
	c: layout{bases{{0, 4}, {0, 8}, {4, 0}, {8, 0}, {16, 0}}, square},
}, {
	// One instruction performs four 8×8 matmuls, selected by lane bits 2 and 3. Their rows
	// interleave in groups of four, so that half a warp reads eight consecutive rows, which
	// the swizzle spreads over all banks.
	unit: ptx.M8N8K4, elems: []ptx.Type{ptx.F16}, m: 16, n: 16, k: 4,
	a:  layout{bases{{1, 0}, {2, 0}, {4, 0}, {}, {8, 0}}, bases{{0, 1}, {0, 2}}},
	b:  layout{bases{{1, 0}, {2, 0}, {}, {4, 0}, {8, 0}}, bases{{0, 1}, {0, 2}}},
	aT: layout{bases{{0, 1}, {0, 2}, {4, 0}, {}, {8, 0}}, bases{{1, 0}, {2, 0}}},
	bT: layout{bases{{0, 1}, {0, 2}, {}, {4, 0}, {8, 0}}, bases{{1, 0}, {2, 0}}},
	c:  layout{bases{{1, 0}, {0, 2}, {4, 0}, {0, 4}, {8, 0}}, bases{{0, 1}, {2, 0}, {0, 8}}},
}, {
	unit: ptx.M16N8K8, elems: halves, m: 16, n: 8, k: 8, ldmatrix: true,
	a: layout{quads, bases{{0, 1}, {8, 0}}},
	b: layout{quads, bases{{0, 1}}},
	c: layout{quads, bases{{0, 1}, {8, 0}}},
}, {
	// TF32. Counted in bytes, the operands lie as those of m16n8k16 do.
	unit: ptx.M16N8K8, elems: []ptx.Type{ptx.F32}, m: 16, n: 8, k: 8, ldmatrix: true,
	a: layout{quadsOfWords, bases{{8, 0}, {0, 4}}},
	b: layout{quadsOfWords, bases{{0, 4}}},
	c: layout{quads, bases{{0, 1}, {8, 0}}},
}, {
	unit: ptx.M16N8K16, elems: halves, m: 16, n: 8, k: 16, ldmatrix: true,
	a: layout{quads, bases{{0, 1}, {8, 0}, {0, 8}}},
	b: layout{quads, bases{{0, 1}, {0, 8}}},
	c: layout{quads, bases{{0, 1}, {8, 0}}},
}, {
	// One instruction covers a whole row of atoms, and reads b from shared memory.
	unit: ptx.WGMMA, elems: halves, m: 64, n: 8, k: 16, ldmatrix: true,
	a: layout{quadsOfGroup, bases{{0, 1}, {8, 0}, {0, 8}}},
	c: layout{quadsOfGroup, bases{{0, 1}, {8, 0}}},
}, {
	unit: ptx.M8N8K16, elems: words, m: 8, n: 8, k: 4, ldmatrix: true,
	a: layout{quadsOfWords, nil},
	b: layout{quadsOfWords, nil},
	c: layout{quads, bases{{0, 1}}},
}, {
	unit: ptx.M16N8K32, elems: words, m: 16, n: 8, k: 8, ldmatrix: true,
	a: layout{quadsOfWords, bases{{8, 0}, {0, 4}}},
	b: layout{quadsOfWords, bases{{0, 4}}},
	c: layout{quads, bases{{0, 1}, {8, 0}}},
}, {
	unit: ptx.WGMMA, elems: words, m: 64, n: 8, k: 8, ldmatrix: true,
	c: layout{quadsOfGroup, bases{{0, 1}, {8, 0}}},
}}

// team returns the number of threads that make the matmul together.
func (a *atom) team() int { return 1 << len(a.c.thread) }
