package layers

import (
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// newCausalConv declares a depthwise convolution along the tokens, in which no tap
// reaches back past the start of a row. Its state is its last taps-1 inputs.
func newCausalConv(s Scope, channels, taps int, biased bool) Layer {
	return newDilatedConv(s, channels, taps, 1, biased)
}

// newDilatedConv is [newCausalConv] with taps that are dilation tokens apart.
func newDilatedConv(s Scope, channels, taps, dilation int, biased bool) Layer {
	m := s.module(weights.Conv, biased, channels, 1, taps)
	m.Init = weights.FanInUniform
	state := s.state(State{Shape: []int{(taps - 1) * dilation, channels}})

	return func(p *Pass, x *tensor.Tensor) *tensor.Tensor {
		earlier := p.recent(state, x)
		kernel, zero := p.weight(m, p.DType).Reshape(-1, taps).T().Cast(tensor.F32), tensor.Zeros(tensor.F32)
		sum := zero
		if biased {
			sum = p.bias(m).Cast(tensor.F32)
		}
		for tap := range taps {
			back := (taps - 1 - tap) * dilation
			inRow := p.Positions.GreaterEqual(i32(back)).Unsqueeze(1)
			sum = sum.Add(tensor.Where(inRow, earlier(back).Cast(tensor.F32), zero).Mul(kernel.Slice(0, tap, tap+1)))
		}
		return sum.Cast(p.DType)
	}
}
