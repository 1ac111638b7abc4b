package dataset

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/deprecated"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

func readParquet(name string, file *io.SectionReader, out sink) (err error) {
	at := place{file: name}
	damaged := func(cause any) error {
		return at.errorf("the Parquet data is damaged or not supported: %.200s", fmt.Sprint(cause))
	}
	defer func() {
		if v := recover(); v != nil { // parquet-go trusts the indices in the file
			err = damaged(v)
		}
	}()
	f, err := openParquet(file)
	if err != nil {
		return damaged(err)
	}
	a := assembler{out: out}
	root, err := a.buildNode(f.Root(), 0, 0, 0)
	if err != nil {
		return at.errorf("%w", err)
	}
	readGroup := func(rows parquet.Rows) error {
		buffer := make([]parquet.Row, 1)
		for end := false; !end; {
			n, err := rows.ReadRows(buffer)
			end = errors.Is(err, io.EOF)
			if !end && (err != nil || n == 0) {
				return damaged(err)
			}
			for _, row := range buffer[:n] {
				at.row++
				if err := a.send(root, row, at); err != nil {
					return err
				}
			}
		}
		return nil
	}
	for _, group := range f.RowGroups() {
		rows := group.Rows()
		if err := readGroup(rows); err != nil {
			return errors.Join(err, rows.Close())
		}
		if err := rows.Close(); err != nil {
			return damaged(err)
		}
	}
	return nil
}

// node is a column or a group of them.
type node struct {
	*parquet.Column
	children               []*node
	definition, repetition int // Parquet's levels for a value that is present here
	first, end             int // the range of leaf columns under this node
}

// assembler rebuilds nested rows from their columns. The library would rebuild
// them as Go maps, and lose the order of keys that a chat template shows.
type assembler struct {
	leaves [][]parquet.Value // what is left of the row, by column
	out    sink
	err    error // the first value of the JSON type that is invalid
}

// buildNode returns the tree of nodes for a column of the schema.
func (a *assembler) buildNode(c *parquet.Column, depth, definition, repetition int) (*node, error) {
	if depth > pyjson.MaxDepth {
		return nil, fmt.Errorf("the columns pass the limit of %d levels of nesting", pyjson.MaxDepth)
	}
	if depth > 0 && !c.Required() {
		definition++
	}
	if depth > 0 && c.Repeated() {
		repetition++
	}
	n := &node{Column: c, definition: definition, repetition: repetition, first: len(a.leaves)}
	if c.Leaf() {
		a.leaves = append(a.leaves, nil)
	}
	for _, column := range c.Columns() {
		child, err := a.buildNode(column, depth+1, definition, repetition)
		if err != nil {
			return nil, err
		}
		n.children = append(n.children, child)
	}
	n.end = len(a.leaves)
	return n, nil
}

// send rebuilds a row, and gives it to the sink.
func (a *assembler) send(root *node, row parquet.Row, at place) error {
	r := record{place: at, bytes: a.start(row)}
	if r.bytes > maxRow {
		return at.errorf("%w", errLongRow)
	}
	r.fields = a.object(root, columnValue)
	if a.err != nil {
		return at.errorf("%w", a.err)
	}
	return a.out.record(r)
}

// start begins a row, and returns its approximate size.
func (a *assembler) start(row parquet.Row) (bytes int) {
	for column, values := range row.Range {
		a.leaves[column] = values
		for _, v := range values {
			bytes += 8
			if v.Kind() == parquet.ByteArray {
				bytes += len(v.ByteArray())
			}
		}
	}
	return bytes
}

// object consumes the children of n, which are at the given depth.
func (a *assembler) object(n *node, depth structDepth) *pyjson.Object {
	o := new(pyjson.Object)
	for _, child := range n.children {
		o.Set(child.Name(), a.field(child, func() any {
			if child.Repeated() { // a list as early writers stored it
				return a.value(child, min(depth+1, deeper))
			}
			return a.value(child, depth)
		}))
	}
	return o
}

// field consumes the values of n by calling value for each: none, one, or a list if n is repeated.
func (a *assembler) field(n *node, value func() any) any {
	if n.first == n.end {
		return nil
	}
	list, next := []any{}, &a.leaves[n.first]
	if (*next)[0].DefinitionLevel() < n.definition {
		for i := n.first; i < n.end; i++ {
			a.leaves[i] = a.leaves[i][1:]
		}
		if n.Repeated() {
			return list
		}
		return nil
	}
	if !n.Repeated() {
		return value()
	}
	for len(list) == 0 || len(*next) > 0 && (*next)[0].RepetitionLevel() == n.repetition {
		list = append(list, value())
	}
	return list
}

// value consumes one value of n that is known to be present.
func (a *assembler) value(n *node, depth structDepth) any {
	if n.Leaf() {
		return a.leaf(n)
	}
	if len(n.children) != 1 || !n.children[0].Repeated() {
		return unpad(a.object(n, deeper), depth, a.out)
	}
	// A list is a group around a repeated group of one field. A map's has a key and a value.
	inner, itemDepth := n.children[0], min(depth+1, deeper)
	switch {
	case len(inner.children) == 1 && inner.Name() != "array" && !strings.HasSuffix(inner.Name(), "_tuple"):
		return a.field(inner, func() any { return a.object(inner, itemDepth).Get(inner.children[0].Name()) })
	case len(inner.children) == 2 && inner.Name() == "key_value":
		entries := new(pyjson.Object)
		a.field(inner, func() any {
			entry := a.object(inner, deeper)
			key, _ := asText(entry.Get("key"))
			entries.Set(key, entry.Get("value"))
			return nil
		})
		return entries
	}
	return a.field(inner, func() any { return a.value(inner, itemDepth) })
}

func (a *assembler) leaf(n *node) any {
	v := a.leaves[n.first][0]
	a.leaves[n.first] = a.leaves[n.first][1:]
	if t := n.Type().ConvertedType(); t == nil || *t != deprecated.Json {
		return scalar(v)
	}
	parsed, err := parseJSONValue(n.Path()[0], string(v.ByteArray()), a.out)
	a.err = cmp.Or(a.err, err)
	return parsed
}

func scalar(v parquet.Value) any {
	switch v.Kind() {
	case parquet.Boolean:
		return v.Boolean()
	case parquet.Int32:
		return int(v.Int32())
	case parquet.Int64:
		return int(v.Int64())
	case parquet.Float:
		return float64(v.Float())
	case parquet.Double:
		return v.Double()
	case parquet.ByteArray:
		return string(v.ByteArray())
	default:
		return nil // 96-bit and fixed-length values, which no kind of row uses
	}
}
