package ir

// A Call is one use of a user's op. An OpCall node stands for its kernel, and an
// OpEither for each result picks that kernel's or the definition's.
type Call struct {
	Name    string
	Op      uint64 // differs between any two ops
	Inputs  []Array
	Results []Array
	// Build writes the kernel. It is a gen.Builder, which this package cannot name.
	Build any
}

// An Array is the dtype and the shape of a value.
type Array struct {
	DType DType
	Shape []int
}
