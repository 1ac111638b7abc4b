package tile

// BlocksThatFit returns how many blocks with the shared memory reserved so far fit on one
// multiprocessor.
func (k *Kernel) BlocksThatFit() int {
	blocks := 1
	for max(k.SharedBytes(), line) <= sharedLimit(k.Target(), blocks+1) {
		blocks++
	}
	return blocks
}
