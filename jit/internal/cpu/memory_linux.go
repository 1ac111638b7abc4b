package cpu

import "golang.org/x/sys/unix"

// adviseHugePages spares the tiles of a large matrix a page walk for every row.
func adviseHugePages(b []byte) {
	const hugePage = 2 << 20
	if skip := misalignment(b, hugePage); len(b) >= skip+hugePage {
		_ = unix.Madvise(b[skip:][:(len(b)-skip)&^(hugePage-1)], unix.MADV_HUGEPAGE) // only a hint
	}
}
