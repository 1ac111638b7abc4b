package cuda

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// mapPages returns n bytes of the system's memory, in huge pages if it has them. All are touched
// already, by several threads.
func mapPages(n int) (memory []byte, unmap func() error, err error) {
	memory, err = unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, nil, err
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // small pages work too
	const piece = 4 << 20
	return memory, func() error { return unix.Munmap(memory) }, inParallel(slices.Collect(slices.Chunk(memory, piece)), func(part []byte) error {
		for at := 0; at < len(part); at += os.Getpagesize() {
			part[at] = 0
		}
		return nil
	})
}
