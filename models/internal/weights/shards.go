package weights

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/heddle-ml/heddle/internal/safetensors"
)

// This file reads what checkpoints hold beside the plain weights of modules.

// JoinShards replaces the tensors path.shard_0.weight and so on by path.weight, which has
// their rows in order. As torch.chunk leaves them, only the last may have fewer than the others.
func (c *Checkpoint) JoinShards(path string) error {
	var data joined
	var whole, first safetensors.Info
	var size int64
	for i := 0; ; i++ {
		name := fmt.Sprintf("%s.shard_%d.weight", path, i)
		t, ok := c.Tensors[name]
		if !ok {
			break
		}
		if i == 0 {
			first, whole = t.Info, safetensors.Info{Name: path + ".weight", DType: t.DType, Shape: []int{0, 0}}
		}
		if len(t.Shape) != 2 || t.DType != first.DType || t.Shape[1] != first.Shape[1] || t.Shape[0] > first.Shape[0] || whole.Shape[0] != i*first.Shape[0] {
			return c.Errorf("tensor %q, of the shape %.100s, does not continue the shards before it", name, fmt.Sprint(t.Shape))
		}
		delete(c.Tensors, name)
		data, size, whole.Shape = append(data, t.Data), size+t.Data.Size(), []int{whole.Shape[0] + t.Shape[0], t.Shape[1]}
	}
	if size > 0 {
		c.Tensors[whole.Name] = safetensors.Tensor{Info: whole, Data: io.NewSectionReader(data, 0, size)}
	}
	return nil
}

// TakeConstant removes a vector of integers that follows from config.json, if c has it, and refuses other values.
func (c *Checkpoint) TakeConstant(name string, want []int64) error {
	t, ok := c.Tensors[name]
	if !ok {
		return nil
	}
	delete(c.Tensors, name)
	got := make([]int64, len(want))
	if t.DType == "I64" && slices.Equal(t.Shape, []int{len(want)}) {
		if err := binary.Read(io.NewSectionReader(t.Data, 0, t.Data.Size()), binary.LittleEndian, got); err != nil {
			return c.Errorf("%w", err)
		}
	}
	if !slices.Equal(got, want) {
		return c.Errorf("tensor %q does not hold what %s implies, %v", name, ConfigName, want)
	}
	return nil
}
