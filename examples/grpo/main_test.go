package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRun(t *testing.T) {
	if os.Getenv("HEDDLE_SLOW") == "" {
		t.Skip("it trains for several seconds; set HEDDLE_SLOW=1")
	}
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	var printed strings.Builder
	require.NoError(t, run(t.Context(), &printed))

	var first, last float64
	_, err := fmt.Sscanf(printed.String(), "step 0: held-out reward %f\nstep 30: held-out reward %f", &first, &last)
	require.NoError(t, err, printed.String())
	require.Greater(t, last, first+0.3)
	t.Log(printed.String())
}
