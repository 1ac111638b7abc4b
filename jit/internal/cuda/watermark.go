package cuda

import "sync"

// A watermark tracks the lowest free memory of a card. It is safe for concurrent use.
type watermark struct {
	mu           sync.Mutex
	first, taken int
}

// note records the free memory, and returns its largest drop since the first call.
func (w *watermark) note(free int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.first == 0 {
		w.first = free
	}
	w.taken = max(w.taken, w.first-free)
	return w.taken
}
