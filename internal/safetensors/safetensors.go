// Package safetensors reads and writes Hugging Face's file format for tensors:
// the length of a JSON header, the header, and the tensors' bytes end to end.
package safetensors

import (
	"fmt"
	"math"

	"github.com/heddle-ml/heddle/internal/ir"
)

const (
	maxHeader   = 100_000_000 // the format's own limit
	metadataKey = "__metadata__"
)

// A DType is the format's name for an element type, such as "BF16".
type DType string

var dtypes = map[DType]struct {
	bytes int64
	ir    ir.DType // 0 if tensors have no such type
}{
	"BOOL": {1, ir.Bool}, "U8": {1, ir.U8}, "I8": {1, ir.I8},
	"F8_E4M3": {1, 0}, "F8_E5M2": {1, 0}, "F8_E8M0": {1, 0},
	"F16": {2, ir.F16}, "BF16": {2, ir.BF16}, "I16": {2, 0}, "U16": {2, 0},
	"F32": {4, ir.F32}, "I32": {4, ir.I32}, "U32": {4, 0},
	"F64": {8, 0}, "I64": {8, 0}, "U64": {8, 0}, "C64": {8, 0},
}

// DTypeOf returns the format's name for t.
func DTypeOf(t ir.DType) DType {
	for name, d := range dtypes {
		if d.ir == t && t.Valid() {
			return name
		}
	}
	return ""
}

// IR returns heddle's dtype for d, if there is one.
func (d DType) IR() (ir.DType, bool) { return dtypes[d].ir, dtypes[d].ir.Valid() }

// Info describes a tensor, whose elements are row-major and little-endian.
type Info struct {
	Name  string
	DType DType
	Shape []int
}

// Size returns the tensor's length in bytes.
func (t Info) Size() (int64, error) {
	size := dtypes[t.DType].bytes
	if size == 0 {
		return 0, fmt.Errorf("tensor %.100q has the unknown dtype %.20q", t.Name, t.DType)
	}
	for _, n := range t.Shape {
		if n < 0 || n > 0 && size > math.MaxInt64/int64(n) {
			return 0, fmt.Errorf("tensor %.100q has an impossible size of %d along an axis", t.Name, n)
		}
		size *= int64(n)
	}
	return size, nil
}

// entry is a tensor's record in the header. Its offsets count from the header's end.
type entry struct {
	DType   DType   `json:"dtype"`
	Shape   []int   `json:"shape"`
	Offsets []int64 `json:"data_offsets"`
}
