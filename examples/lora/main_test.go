package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRun(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	*steps, *out = 40, t.TempDir()
	var printed strings.Builder
	require.NoError(t, run(t.Context(), &printed))

	var first, last float64
	_, err := fmt.Sscanf(printed.String(), "step 0: held-out loss %f\nstep 40: held-out loss %f", &first, &last)
	require.NoError(t, err, printed.String())
	require.Less(t, last, 0.8*first)

	_, answers, _ := strings.Cut(printed.String(), "before: ")
	before, after, _ := strings.Cut(answers, "after: ")
	require.NotContains(t, before, "Arr")
	require.Contains(t, after, "Arr")
	require.FileExists(t, filepath.Join(*out, "adapter_model.safetensors"))
}
