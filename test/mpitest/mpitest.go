// Package mpitest starts the running test binary as the ranks of each MPI that is
// installed.
package mpitest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// A Launcher is the path of an mpirun.
type Launcher string

// Each runs a subtest for each mpirun that HEDDLE_TEST_MPIRUN lists, separated like the
// folders in PATH, or else for the one on PATH. Without any it skips the test.
func Each(t *testing.T, test func(*testing.T, Launcher)) {
	t.Helper()
	for _, l := range launchers(t) {
		l.run(t, test)
	}
}

// One is [Each] for the first mpirun alone. It suits a long test that asks nothing of MPI that
// other tests do not.
func One(t *testing.T, test func(*testing.T, Launcher)) {
	t.Helper()
	launchers(t)[0].run(t, test)
}

func (l Launcher) run(t *testing.T, test func(*testing.T, Launcher)) {
	t.Run(filepath.Base(filepath.Dir(filepath.Dir(string(l)))), func(t *testing.T) { test(t, l) })
}

func launchers(t *testing.T) (found []Launcher) {
	t.Helper()
	paths := filepath.SplitList(os.Getenv("HEDDLE_TEST_MPIRUN"))
	if path, err := exec.LookPath("mpirun"); err == nil && len(paths) == 0 {
		paths = []string{path}
	}
	if len(paths) == 0 || runtime.GOOS != "linux" {
		t.Skip("needs Linux and an mpirun, on PATH or in HEDDLE_TEST_MPIRUN; .ci/run ranks installs them")
	}
	for _, path := range paths {
		found = append(found, Launcher(path))
	}
	return found
}

// environment lets ranks run as root, outnumber the cores, and talk through
// shared memory alone.
var environment = []string{
	"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
	"OMPI_MCA_rmaps_base_oversubscribe=1", "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
	"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader", "OMPI_MCA_oob_tcp_if_include=lo",
	"HYDRA_IFACE=lo", "UCX_TLS=self,sm", "FI_TCP_IFACE=lo",
}

// Command returns the command that starts the given number of ranks of the test binary. If
// they hang, it ends them and fails the test.
func (l Launcher) Command(t *testing.T, ranks int, args ...string) *exec.Cmd {
	const hung = 5 * time.Minute
	ctx, cancel := context.WithTimeout(t.Context(), hung)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, string(l), append([]string{"-n", strconv.Itoa(ranks), os.Args[0]}, args...)...)
	cmd.Env, cmd.WaitDelay = append(os.Environ(), environment...), 10*time.Second
	cmd.Cancel = func() error {
		if t.Context().Err() == nil {
			t.Errorf("the ranks were still running after %v", hung)
		}
		return cmd.Process.Signal(syscall.SIGTERM) // which mpirun passes on
	}
	return cmd
}
