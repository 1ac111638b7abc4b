package backend

import (
	"fmt"
	"sync"

	"github.com/heddle-ml/heddle/internal/bytesize"
)

// A Budget counts the bytes that a device has taken from the system. It is safe
// for concurrent use.
type Budget struct {
	Limit int // 0 is none

	mu         sync.Mutex
	held, peak int
}

// Take accounts for the n bytes that alloc obtains, unless they would pass the
// limit or alloc fails.
func (b *Budget) Take(n int, alloc func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.Limit > 0 && n > b.Limit-b.held {
		return fmt.Errorf("%w: %s more are needed, and %s of the budget of %s are taken",
			ErrOutOfMemory, bytesize.Format(n), bytesize.Format(b.held), bytesize.Format(b.Limit))
	}
	if err := alloc(); err != nil {
		return err
	}
	b.held += n
	b.peak = max(b.peak, b.held)
	return nil
}

// Give accounts for n bytes that went back to the system.
func (b *Budget) Give(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held -= n
}

// Held returns the bytes that are taken now, and the most that ever were.
func (b *Budget) Held() (now, peak int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.held, b.peak
}
