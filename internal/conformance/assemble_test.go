package conformance

import (
	"errors"

	"github.com/heddle-ml/heddle/jit"
)

func assemble(*jit.Program, string) error { return errors.ErrUnsupported }
