package gen

import (
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// This file has what the kernels of ir.OpChunkScan and ir.OpChunkGrad share.

const (
	chunkWarps     = 4
	chunkRows      = 16 * chunkWarps
	chunkWidthStep = 32 // which every atom divides
)

// chunkWidth pads the size of a key or a value.
func chunkWidth(size int) int { return ceilDiv(size, chunkWidthStep) * chunkWidthStep }

// chunkMatrices describes a slot that holds a matrix for each chunk and head.
type chunkMatrices struct {
	elem                      ptx.Type
	chunks, heads, rows, cols int
	interleaved               bool // whether the axis of the rows comes before that of the heads
}

func (m chunkMatrices) declare(k *tile.Kernel, slot int) tile.Matrix {
	rows, heads := tile.Axis{Size: m.rows, Stride: m.cols}, tile.Axis{Size: m.heads, Stride: m.rows * m.cols}
	if m.interleaved {
		rows.Stride, heads.Stride = m.heads*m.cols, m.cols
	}
	chunks := tile.Axis{Size: m.chunks, Stride: m.heads * m.rows * m.cols}
	return k.Matrix(tile.Place{Slot: slot}, m.elem, rows, tile.Axis{Size: m.cols, Stride: 1}, heads, chunks)
}

// A chunkWindow is a part of the matrix that an input has for one chunk and head.
type chunkWindow struct {
	slot, row, col, rows, cols int
	asOperand                  bool
}

// in returns the window of w's size that starts at (row, col) of m.
func (w chunkWindow) in(m tile.Matrix, row, col ptx.Reg) tile.Window {
	window := m.Window(row, col, w.rows, w.cols)
	if w.asOperand {
		return window.AsOperand()
	}
	return window
}
