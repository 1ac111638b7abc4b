package cuda

import (
	"bytes"
	"errors"
	"sync"
	"time"

	"github.com/heddle-ml/heddle/internal/ptxsim"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// simulator is a driver on top of package ptxsim. It runs the main stream's work as soon as it is
// queued, and a module's image is its text.
type simulator struct {
	machine *ptxsim.Machine

	mu      sync.Mutex
	modules []*ptxsim.Module     // by function, less 1
	copies  [streams][]*slowCopy // that have not ended
}

func newSimulator(t ptx.Target) *simulator {
	return &simulator{machine: ptxsim.New(ptxsim.Config{MaxShared: t.SharedPerBlock})}
}

func (s *simulator) memory() (free, total, taken int, err error) { return 0, 0, 0, nil }
func (s *simulator) alloc(n int) (address, error)                { return s.machine.Alloc(n) }
func (s *simulator) free(p address) error                        { return s.machine.Free(p) }
func (s *simulator) pin(n int) []byte                            { return make([]byte, n) }
func (s *simulator) read(dst []byte, src address) error          { return s.machine.Read(src, dst) }
func (s *simulator) write(dst address, src []byte) error         { return s.machine.Write(dst, src) }
func (s *simulator) download(dst []byte, src address) error      { return s.machine.Read(src, dst) }
func (s *simulator) flush() error                                { return nil }
func (s *simulator) compile(ptx string) ([]byte, error)          { return []byte(ptx), nil }
func (s *simulator) allowShared(function, int) error             { return nil }
func (s *simulator) close() error                                { return nil }

func (s *simulator) copy(dst, src address, n int) error {
	data := make([]byte, n)
	if err := s.read(data, src); err != nil {
		return err
	}
	return s.write(dst, data)
}

func (s *simulator) upload(_ stream, dst address, src []byte) error { return s.write(dst, src) }

func (s *simulator) allocHost(n int) (hostMemory, error) {
	p, err := s.alloc(n)
	return hostMemory{span{p, n}, func() error { return s.free(p) }}, err
}

func (s *simulator) fill(dst address, value byte, n int) error {
	return s.write(dst, bytes.Repeat([]byte{value}, n))
}

func (s *simulator) load(image []byte, _ string) (function, error) {
	module, err := ptxsim.Parse(string(image))
	if err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.modules = append(s.modules, module)
	return function(len(s.modules)), nil
}

func (s *simulator) encodeMap(dst []byte, base address, m *tile.TensorMap) error {
	encoded, err := ptxsim.TensorMap{
		Addr: base, ElemBytes: m.ElemBytes, Dims: m.Dims, Strides: m.Strides, Box: m.Box, Swizzle: m.Swizzle,
	}.Encode()
	copy(dst, encoded[:])
	return err
}

func (s *simulator) launch(l *launch) error {
	s.mu.Lock()
	module := s.modules[l.function-1]
	s.mu.Unlock()
	return s.machine.Launch(module, l.Grid, [3]int{l.Threads, 1, 1}, l.Shared, l.params)
}

// newGraph is never called, since checked runs launch their kernels one by one.
func (s *simulator) newGraph([]*launch) (graph, error) { return nil, errors.ErrUnsupported }

type simulatedEvent struct {
	*simulator
	at     time.Time
	stream stream
	last   *slowCopy // the newest that it follows
}

func (s *simulator) newEvent(bool) (event, error) { return &simulatedEvent{simulator: s}, nil }

// wait has nothing to do, since the host waits for no slow copy.
func (e *simulatedEvent) wait() error { return nil }

func (e *simulatedEvent) record(s stream) error {
	e.at, e.stream, e.last = time.Now(), s, nil
	if copies := e.copies[s]; len(copies) > 0 {
		e.last = copies[len(copies)-1]
	}
	return nil
}

func (e *simulatedEvent) precede(stream) error { return e.endCopies(e.stream, e.last) }

func (e *simulatedEvent) since(earlier event) (time.Duration, error) {
	return e.at.Sub(earlier.(*simulatedEvent).at), nil
}
