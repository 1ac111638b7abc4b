// Package imports tests that the module's packages form layers.
package imports

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/heddle-ml/heddle/"

// layers orders the packages as docs/architecture.md does. Each entry stands for
// the packages under it too, unless they have one of their own, and imports only
// from itself and from entries before it.
var layers = []string{
	"ptx",
	"internal/ptxsim",
	"internal/bytesize",
	"internal/knobs",
	"internal/mpitest",
	"internal/ir",
	"internal/safetensors",
	"tensor",
	"tensor/gorgonia",
	"internal/codebook",
	"autograd",
	"autograd/optim",
	"jit/internal/plan",
	"jit/internal/tile",
	"jit/internal/gen",
	"jit/internal/backend",
	"jit/internal/cuda",
	"jit/internal/cpu",
	"jit/internal/host",
	"jit/internal/mpi",
	"jit",
	"jit/dist",
	"jit/gorgoniacu",
	"models/internal",
	"models/tokenizer",
	"models/dataset",
	"models",
	"models/finetune",
	"internal/bench",
	"internal/conformance",
	"cmd",
	"examples",
}

// forbidden lists what the order would allow, but the design does not.
var forbidden = []struct{ from, to, why string }{
	{"ptx", "golang.org", "ptx needs only the standard library"},
	{"ptx", "github.com", "ptx needs only the standard library"},
	{"internal/ptxsim", module + "ptx", "the simulator must not share the generator's mistakes"},
	{"internal/conformance/twin", module + "internal", "the oracle must not share the compiler's mistakes"},
	{"jit/internal/plan", module + "ptx", "the planner knows no device"},
	{"models", module + "ptx", "models hold no kernels"},
	{"examples", module + "internal", "examples use the public API"},
}

func within(name, tree string) bool { return name == tree || strings.HasPrefix(name, tree+"/") }

func layerOf(pkg string) int {
	for ; pkg != "."; pkg = path.Dir(pkg) {
		if i := slices.Index(layers, pkg); i >= 0 {
			return i
		}
	}
	return -1
}

func TestImportsFollowTheLayers(t *testing.T) {
	root, files := os.DirFS("../.."), 0
	require.NoError(t, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (entry.Name()[0] == '.' || entry.Name() == "testdata"):
			return fs.SkipDir
		case path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		source, err := fs.ReadFile(root, name)
		require.NoError(t, err)
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
		require.NoError(t, err)
		files++
		pkg := path.Dir(name)
		assert.NotEqual(t, -1, layerOf(pkg), "%s has no place among the layers", pkg)
		for _, spec := range file.Imports {
			imported, err := strconv.Unquote(spec.Path.Value)
			require.NoError(t, err)
			if own, ok := strings.CutPrefix(imported, module); ok {
				assert.LessOrEqual(t, layerOf(own), layerOf(pkg), "%s imports %s, which comes after it", name, own)
			}
			for _, rule := range forbidden {
				assert.False(t, within(pkg, rule.from) && within(imported, rule.to), "%s imports %s, but %s", name, imported, rule.why)
			}
		}
		return nil
	}))
	assert.Greater(t, files, len(layers))
}
