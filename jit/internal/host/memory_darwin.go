package host

import "golang.org/x/sys/unix"

// systemMemory counts all memory as free, since macOS compresses and swaps out
// what other programs hold.
func systemMemory() (total, free int) {
	n, _ := unix.SysctlUint64("hw.memsize")
	return int(n), int(n)
}
