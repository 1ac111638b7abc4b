// Package imports tests that the module's packages form layers.
package imports

import (
	"go/ast"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/heddle-ml/heddle/"

// readLayers returns the packages in the table of docs/architecture.md, in order.
// Each stands for the packages under it too, unless they are listed themselves,
// and imports only from itself and from those before it.
func readLayers(t *testing.T, root fs.FS) (layers []string) {
	page, err := fs.ReadFile(root, "docs/architecture.md")
	require.NoError(t, err)
	_, section, _ := strings.Cut(string(page), "## Packages")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, row := range regexp.MustCompile("(?m)^\\| (`[^|]+`) \\|").FindAllStringSubmatch(section, -1) {
		for name := range strings.SplitSeq(row[1], ", ") {
			layer := strings.TrimSuffix(strings.Trim(name, "`"), "/...")
			_, err := fs.Stat(root, layer)
			require.NoError(t, err, "the table names a package that is not there")
			layers = append(layers, layer)
		}
	}
	return layers
}

// forbidden lists what the order would allow, but the design does not.
var forbidden = []struct{ from, to, why string }{
	{"ptx", "golang.org", "ptx needs only the standard library"},
	{"ptx", "github.com", "ptx needs only the standard library"},
	{"internal/ptxsim", module + "ptx", "the simulator must not share the generator's mistakes"},
	{"test/conformance/twin", module + "internal", "the oracle must not share the compiler's mistakes"},
	{"jit/internal/plan", module + "ptx", "the planner knows no device"},
	{"models", module + "ptx", "models hold no kernels"},
	{"examples", module + "internal", "examples use the public API"},
	{"", module + "tensor/gorgonia", "only those who ask for a bridge link Gorgonia"},
	{"", module + "jit/gorgoniacu", "only those who ask for a bridge link Gorgonia"},
}

// within takes "" for the tree of all packages.
func within(name, tree string) bool {
	return tree == "" || name == tree || strings.HasPrefix(name, tree+"/")
}

func layerOf(layers []string, pkg string) int {
	for ; pkg != "."; pkg = path.Dir(pkg) {
		if i := slices.Index(layers, pkg); i >= 0 {
			return i
		}
	}
	return -1
}

// eachSource visits the module's Go files other than tests, under any build tag.
func eachSource(t *testing.T, visit func(name string, file *ast.File)) {
	root := os.DirFS("../..")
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
		if err == nil {
			visit(name, parse(t, name, source))
		}
		return err
	}))
}

func TestImportsFollowTheLayers(t *testing.T) {
	layers, files := readLayers(t, os.DirFS("../..")), 0
	eachSource(t, func(name string, file *ast.File) {
		files++
		pkg := path.Dir(name)
		assert.NotEqual(t, -1, layerOf(layers, pkg), "%s is not in the table of docs/architecture.md", pkg)
		for _, spec := range file.Imports {
			imported, err := strconv.Unquote(spec.Path.Value)
			require.NoError(t, err)
			if imported == module+"internal/ptxops" { // the one exception for ptx; it imports nothing
				continue
			}
			if own, ok := strings.CutPrefix(imported, module); ok {
				assert.LessOrEqual(t, layerOf(layers, own), layerOf(layers, pkg), "%s imports %s, which comes after it", name, own)
				below := within(own, "internal") || own == "ptx" || own == "tensor" && pkg == "internal/codebook" // which rounds in tensor ops
				assert.False(t, within(pkg, "internal") && !below, "%s imports %s, which is above internal/", name, own)
			}
			for _, rule := range forbidden {
				assert.False(t, within(pkg, rule.from) && within(imported, rule.to), "%s imports %s, but %s", name, imported, rule.why)
			}
		}
	})
	assert.Greater(t, files, len(layers))
}
