package main

import (
	"cmp"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRun(t *testing.T) {
	*device = cmp.Or(os.Getenv("HEDDLE_DEVICE"), "cpu")
	var printed strings.Builder
	require.NoError(t, run(t.Context(), &printed))
	assert.Subset(t, strings.Split(printed.String(), "\n"), []string{
		`pirate says "Arr, matey!"`,
		`butler says "Very good, sir."`,
		"hasty: stopped after step 3 of 20: context canceled",
		"greedy: no room",
		"the device holds 0 bytes",
	})
	assert.Regexp(t, `base says "[^AV]`, printed.String())
}
