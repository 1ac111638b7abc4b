package tensor

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/heddle-ml/heddle/internal/ir"
)

var errNil = errors.New("tensor: cannot read a nil tensor")

// data returns where t's value is, if it has been computed.
func (t *Tensor) data() (io.ReaderAt, error) {
	if t == nil {
		return nil, errNil
	}
	switch def := t.node().Def(); {
	case def.Op == ir.OpLeaf && def.Data != nil:
		return def.Data, nil
	case def.Op == ir.OpVar:
		if err := def.Var.Check(t.node()); err != nil {
			return nil, fmt.Errorf("tensor: %w", err)
		}
		buffer, init := def.Var.Storage()
		if buffer != nil {
			return buffer, nil
		}
		if init != nil {
			return firstValue(def.Var, (*Tensor)(init))
		}
		return nil, fmt.Errorf("tensor: variable %q has been freed", def.Var.Name())
	}
	return nil, fmt.Errorf("tensor: %v has no value yet; pass it to a device's Run first", t.node())
}

// firstValue returns the value of v, which no device has initialised from init yet.
func firstValue(v *ir.Var, init *Tensor) (io.ReaderAt, error) {
	switch def := init.node().Def(); {
	case def.Op == ir.OpLeaf || def.Op == ir.OpVar:
		return init.data()
	case def.Op == ir.OpConst && math.Float64bits(float64(def.Attr.(ir.Constant))) == 0:
		return zeroBytes{}, nil
	case ir.Evaluate == nil:
		return nil, fmt.Errorf("tensor: the first value of variable %q has to be computed; import package jit", v.Name())
	}
	raw, err := ir.Evaluate(init.node())
	if err != nil {
		return nil, fmt.Errorf("tensor: computing the first value of variable %q: %w", v.Name(), err)
	}
	// A device then starts from the very bits that were read, which its own arithmetic might not give.
	data := bytes.NewReader(raw)
	v.ReplaceInit(init.node(), leaf(init.DType(), init.shape(), data).node())
	return data, nil
}

// zeroBytes reads as zeros, so that saving a new optimiser's state keeps no memory.
type zeroBytes struct{}

func (zeroBytes) ReadAt(p []byte, _ int64) (int, error) {
	clear(p)
	return len(p), nil
}

// checkCurrent fails if t is a Var's value, and another goroutine has updated the Var while t was read.
func (t *Tensor) checkCurrent() error {
	if v := t.node().Def().Var; v != nil {
		if err := v.Check(t.node()); err != nil {
			return fmt.Errorf("tensor: %w", err)
		}
	}
	return nil
}

// ReadAt reads a part of what [Tensor.Bytes] returns, so that a large tensor can be streamed.
// It implements [io.ReaderAt].
func (t *Tensor) ReadAt(p []byte, offset int64) (int, error) {
	data, err := t.data()
	if err != nil {
		return 0, err
	}
	n, err := io.NewSectionReader(data, 0, int64(t.node().Bytes())).ReadAt(p, offset)
	if err := t.checkCurrent(); err != nil {
		return 0, err
	}
	return n, err
}

// Bytes returns a copy of t's elements, row-major and little-endian. It waits
// for the run that computes t, and fails if there has been none. The value of a
// new [Var] needs no run.
func (t *Tensor) Bytes() ([]byte, error) {
	data, err := t.data()
	if err != nil {
		return nil, err
	}
	raw := make([]byte, t.node().Bytes())
	if n, err := data.ReadAt(raw, 0); err != nil && (err != io.EOF || n < len(raw)) {
		return nil, fmt.Errorf("tensor: reading %v: %w", t.node(), err)
	}
	if err := t.checkCurrent(); err != nil {
		return nil, err
	}
	return raw, nil
}

// ToSlice returns a copy of t's elements in row-major order, as [Tensor.Bytes] does. T must
// match the dtype, but float32 reads any float dtype.
func ToSlice[T Element](t *Tensor) ([]T, error) {
	if t == nil {
		return nil, errNil
	}
	have, want := t.DType(), dtypeOf[T]()
	if have != want && (want != F32 || !have.IsFloat()) {
		return nil, fmt.Errorf("tensor: cannot read %v as %T; cast it first", t.node(), *new(T))
	}
	raw, err := t.Bytes()
	if err != nil {
		return nil, err
	}
	values := make([]T, t.Size())
	if wide, ok := any(values).([]float32); ok && have != F32 {
		for i := range wide {
			wide[i] = float32(ir.DType(have).Decode(raw[i*have.Bytes():]))
		}
		return values, nil
	}
	_, err = binary.Decode(raw, binary.LittleEndian, values)
	return values, err
}

// Item returns the only element of t, as [ToSlice] does.
func Item[T Element](t *Tensor) (v T, err error) {
	if t != nil && t.Size() != 1 {
		return v, fmt.Errorf("tensor: %v is not one element", t.node())
	}
	values, err := ToSlice[T](t)
	if err != nil {
		return v, err
	}
	return values[0], nil
}

// Free releases the device memory of a computed tensor once queued work is
// done, without waiting for the garbage collector. Using t afterwards is an
// error. It does nothing to a tensor that holds no device memory of its own.
func (t *Tensor) Free() {
	if buffer, ok := t.node().Def().Data.(ir.Buffer); ok {
		buffer.Free()
	}
}
