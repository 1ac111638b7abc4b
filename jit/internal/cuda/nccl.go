package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/ebitengine/purego"
)

// NCCLVariable holds the path of the NCCL to load, or "off".
const NCCLVariable = "HEDDLE_NCCL"

// NCCL holds the entry points of NVIDIA's library of collectives, as nccl.h
// declares them. All but lastError are in every NCCL since 2.4.
type NCCL struct {
	Version string
	Chosen  bool // whether NCCLVariable named it

	getVersion             func(version *int32) ncclResult
	getUniqueID            func(id *NCCLID) ncclResult
	commInitRank           func(comm *handle, ranks int32, id NCCLID, rank int32) ncclResult
	allReduce              func(src, dst address, count uintptr, dtype, op int32, comm, stream handle) ncclResult
	allGather              func(src, dst address, count uintptr, dtype int32, comm, stream handle) ncclResult
	reduceScatter          func(src, dst address, count uintptr, dtype, op int32, comm, stream handle) ncclResult
	groupStart, groupEnd   func() ncclResult
	commDestroy, commAbort func(comm handle) ncclResult
	errorString            func(ncclResult) string
	lastError              func(comm handle) string
}

// An NCCLID is an ncclUniqueId: 128 bytes with which every rank finds the one that made them.
// It is passed by value.
type NCCLID struct{ Words [16]uint64 }

type ncclResult int32

// Constants of nccl.h.
const (
	ncclSum     = 0
	ncclUint8   = 1
	ncclFloat32 = 7
)

// ErrNoNCCL means that NCCL is turned off, or was not asked for and is not there.
var ErrNoNCCL = errors.New("no NCCL")

// LoadNCCL loads the library that NCCLVariable names, or else the first it finds.
func LoadNCCL() (*NCCL, error) {
	switch path := os.Getenv(NCCLVariable); path {
	case "off":
		return nil, fmt.Errorf("%w (%s is off)", ErrNoNCCL, NCCLVariable)
	case "":
	default:
		n, err := openNCCL(path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", NCCLVariable, err)
		}
		n.Chosen = true
		return n, nil
	}
	for _, path := range ncclPaths() {
		if n, err := openNCCL(path); err == nil {
			return n, nil
		}
	}
	return nil, fmt.Errorf("%w (set %s to the path of %s)", ErrNoNCCL, NCCLVariable, ncclFile)
}

const ncclFile = "libnccl.so.2"

// ncclPaths lists the loader's search path, and then the places where conda and pip put NCCL.
// Many machines have only the one that came with PyTorch.
func ncclPaths() []string {
	prefixes := []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")}
	if python, err := exec.LookPath("python3"); err == nil {
		prefixes = append(prefixes, filepath.Dir(filepath.Dir(python)))
	}
	if home, err := os.UserHomeDir(); err == nil {
		prefixes = append(prefixes, filepath.Join(home, ".local"))
	}
	paths := []string{ncclFile}
	for _, prefix := range append(prefixes, "/usr/local") {
		if filepath.IsAbs(prefix) {
			fromPip, _ := filepath.Glob(filepath.Join(prefix, "lib/python3*/*-packages/nvidia/nccl/lib", ncclFile))
			paths = append(append(paths, filepath.Join(prefix, "lib", ncclFile)), fromPip...)
		}
	}
	return paths
}

func openNCCL(path string) (*NCCL, error) {
	find, err := openLibrary(path)
	if err != nil {
		return nil, err
	}
	n := &NCCL{lastError: func(handle) string { return "" }}
	for name, function := range map[string]any{
		"ncclGetVersion": &n.getVersion, "ncclGetUniqueId": &n.getUniqueID, "ncclCommInitRank": &n.commInitRank,
		"ncclAllReduce": &n.allReduce, "ncclGroupStart": &n.groupStart, "ncclGroupEnd": &n.groupEnd,
		"ncclAllGather": &n.allGather, "ncclReduceScatter": &n.reduceScatter,
		"ncclCommDestroy": &n.commDestroy, "ncclCommAbort": &n.commAbort, "ncclGetErrorString": &n.errorString,
	} {
		p := find(name)
		if p == 0 {
			return nil, fmt.Errorf("%s lacks %s", path, name)
		}
		purego.RegisterFunc(function, p)
	}
	if p := find("ncclGetLastError"); p != 0 { // since 2.13
		purego.RegisterFunc(&n.lastError, p)
	}
	var code int32
	err = n.check("asking for its version", n.getVersion(&code))
	n.Version = ncclVersion(code)
	return n, err
}

// ncclVersion undoes the macro NCCL_VERSION, which gained a digit at 2.9.
func ncclVersion(code int32) string {
	major := int32(10000)
	if code < major {
		major = 1000
	}
	return fmt.Sprintf("%d.%d.%d", code/major, code%major/100, code%100)
}

// NewID starts a thread that waits for the ranks of one [NCCL.Connect].
func (n *NCCL) NewID() (id NCCLID, err error) {
	r := n.getUniqueID(&id)
	return id, n.check("listening for the other ranks", r)
}

func (n *NCCL) check(doing string, r ncclResult) error {
	if r == 0 {
		return nil
	}
	return fmt.Errorf("NCCL failed while %s: %s (NCCL error %d); NCCL_DEBUG=INFO tells more",
		doing, cmp.Or(n.lastError(0), n.errorString(r)), r)
}
