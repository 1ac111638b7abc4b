//go:build !linux && !darwin && !windows

package host

func systemMemory() (total, free int) { return 0, 0 }
