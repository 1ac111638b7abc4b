//go:build unix && !linux

package score

import "syscall"

// dieWithParent does nothing here. If heddle is killed, the program sees its input end.
func dieWithParent(*syscall.SysProcAttr) {}
