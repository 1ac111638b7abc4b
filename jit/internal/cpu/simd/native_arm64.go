package simd

func native() []*Path { return []*Path{neon()} }
