//go:build !unix

package score

import "os/exec"

// isolate does nothing without process groups, so Cancel kills the program but not its children.
func isolate(*exec.Cmd) {}
