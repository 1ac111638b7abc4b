package cuda

import (
	"bytes"
	"errors"

	"github.com/heddle-ml/heddle/jit/internal/backend"
)

// A slowCopy imitates a copy on a side stream that starts as early and ends as late as it may.
// Meanwhile its destination holds NaN, so a kernel that reads it too early gives a wrong result.
// A kernel that writes either end meanwhile is an error.
type slowCopy struct {
	memory interface {
		read(dst []byte, src address) error
		write(dst address, src []byte) error
	}
	dst, src address
	size     int

	data  []byte // of the source, once the copy has started
	ended bool
}

var errRace = errors.New("a bug in heddle let a kernel write memory that was being copied")

func (c *slowCopy) poison() []byte { return bytes.Repeat([]byte{backend.Poison}, c.size) }

func (c *slowCopy) start() error {
	if c.data != nil {
		return nil
	}
	c.data = make([]byte, c.size)
	return errors.Join(c.memory.read(c.data, c.src), c.memory.write(c.dst, c.poison()))
}

func (c *slowCopy) end() error {
	if c.ended {
		return nil
	}
	c.ended = true
	src, dst := make([]byte, c.size), make([]byte, c.size)
	if err := errors.Join(c.start(), c.memory.read(src, c.src), c.memory.read(dst, c.dst)); err != nil {
		return err
	}
	if !bytes.Equal(src, c.data) || !bytes.Equal(dst, c.poison()) {
		return errRace
	}
	return c.memory.write(c.dst, c.data)
}

func (s *simulator) transfer(on stream, dst, src address, n int) error {
	c := &slowCopy{memory: s, dst: dst, src: src, size: n}
	s.copies[on] = append(s.copies[on], c)
	return c.start()
}

// endCopies ends the copies of a stream up to last, if that has not ended yet.
func (s *simulator) endCopies(on stream, last *slowCopy) (err error) {
	for last != nil && !last.ended {
		err, s.copies[on] = errors.Join(err, s.copies[on][0].end()), s.copies[on][1:]
	}
	return err
}
