package jit_test

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

// unit is the size of a Var from newUnit.
const unit = 4 << 10

func newUnit() *tensor.Var { return tensor.NewVar("v", tensor.Zeros(tensor.F32, unit/4)) }

// incrementing returns the work of adding 1 to each of vars.
func incrementing(t *testing.T, d *jit.Device, vars ...*tensor.Var) jit.Workload {
	t.Helper()
	var updates []*tensor.Tensor
	for _, v := range vars {
		updates = append(updates, v.Set(v.Value().AddConst(1)))
	}
	p, err := d.Compile(nil, updates...)
	require.NoError(t, err)
	return jit.Workload{Programs: []*jit.Program{p}}
}

// withRoomFor runs test on devices whose capacity is so many units and a half,
// beside a card's allowance for code.
func withRoomFor(t *testing.T, units int, test func(*testing.T, *jit.Device)) {
	eachDevice(t, jit.Options{}, func(t *testing.T, d *jit.Device) {
		if d.Info().ID == "cuda:0" {
			t.Skip("a card's slabs are coarser than these sizes; models/finetune tests reservations on one")
		}
		test(t, open(t, d.Info().ID, jit.Options{MaxMemory: units*unit + unit/2}))
	})
}

func TestReservationKeepsOthersOut(t *testing.T) {
	withRoomFor(t, 3, func(t *testing.T, d *jit.Device) {
		own, r := newUnit(), d.NewReservation()
		w := incrementing(t, d, own, newUnit())
		require.NoError(t, r.Set(t.Context(), w))
		assert.Zero(t, d.Stats().PeakBytes)

		first, second := newUnit(), newUnit()
		require.NoError(t, d.Run(t.Context(), first.Value()))
		require.ErrorIs(t, d.Run(t.Context(), second.Value()), jit.ErrOutOfMemory)
		require.ErrorIs(t, d.Run(t.Context(), first.Value().Neg()), jit.ErrOutOfMemory)
		require.NoError(t, d.Run(t.Context(), own.Value()), "anybody may initialise a Var that is counted")
		assert.Equal(t, 2*unit, d.Stats().Bytes)

		_, err := w.Programs[0].Run(r.Context(t.Context()))
		require.NoError(t, err)
		assert.Equal(t, float32(1), read(t, own.Value())[0])
		runtime.KeepAlive(first)
	})
}

func TestReservationsShareVars(t *testing.T) {
	withRoomFor(t, 3, func(t *testing.T, d *jit.Device) {
		shared, first, second := newUnit(), d.NewReservation(), d.NewReservation()
		large := incrementing(t, d, shared, newUnit(), newUnit())
		require.NoError(t, first.Set(t.Context(), incrementing(t, d, shared, newUnit())))
		require.NoError(t, second.Set(t.Context(), incrementing(t, d, shared, newUnit())))
		require.ErrorIs(t, second.Set(t.Context(), large), jit.ErrOutOfMemory)
		require.ErrorIs(t, d.Run(t.Context(), newUnit().Value()), jit.ErrOutOfMemory, "a refusal keeps what was held")

		first.Free()
		require.NoError(t, second.Set(t.Context(), large))
		large.Extra = unit
		require.ErrorIs(t, second.Set(t.Context(), large), jit.ErrOutOfMemory)
	})
}

func TestReservationIsReleasedDuringAnothersRun(t *testing.T) {
	withRoomFor(t, 1, func(t *testing.T, d *jit.Device) {
		r := d.NewReservation()
		require.NoError(t, r.Set(t.Context(), jit.Workload{Extra: unit}))
		x, f := ones(1)
		f.onRead = r.Free
		assert.Len(t, eval(t, d, x.Expand(unit/4).Neg()), unit/4)
	})
}

func TestGarbageCollectorReleasesAReservation(t *testing.T) {
	d, all := open(t, "cpu", jit.Options{MaxMemory: unit}), jit.Workload{Extra: unit}
	require.NoError(t, d.NewReservation().Set(t.Context(), all))
	r := d.NewReservation()
	require.Eventually(t, func() bool { return r.Set(t.Context(), all) == nil }, 10*time.Second, time.Millisecond)
}

func TestReservationKeepsOutAVarThatCannotLeave(t *testing.T) {
	d := open(t, "cpu", jit.Options{MaxMemory: 2*unit + unit/2})
	r, w := d.NewReservation(), incrementing(t, d, newUnit(), newUnit())
	require.NoError(t, r.Set(t.Context(), w))
	other := newUnit()
	other.Offload()
	require.ErrorIs(t, d.Run(t.Context(), other.Value()), jit.ErrOutOfMemory)
	_, err := w.Programs[0].Run(r.Context(t.Context()))
	assert.NoError(t, err)
}

func TestReservationCountsEveryInitialiser(t *testing.T) {
	const mib = 1 << 20
	zeros := func(mibs int) *tensor.Var { return tensor.NewVar("zeros", tensor.Zeros(tensor.F32, mibs*mib/4)) }
	folded := func(mibs int) *tensor.Var { // takes one, and as many more while it loads
		source, _ := ones(mibs * mib / 4)
		return tensor.NewVar("folded", source.Reshape(-1, mibs).Sum(1))
	}
	t.Run("before a larger Var that is there already", func(t *testing.T) {
		d, resident := open(t, "cpu", jit.Options{MaxMemory: 5*mib + mib/2}), zeros(3)
		defer resident.Free() // which also keeps it from the garbage collector
		require.NoError(t, d.Run(t.Context(), resident.Value()))
		assert.ErrorIs(t, d.NewReservation().Set(t.Context(), incrementing(t, d, folded(2), resident)), jit.ErrOutOfMemory)
	})
	t.Run("after the worst has run", func(t *testing.T) {
		d, worst := open(t, "cpu", jit.Options{MaxMemory: 6*mib + mib/2}), folded(5)
		r, w := d.NewReservation(), incrementing(t, d, worst, folded(3))
		require.NoError(t, r.Set(t.Context(), w))
		require.NoError(t, d.Run(t.Context(), worst.Value()))
		require.ErrorIs(t, d.Run(t.Context(), zeros(2).Value()), jit.ErrOutOfMemory)
		_, err := w.Programs[0].Run(r.Context(t.Context()))
		assert.NoError(t, err)
	})
}
