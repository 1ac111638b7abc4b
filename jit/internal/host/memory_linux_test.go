package host

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
)

func TestMemoryKeepsWithinCgroups(t *testing.T) {
	for name, c := range map[string]struct {
		files       map[string]string
		total, free int
	}{
		"no limit": {map[string]string{"proc/self/cgroup": "0::/user\n", "sys/fs/cgroup/user/memory.max": "max\n"}, 100 << 10, 80 << 10},
		"a container": {map[string]string{
			"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "5000\n", "sys/fs/cgroup/memory.stat": "anon 1000\nfile 900\nshmem 500\nshmem_thp 7\n",
		}, 5000, 3500},
		"a step of a Slurm job": {map[string]string{
			"proc/self/cgroup": "0::/job/step/task\n", "sys/fs/cgroup/job/step/task/memory.max": "max\n",
			"sys/fs/cgroup/job/step/memory.max": "4000\n", "sys/fs/cgroup/job/step/memory.stat": "anon 100\n",
			"sys/fs/cgroup/job/memory.max": "6000\n", "sys/fs/cgroup/job/memory.stat": "anon 5000\n",
		}, 4000, 1000},
		"version 1": {map[string]string{
			"proc/self/cgroup": "5:cpu,cpuacct:/other\n4:memory:/job\n0::/\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
			"sys/fs/cgroup/memory/job/memory.limit_in_bytes": "3000\n", "sys/fs/cgroup/memory/job/memory.stat": "rss 1\ntotal_rss 200\ntotal_shmem 300\n",
		}, 3000, 2500},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal:     100 kB\nMemAvailable:  80 kB\n")}}
		for file, text := range c.files {
			root[file] = &fstest.MapFile{Data: []byte(text)}
		}
		total, free := memoryIn(root)
		assert.Equal(t, []int{c.total, c.free}, []int{total, free}, name)
	}
}
