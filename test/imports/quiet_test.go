package imports

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// sideEffects lists, by package, the names that print, end the process or handle its signals. An
// empty list stands for the whole package.
var sideEffects = map[string][]string{
	"log/slog": nil, "os/signal": nil, "flag": nil,
	"fmt":                   {"Print", "Printf", "Println"},
	"log":                   {"Default", "Fatal", "Fatalf", "Fatalln", "Output", "Panic", "Panicf", "Panicln", "Print", "Printf", "Println", "SetFlags", "SetOutput", "SetPrefix", "Writer"},
	"os":                    {"Exit", "Stdout", "Stderr"},
	"runtime/debug":         {"PrintStack"},
	"syscall":               {"Exit", "Kill", "Stdout", "Stderr"},
	"golang.org/x/sys/unix": {"Exit", "Kill", "Stdout", "Stderr"},
}

// excused lists, by file, all the uses of sideEffects that leave this process alone.
var excused = map[string][]string{
	"models/score/isolate_unix.go": {"syscall.Kill"}, // of the process group of a child that it has started
}

func parse(t *testing.T, name string, source []byte) *ast.File {
	file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.SkipObjectResolution)
	require.NoError(t, err)
	return file
}

// findSideEffects returns the uses of sideEffects in a file.
func findSideEffects(t *testing.T, file *ast.File) (found []string) {
	banned := map[string][]string{} // by the package's name in this file
	for _, spec := range file.Imports {
		imported, err := strconv.Unquote(spec.Path.Value)
		require.NoError(t, err)
		switch names, ok := sideEffects[imported]; {
		case ok && names == nil:
			found = append(found, imported)
		case spec.Name != nil:
			banned[spec.Name.Name] = names
		default:
			banned[path.Base(imported)] = names
		}
	}
	ast.Inspect(file, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.SelectorExpr:
			if pkg, ok := n.X.(*ast.Ident); ok && slices.Contains(banned[pkg.Name], n.Sel.Name) {
				found = append(found, pkg.Name+"."+n.Sel.Name)
			}
		case *ast.CallExpr:
			if f, ok := n.Fun.(*ast.Ident); ok && (f.Name == "print" || f.Name == "println") {
				found = append(found, f.Name)
			}
		}
		return true
	})
	return found
}

// The library is the packages that a program can import, and all that those import, on any
// system and under any build tag.
func TestLibraryNeverPrintsExitsOrHandlesSignals(t *testing.T) {
	require.Equal(t, []string{"os/signal", "system.Exit", "println", "log.Print"},
		findSideEffects(t, parse(t, "loud.go", []byte(`package p; import ("log"; system "os"; "os/signal")
			func f() { system.Exit(1); println(); log.Print(log.New(nil, "", 0)) }`))))

	files, names := map[string][]*ast.File{}, map[*ast.File]string{}
	var library []string
	add := func(pkg string) {
		if !slices.Contains(library, pkg) {
			library = append(library, pkg)
		}
	}
	eachSource(t, func(name string, file *ast.File) {
		pkg := path.Dir(name)
		files[pkg], names[file] = append(files[pkg], file), name
		if file.Name.Name != "main" && !strings.Contains(name, "internal/") && !within(pkg, "test") {
			add(pkg)
		}
	})
	for i := 0; i < len(library); i++ { //nolint:intrange // it grows meanwhile
		for _, file := range files[library[i]] {
			assert.Equal(t, excused[names[file]], findSideEffects(t, file), names[file])
			for _, spec := range file.Imports {
				if own, ok := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ok {
					add(own)
				}
			}
		}
	}
	assert.Subset(t, library, []string{"models/finetune", "jit/internal/cuda", "jit/gorgoniacu"})
}
