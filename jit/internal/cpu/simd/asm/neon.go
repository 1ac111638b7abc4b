package main

import (
	"bytes"
	"fmt"
	"strings"
)

// A neon prints the matmul's micro-kernels for arm64, which avo does not know.
// Sums are in V0 to V23, a row of B in V24 to V27, and A's elements in the rest.
type neon struct {
	table
	text bytes.Buffer
}

func neonFiles() error {
	n := &neon{table: table{name: "neon", lanes: 4, vectors: 4}}
	n.text.WriteString(header + "#include \"go_asm.h\"\n#include \"textflag.h\"\n")
	n.microKernels("Multiply", "multiply", stripRows, n.multiply)
	return n.write("arm64", n.text.Bytes())
}

func (n *neon) line(format string, args ...any) { fmt.Fprintf(&n.text, "\t"+format+"\n", args...) }
func (n *neon) label(name string)               { fmt.Fprintf(&n.text, "\n%s:\n", name) }

// list names count consecutive vectors.
func list(first, count int) string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("V%d.S4", first+i)
	}
	return "[" + strings.Join(names, ", ") + "]"
}

func (n *neon) multiply(symbol string, rows, vectors int) {
	const b, element = 24, 28 // vector registers
	const aRow = 8            // the general register that points into A's first row
	fmt.Fprintf(&n.text, "\n// func %s(a *microArgs)\nTEXT ·%[1]s(SB), NOSPLIT, $0-8\n", symbol)
	n.line("MOVD a+0(FP), R0")
	for i, stride := range []string{"aStride", "aKStride", "bKStride", "cStride"} {
		n.line("MOVD microArgs_%s(R0), R%d", stride, 1+i)
		n.line("LSL $2, R%d", 1+i)
	}
	n.line("MOVD microArgs_b(R0), R5")
	n.line("MOVD microArgs_c(R0), R6")
	n.line("MOVD microArgs_kSize(R0), R7")
	n.line("MOVD microArgs_a(R0), R%d", aRow)
	for i := 1; i < rows; i++ {
		n.line("ADD R1, R%d, R%d", aRow+i-1, aRow+i)
	}
	for i := range rows * vectors {
		n.line("VEOR V%d.B16, V%[1]d.B16, V%[1]d.B16", i)
	}

	n.label("kSize")
	n.line("VLD1.P (R5)(R3), %s", list(b, vectors))
	for i := range rows {
		n.line("VLD1R.P (R%d)(R2), %s", aRow+i, list(element+i%4, 1))
		for j := range vectors {
			n.line("VFMLA V%d.S4, V%d.S4, V%d.S4", b+j, element+i%4, i*vectors+j)
		}
	}
	n.line("SUBS $1, R7")
	n.line("BGT kSize")

	n.line("MOVBU microArgs_add(R0), R7")
	n.line("CBZ R7, store")
	// Go's assembler has no vector addition of floats, so this adds 1·C.
	n.line("MOVD $0x3f800000, R7")
	n.line("VDUP R7, V%d.S4", element)
	n.line("MOVD R6, R5")
	for i := range rows {
		n.line("VLD1.P (R5)(R4), %s", list(b, vectors))
		for j := range vectors {
			n.line("VFMLA V%d.S4, V%d.S4, V%d.S4", b+j, element, i*vectors+j)
		}
	}
	n.label("store")
	for i := range rows {
		n.line("VST1.P %s, (R6)(R4)", list(i*vectors, vectors))
	}
	n.line("RET")
}
