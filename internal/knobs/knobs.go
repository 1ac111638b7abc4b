// Package knobs holds the settings of a device that heddle's own packages need and
// its users do not.
package knobs

// Knobs is the part of jit.Options that is not exported.
type Knobs struct {
	// Serial keeps a card from running independent kernels beside each other.
	Serial bool
	// Context is a CUcontext that the caller owns, or 0 for the card's primary one.
	Context uintptr
}

// Of takes a *jit.Options. Package jit sets it.
var Of func(options any) *Knobs
