package pretrained

// These are for the tests of package pretrained_test.
var (
	ParseGeneration = (*Model).parseGeneration
	Release         = &release
)
