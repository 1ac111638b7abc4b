//go:build unix

package score

import (
	"os/exec"
	"syscall"
)

// isolate gives a command a process group of its own, and makes its Cancel kill all of that. Ctrl-C then
// reaches heddle alone, which can finish what it is doing before it ends the program.
func isolate(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
