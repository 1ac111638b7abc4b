package gguf

import (
	"cmp"
	"maps"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/heddle-ml/heddle/internal/ir"
)

// A Type is a way to store a tensor's elements. The values are the format's.
type Type uint32

// The types that can be read. codecs has llama.cpp's names for them.
const (
	F32   Type = 0
	F16   Type = 1
	Q4    Type = 2
	Q4Min Type = 3
	Q5    Type = 6
	Q5Min Type = 7
	Q8    Type = 8
	Q2K   Type = 10
	Q3K   Type = 11
	Q4K   Type = 12
	Q5K   Type = 13
	Q6K   Type = 14
	IQ4NL Type = 20
	IQ4XS Type = 23
	BF16  Type = 30
	MXFP4 Type = 39
)

// A codec stores blocks of so many values in so many bytes, which start as zeros.
type codec struct {
	name          string
	values, bytes int
	encode        func(block []byte, x []float32) // nil for F32, and for the types that are only read
	wider         Type                            // the fallback for rows that its blocks do not divide
}

var codecs = map[Type]codec{
	F32:  {"F32", 1, 4, nil, F32},
	F16:  {"F16", 1, 2, func(b []byte, x []float32) { le.PutUint16(b, ir.ToF16(x[0])) }, F16},
	BF16: {"BF16", 1, 2, func(b []byte, x []float32) { le.PutUint16(b, ir.ToBF16(x[0])) }, BF16},
	Q8:   {"Q8_0", 32, 34, encodeQ8, F16},
	Q4K:  {"Q4_K", 256, 144, encodeQ4K, Q8},
	Q6K:  {"Q6_K", 256, 210, encodeQ6K, Q8},

	Q4: {name: "Q4_0", values: 32, bytes: 18}, Q4Min: {name: "Q4_1", values: 32, bytes: 20},
	Q5: {name: "Q5_0", values: 32, bytes: 22}, Q5Min: {name: "Q5_1", values: 32, bytes: 24},
	Q2K: {name: "Q2_K", values: 256, bytes: 84}, Q3K: {name: "Q3_K", values: 256, bytes: 110}, Q5K: {name: "Q5_K", values: 256, bytes: 176},
	IQ4NL: {name: "IQ4_NL", values: 32, bytes: 18}, IQ4XS: {name: "IQ4_XS", values: 256, bytes: 136}, MXFP4: {name: "MXFP4", values: 32, bytes: 17},
}

// otherTypes names those that cannot be read, for messages.
var otherTypes = map[Type]string{
	9: "Q8_1", 15: "Q8_K", 16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S", 21: "IQ3_S", 22: "IQ2_S", 24: "I8", 25: "I16", 26: "I32",
	27: "I64", 28: "F64", 29: "IQ1_M", 34: "TQ1_0", 35: "TQ2_0", 40: "NVFP4", 41: "Q1_0",
}

func (t Type) String() string { return cmp.Or(codecs[t].name, otherTypes[t], strconv.Itoa(int(t))) }

// TypeNamed returns the type that [Type.String] gave a name, which must be one that can be read.
func TypeNamed(name string) Type {
	for t, c := range codecs {
		if c.name == name {
			return t
		}
	}
	panic("gguf: there is no type " + name)
}

func readable() string {
	var names []string
	for _, t := range slices.Sorted(maps.Keys(codecs)) {
		names = append(names, t.String())
	}
	return strings.Join(names, ", ")
}

// Block returns the elements and the bytes of one block, or zeros if t cannot be read.
func (t Type) Block() (values, bytes int) { return codecs[t].values, codecs[t].bytes }

func (t Type) bytes(values int) int { return values / codecs[t].values * codecs[t].bytes }

// Fitting returns t or, if its blocks do not divide rows of the given width, the
// next more exact type whose blocks do.
func (t Type) Fitting(width int) Type {
	for width%codecs[t].values != 0 {
		t = codecs[t].wider
	}
	return t
}

// Encode converts whole blocks of little-endian float32s, on all cores.
func (t Type) Encode(raw []byte) []byte {
	if t == F32 {
		return raw
	}
	c := codecs[t]
	blocks, workers := len(raw)/4/c.values, runtime.GOMAXPROCS(0)
	out := make([]byte, blocks*c.bytes)
	var wg sync.WaitGroup
	for worker := range workers {
		wg.Go(func() {
			x := make([]float32, c.values)
			for block := worker * blocks / workers; block < (worker+1)*blocks/workers; block++ {
				for i := range x {
					x[i] = math.Float32frombits(le.Uint32(raw[4*(block*c.values+i):]))
				}
				c.encode(out[block*c.bytes:], x)
			}
		})
	}
	wg.Wait()
	return out
}
