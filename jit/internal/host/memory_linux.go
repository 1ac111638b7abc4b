package host

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// systemMemory returns the bytes that the process may use and how many of them are free.
func systemMemory() (total, free int) { return memoryIn(os.DirFS("/")) }

// A cgroupLayout names the files of one version of the memory controller.
type cgroupLayout struct {
	mount, limit string
	// used are the lines of memory.stat that the kernel cannot reclaim. Pinned memory counts as shared.
	used []string
}

// cgroupLayouts has them by the controller's name in /proc/self/cgroup, which version 2 leaves empty.
var cgroupLayouts = map[string]cgroupLayout{
	"":       {"sys/fs/cgroup", "memory.max", []string{"anon ", "shmem "}},
	"memory": {"sys/fs/cgroup/memory", "memory.limit_in_bytes", []string{"total_rss ", "total_shmem "}},
}

// memoryIn is systemMemory for a root folder. It keeps within the limits of the process's cgroup and of
// all above it. A container has its limit at the top, and Slurm and systemd have theirs further down.
func memoryIn(root fs.FS) (total, free int) {
	total = number(root, "proc/meminfo", "MemTotal:") << 10
	free = number(root, "proc/meminfo", "MemAvailable:") << 10
	machine := total
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		for controller, layout := range cgroupLayouts {
			if !slices.Contains(strings.Split(controllers, ","), controller) {
				continue
			}
			for dir := path.Join(layout.mount, path.Clean("/"+group)); strings.HasPrefix(dir, layout.mount); dir = path.Dir(dir) {
				limit := number(root, path.Join(dir, layout.limit), "")
				if limit <= 0 || limit >= machine {
					continue
				}
				left := limit
				for _, label := range layout.used {
					left -= number(root, path.Join(dir, "memory.stat"), label)
				}
				total, free = min(total, limit), min(free, max(left, 0))
			}
		}
	}
	return total, free
}

// number returns what follows label at the start of a line of a file, or 0.
func number(root fs.FS, file, label string) int {
	text, _ := fs.ReadFile(root, file)
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, label); ok {
			digits, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			n, _ := strconv.Atoi(digits)
			return n
		}
	}
	return 0
}
