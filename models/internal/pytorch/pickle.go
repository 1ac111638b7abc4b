package pytorch

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// A pickle is a program for a stack machine, whose instructions may import and call
// anything. This machine only builds values. What a name or a call stands for is
// up to the functions global and call, which know a state dict and refuse the rest.

// The values, beside nil, bool, int64, string and the types of state.go.
type (
	tuple []any
	// A dict keeps the items whose keys are strings, which are all that a state dict has.
	dict map[string]any
	// An ignored value is a list or a float, which no tensor needs.
	ignored struct{}
)

// The opcodes that torch.save writes in protocols 2 to 5, as Python's pickletools lists them.
const (
	opMark            = '('
	opEmptyTuple      = ')'
	opStop            = '.'
	opBinFloat        = 'G'
	opBinInt          = 'J'
	opBinInt1         = 'K'
	opBinInt2         = 'M'
	opNone            = 'N'
	opBinPersID       = 'Q'
	opReduce          = 'R'
	opBinUnicode      = 'X'
	opEmptyList       = ']'
	opAppend          = 'a'
	opBuild           = 'b'
	opGlobal          = 'c'
	opAppends         = 'e'
	opBinGet          = 'h'
	opLongBinGet      = 'j'
	opBinPut          = 'q'
	opLongBinPut      = 'r'
	opSetItem         = 's'
	opTuple           = 't'
	opSetItems        = 'u'
	opEmptyDict       = '}'
	opProto           = 0x80
	opTuple1          = 0x85
	opTuple2          = 0x86
	opTuple3          = 0x87
	opNewTrue         = 0x88
	opNewFalse        = 0x89
	opLong1           = 0x8a
	opShortBinUnicode = 0x8c
	opStackGlobal     = 0x93
	opMemoize         = 0x94
	opFrame           = 0x95
)

// operandBytes gives the size of the little-endian number that follows an opcode.
var operandBytes = [256]int{
	opProto: 1, opBinInt1: 1, opBinGet: 1, opBinPut: 1, opLong1: 1, opShortBinUnicode: 1, opBinInt2: 2,
	opBinInt: 4, opBinUnicode: 4, opLongBinGet: 4, opLongBinPut: 4, opBinFloat: 8, opFrame: 8,
}

// maxString bounds the work of using one string again and again as a key.
const maxString = 4096

type machine struct {
	code  []byte // what is left of it
	stack []any
	marks []int // heights of the stack
	memo  map[int64]any
	err   error // the first error; the step that hits it goes on with zero values
}

// unpickle returns the value that code builds.
func unpickle(code []byte) (any, error) {
	m := machine{code: code, memo: map[int64]any{}}
	for m.err == nil {
		at := len(code) - len(m.code)
		if op := byte(m.number(1)); op != opStop {
			m.step(op, m.number(operandBytes[op]))
		} else if result := m.pop(1)[0]; m.err == nil {
			return result, nil
		}
		if m.err != nil {
			m.err = fmt.Errorf("at byte %d of the pickle: %w", at, m.err)
		}
	}
	return nil, m.err
}

func (m *machine) step(op byte, operand int64) {
	switch op {
	case opProto, opFrame:
	case opMark:
		m.marks = append(m.marks, len(m.stack))
	case opNone:
		m.push(nil, nil)
	case opNewTrue, opNewFalse:
		m.push(op == opNewTrue, nil)
	case opBinInt1, opBinInt2:
		m.push(operand, nil)
	case opBinInt:
		m.push(int64(int32(operand)), nil) // it is signed
	case opLong1:
		m.push(m.long(int(operand)))
	case opBinUnicode, opShortBinUnicode:
		if operand > maxString {
			m.fail(fmt.Errorf("a string has %d bytes, and the limit is %d", operand, maxString))
		}
		m.push(string(m.read(int(operand))), nil)
	case opBinFloat, opEmptyList:
		m.push(ignored{}, nil)
	case opEmptyDict:
		m.push(dict{}, nil)
	case opEmptyTuple:
		m.push(tuple{}, nil)
	case opTuple1, opTuple2, opTuple3:
		m.push(m.pop(int(op-opTuple1)+1), nil)
	case opTuple:
		m.push(m.popToMark(), nil)
	case opAppend, opBuild: // what is built is a state dict's _metadata
		m.pop(1)
	case opAppends:
		m.popToMark()
	case opSetItem:
		m.setItems(m.pop(2))
	case opSetItems:
		m.setItems(m.popToMark())
	case opBinPut, opLongBinPut:
		m.memo[operand] = m.top()
	case opMemoize:
		m.memo[int64(len(m.memo))] = m.top()
	case opBinGet, opLongBinGet:
		v, ok := m.memo[operand]
		m.push(v, nil)
		if !ok {
			m.fail(fmt.Errorf("the memo has no entry %d", operand))
		}
	case opGlobal:
		m.push(global(m.line(), m.line()))
	case opStackGlobal:
		names := m.pop(2)
		m.push(global(item[string](names, 0), item[string](names, 1)))
	case opBinPersID:
		m.push(newStorage(item[tuple](m.pop(1), 0)))
	case opReduce:
		v := m.pop(2)
		m.push(call(item[name](v, 0), item[tuple](v, 1)))
	default:
		m.fail(fmt.Errorf("the opcode %#02x does not occur in a state dict", op))
	}
}

func (m *machine) fail(err error) { m.err = cmp.Or(m.err, err) }

func (m *machine) read(n int) (b []byte) {
	if n < 0 || n > len(m.code) {
		m.fail(errors.New("it is cut short"))
		return nil
	}
	b, m.code = m.code[:n], m.code[n:]
	return b
}

func (m *machine) number(size int) int64 {
	var word [8]byte
	copy(word[:], m.read(size))
	return int64(binary.LittleEndian.Uint64(word[:]))
}

func (m *machine) long(size int) (int64, error) {
	if size > 8 {
		return 0, errors.New("an integer does not fit 64 bits")
	}
	unused := 64 - 8*size
	return m.number(size) << unused >> unused, nil
}

func (m *machine) line() string {
	line := m.read(bytes.IndexByte(m.code, '\n'))
	m.read(1)
	return string(line)
}

func (m *machine) push(v any, err error) {
	m.stack = append(m.stack, v)
	m.fail(err)
}

func (m *machine) pop(n int) tuple {
	rest := len(m.stack) - n
	if rest < 0 || len(m.marks) > 0 && rest < m.marks[len(m.marks)-1] {
		m.fail(errors.New("the stack is empty"))
		return make(tuple, n)
	}
	values := slices.Clone(m.stack[rest:])
	m.stack = m.stack[:rest]
	return values
}

func (m *machine) top() any {
	v := m.pop(1)[0]
	m.push(v, nil)
	return v
}

func (m *machine) popToMark() tuple {
	last := len(m.marks) - 1
	if last < 0 {
		m.fail(errors.New("a mark is missing"))
		return nil
	}
	values := m.pop(len(m.stack) - m.marks[last])
	m.marks = m.marks[:last]
	return values
}

func (m *machine) setItems(pairs tuple) {
	d, ok := m.top().(dict)
	if !ok || len(pairs)%2 != 0 {
		m.fail(errors.New("items are set on something that is no dict"))
		return
	}
	for pair := range slices.Chunk(pairs, 2) {
		if key, ok := pair[0].(string); ok {
			d[key] = pair[1]
		}
	}
}

// item returns element i of t if there is one of type T, and otherwise zero.
func item[T any](t tuple, i int) (v T) {
	if i < len(t) {
		v, _ = t[i].(T)
	}
	return v
}
