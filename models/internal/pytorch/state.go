package pytorch

import (
	"errors"
	"fmt"
	"slices"

	"github.com/heddle-ml/heddle/internal/safetensors"
)

// A name is one of the Python classes and functions that a state dict refers to.
type name string

const (
	orderedDict      name = "collections.OrderedDict"
	rebuildTensor    name = "torch._utils._rebuild_tensor_v2"
	rebuildParameter name = "torch._utils._rebuild_parameter"
)

type element struct {
	dtype safetensors.DType
	bytes int64
}

var storageTypes = map[name]element{
	"torch.DoubleStorage": {"F64", 8}, "torch.FloatStorage": {"F32", 4},
	"torch.HalfStorage": {"F16", 2}, "torch.BFloat16Storage": {"BF16", 2},
	"torch.LongStorage": {"I64", 8}, "torch.IntStorage": {"I32", 4}, "torch.ShortStorage": {"I16", 2},
	"torch.CharStorage": {"I8", 1}, "torch.ByteStorage": {"U8", 1}, "torch.BoolStorage": {"BOOL", 1},
}

func global(module, attribute string) (name, error) {
	n := name(module + "." + attribute)
	if _, ok := storageTypes[n]; !ok && n != orderedDict && n != rebuildTensor && n != rebuildParameter {
		return "", fmt.Errorf("it refers to %.100q, which is no part of a state dict, and heddle runs no code from a file", n)
	}
	return n, nil
}

// call returns what Python's call of a name would.
func call(function name, args tuple) (any, error) {
	switch {
	case function == orderedDict && len(args) == 0:
		return dict{}, nil
	case function == rebuildTensor:
		return newView(args)
	case function == rebuildParameter && item[*view](args, 0) != nil:
		return args[0], nil
	}
	return nil, fmt.Errorf("it calls %q in a way that no state dict does", function)
}

// A storage is an array in the archive.
type storage struct {
	element
	key string
}

// newStorage takes a persistent id: "storage", its type, its key, its device and its size.
func newStorage(id tuple) (*storage, error) {
	e, ok := storageTypes[item[name](id, 1)]
	if !ok || item[string](id, 0) != "storage" {
		return nil, errors.New("a persistent id is not that of a storage")
	}
	return &storage{e, item[string](id, 2)}, nil
}

// A view is a tensor: elements of a storage, from an offset on.
type view struct {
	*storage
	offset, size int64
	shape        []int
	contiguous   bool
}

const (
	maxRank     = 8
	maxElements = 1 << 48 // far from overflow, in bytes too
)

// newView takes a storage, an offset, a shape, strides, and more that changes no element.
func newView(args tuple) (*view, error) {
	v := &view{storage: item[*storage](args, 0), offset: item[int64](args, 1), size: 1, contiguous: true}
	shape, strides := item[tuple](args, 2), item[tuple](args, 3)
	switch {
	case v.storage == nil || len(args) < 4 || len(shape) != len(strides) || v.offset < 0 || v.offset > maxElements:
		return nil, errors.New("a tensor is malformed")
	case len(shape) > maxRank:
		return nil, fmt.Errorf("a tensor has %d axes, and the limit is %d", len(shape), maxRank)
	case len(item[dict](args, 6)) > 0:
		return nil, errors.New("a tensor is a negated or conjugated view")
	}
	v.shape = make([]int, len(shape))
	for axis, extent := range slices.Backward(shape) {
		n, ok := extent.(int64)
		if !ok || n < 0 || n > maxElements/max(v.size, 1) {
			return nil, errors.New("a tensor has an impossible shape")
		}
		v.contiguous = v.contiguous && (n == 1 || item[int64](strides, axis) == v.size)
		v.shape[axis], v.size = int(n), v.size*n
	}
	return v, nil
}
