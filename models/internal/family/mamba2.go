package family

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

// This file holds what families with Mamba-2 layers share.

// A bound is a number that may be infinite, which transformers 5 writes as {"__float__": "Infinity"}.
type bound float64

func (b *bound) UnmarshalJSON(text []byte) error {
	number := struct {
		Text string `json:"__float__"`
	}{string(text)}
	_ = json.Unmarshal(text, &number) // anything but such an object leaves Text as it is
	value, err := strconv.ParseFloat(number.Text, 64)
	if errors.Is(err, strconv.ErrSyntax) || math.IsNaN(value) { // pyjson spells Infinity as a number out of range
		return fmt.Errorf("time_step_limit has %.50q, which is not a number", number.Text)
	}
	*b = bound(value)
	return nil
}

// completeMamba2 checks m's sizes, and gives it the limits of its time step from a key's value.
func (a *Architecture) completeMamba2(m *layers.Mamba2, limit []bound) {
	a.checkSize("the number of Mamba-2 heads", m.Heads, 1<<10)
	a.checkSize("the size of a Mamba-2 head", m.HeadSize, 1<<12)
	a.checkSize("the number of Mamba-2 groups", m.Groups, m.Heads)
	a.checkSize("the size of the Mamba-2 state", m.StateSize, 1<<11)
	a.checkSize("the size of the Mamba-2 convolution", m.ConvKernel, 64)
	if m.Heads%m.Groups != 0 {
		a.refuse("the number of Mamba-2 groups (%d) does not divide that of the heads (%d)", m.Groups, m.Heads)
	}
	m.Hidden, m.NormEpsilon, m.MaxDT = a.Hidden, a.NormEpsilon, math.Inf(1)
	if limit == nil {
		return
	}
	if len(limit) == 2 {
		m.MinDT, m.MaxDT = float64(limit[0]), float64(limit[1])
	}
	if len(limit) != 2 || m.MaxDT < max(m.MinDT, 0) {
		a.refuse("time_step_limit must be a lower and an upper limit, of which the upper is not negative")
	}
}

// mamba2Names returns llama.cpp's names for the modules of a Mamba-2 layer with the given name.
func mamba2Names(mixer string) map[string][]string {
	return map[string][]string{
		mixer + ".in_proj": {"ssm_in"}, mixer + ".conv1d": {"ssm_conv1d"}, mixer + ".dt_bias": {"ssm_dt.bias"},
		mixer + ".A_log": {"ssm_a"}, mixer + ".D": {"ssm_d"}, mixer + ".norm": {"ssm_norm"}, mixer + ".out_proj": {"ssm_out"},
	}
}

// describeMamba2 adds the keys and shapes of the Mamba-2 layers with the given name. It comes after describe.
func (g *GGUF) describeMamba2(m layers.Mamba2, mixer string) {
	inner := m.Heads * m.HeadSize
	g.add(Key{"ssm.conv_kernel", m.ConvKernel}, Key{"ssm.inner_size", inner}, Key{"ssm.state_size", m.StateSize},
		Key{"ssm.time_step_rank", m.Heads}, Key{"ssm.group_count", m.Groups})
	if m.MinDT > 0 || !math.IsInf(m.MaxDT, 1) {
		g.differs("llama.cpp would not apply time_step_limit")
	}
	g.Shapes = map[*weights.Module][]int{}
	for _, module := range g.t.All {
		switch {
		case module.Leaf() == "A_log", module.Leaf() == "D":
			g.Shapes[module] = []int{m.Heads, 1}
		case strings.HasSuffix(module.Path, "."+mixer+".norm"):
			g.Shapes[module] = []int{m.Groups, inner / m.Groups}
		}
	}
}
