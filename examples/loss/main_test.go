package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRun(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	var printed strings.Builder
	require.NoError(t, run(t.Context(), &printed))
	require.Equal(t, "step 0: held-out accuracy 0.00\nstep 10: held-out accuracy 1.00\n", printed.String())
}
