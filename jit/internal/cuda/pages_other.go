//go:build !linux

package cuda

import "errors"

func mapPages(int) (memory []byte, unmap func() error, err error) {
	return nil, nil, errors.ErrUnsupported
}
