package jit_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

// As in quantising, the Var is far smaller than what it is made from.
func TestNeedCountsThePeakOfInitialising(t *testing.T) {
	d := open(t, "cpu", jit.Options{})
	source := tensor.FromReader(tensor.F32, bytes.NewReader(make([]byte, 16*large)), large, 4)
	v := tensor.NewVar("v", source.Sum(1).Cast(tensor.BF16))
	p, err := d.Compile(nil, v.Value().Slice(0, 0, 2).Neg())
	require.NoError(t, err)
	need, err := d.Need(t.Context(), jit.Workload{Programs: []*jit.Program{p}})
	require.NoError(t, err)
	assert.Zero(t, d.Stats().PeakBytes)

	_, err = p.Run(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 18*large, need)
	assert.Equal(t, need, d.Stats().PeakBytes)

	_, err = open(t, "cpu", jit.Options{}).Need(t.Context(), jit.Workload{Programs: []*jit.Program{p}})
	assert.ErrorContains(t, err, "another device")
}
