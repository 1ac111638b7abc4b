package jit

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWritersOfOneCachedWeightShareTheFirstFile(t *testing.T) {
	dir := t.TempDir()
	for _, text := range []string{"first", "later"} {
		mapping, err := writeAndMap(dir, "weight", io.NewSectionReader(strings.NewReader(text), 0, 5))
		require.NoError(t, err)
		require.Equal(t, byte('f'), mapping.At(0))
		require.NoError(t, mapping.Close())
	}
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, entries, 1)
	require.FileExists(t, filepath.Join(dir, "weight"))
}
