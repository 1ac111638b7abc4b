package cuda

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/ptx"
)

// Fills and copies on the main stream stand for kernels here.
func TestSimulatorCatchesAKernelThatRacesWithACopy(t *testing.T) {
	for name, c := range map[string]struct {
		kernel func(s *simulator, dst, src, other address) error
		err    error
		read   byte // what the kernel leaves in other
	}{
		"no race":                {func(s *simulator, _, src, other address) error { return s.copy(other, src, 1) }, nil, 7},
		"reads the destination":  {func(s *simulator, dst, _, other address) error { return s.copy(other, dst, 1) }, nil, 0xff},
		"writes the destination": {func(s *simulator, dst, _, _ address) error { return s.fill(dst, 1, 1) }, errRace, 7},
		"writes the source":      {func(s *simulator, _, src, _ address) error { return s.fill(src, 1, 1) }, errRace, 7},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSimulator(ptx.Target{})
			base, err := s.alloc(3)
			require.NoError(t, err)
			dst, src, other := base, base+1, base+2
			require.NoError(t, s.fill(base, 7, 3))
			end, err := s.newEvent(false)
			require.NoError(t, err)
			require.NoError(t, s.transfer(inboundStream, dst, src, 1))
			require.NoError(t, end.record(inboundStream))
			require.NoError(t, c.kernel(s, dst, src, other))
			require.ErrorIs(t, end.precede(mainStream), c.err)
			got := []byte{0}
			require.NoError(t, s.read(got, other))
			assert.Equal(t, c.read, got[0])
		})
	}
}
