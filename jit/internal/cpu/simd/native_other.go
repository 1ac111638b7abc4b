package simd

func native() []*Path { return nil }
