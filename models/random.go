package models

import (
	"context"
	"fmt"
	"hash/fnv"
	"io/fs"
	"math/rand/v2"
	"path"
	"strings"

	"github.com/heddle-ml/heddle/tensor"
)

const randomPrefix = "random:"

// openShape opens the X of random:X: a built-in config.json, or any source of one.
func openShape(ctx context.Context, x string, o Options) (source, error) {
	shapes, _ := fs.ReadDir(builtIn, "shapes") // it is embedded
	var known []string
	for _, shape := range shapes {
		if shape.Name() == x {
			return builtInSource(path.Join("shapes", x), x), nil
		}
		known = append(known, shape.Name())
	}
	s, err := openSource(ctx, x, o)
	if err != nil {
		return source{}, fmt.Errorf("%s takes %s or a folder with a %s: %w", randomPrefix, strings.Join(known, ", "), configName, err)
	}
	return s, nil
}

// randomKey names a stream of random numbers. It is data and not a constant, so
// all weights of one shape share the kernel that draws them.
func randomKey(seed uint64, name string) *tensor.Tensor {
	h := fnv.New64a()
	h.Write([]byte(name))
	return tensor.Scalar(rand.New(rand.NewPCG(seed, h.Sum64())).Int32()) //nolint:gosec // no secret
}

// randomWeight returns a weight that is drawn when it is needed.
func (m *Model) randomWeight(mod *module, name string, shape []int) stored {
	dtype := m.options.storage(mod)
	return stored{dtype, shape, func(start, end int) *tensor.Tensor {
		return m.draw(mod, randomKey(m.options.Seed, name), shape).Slice(0, start, end).Cast(dtype)
	}}
}

// draw returns a module's weight or bias as transformers initialises it.
func (m *Model) draw(mod *module, key *tensor.Tensor, shape []int) *tensor.Tensor {
	if m.mamba != nil && mod.layer >= 0 {
		if value := m.blocks[mod.layer].mixer.initial(mod, key, shape); value != nil {
			return value
		}
	}
	switch {
	case len(shape) == 2:
		return tensor.Normal(key, shape...).MulConst(m.file.InitRange)
	case mod.kind == normModule && !m.gemma:
		return tensor.Full(tensor.F32, 1, shape...)
	}
	return tensor.Zeros(tensor.F32, shape...)
}
