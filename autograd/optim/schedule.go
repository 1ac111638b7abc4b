package optim

import "math"

// A Schedule gives the share of the peak learning rate for an update, counted
// from 0. Those here are transformers': the share rises in a line from 0 over
// the first warmup updates.
type Schedule func(update int) float64

// Constant stays at 1 after the warm-up.
func Constant(warmup int) Schedule {
	return warmed(warmup, 0, func(float64) float64 { return 1 })
}

// Linear falls in a line after the warm-up, and reaches 0 after total updates.
func Linear(warmup, total int) Schedule {
	return warmed(warmup, total, func(done float64) float64 { return 1 - done })
}

// Cosine falls as [Linear] does, but along half a cosine wave.
func Cosine(warmup, total int) Schedule {
	return warmed(warmup, total, func(done float64) float64 { return (1 + math.Cos(math.Pi*done)) / 2 })
}

func warmed(warmup, total int, decay func(done float64) float64) Schedule {
	return func(update int) float64 {
		if update < warmup {
			return float64(update) / float64(warmup)
		}
		return decay(min(float64(update-warmup)/float64(max(total-warmup, 1)), 1))
	}
}
