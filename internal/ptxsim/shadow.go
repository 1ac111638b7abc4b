package ptxsim

// lineBytes is the widest access of a lane, and the size of a row of a matrix.
const (
	lineShift = 4
	lineBytes = 1 << lineShift
)

// sharedMemory is a block's shared memory with its shadow: for each cell, the
// last write and each agent's last read since.
//
// Tiles move in whole lines, so a line starts as one cell. A narrower access
// splits it into cells of that width, and a write of the whole line mends it.
type sharedMemory struct {
	data  []byte
	lines []shadowLine
	cells []cell
	reads [][]stamp // by agent and cell; valid where the cell's readers say so
}

type shadowLine struct {
	first int32 // its first cell
	grain uint8 // each cell has 1<<grain bytes
	roomy bool  // it owns a cell for each byte
}

type cell struct {
	write   stamp
	readers uint64 // a bit for each agent
}

func (s *sharedMemory) reset(size, warps int) {
	n := alignUp(size, lineBytes) / lineBytes
	s.data, s.lines, s.cells = resize(s.data, size), resize(s.lines, n), resize(s.cells, n)
	fill(s.data, poison)
	clear(s.cells)
	for i := range s.lines {
		s.lines[i] = shadowLine{first: int32(i), grain: lineShift}
	}
	s.reads = s.reads[:0]
	for range warps {
		s.addReader()
	}
}

func (s *sharedMemory) addReader() {
	s.reads = extend(s.reads, 1)
	last := &s.reads[len(s.reads)-1]
	*last = resize(*last, len(s.cells))
}

// extend lengthens s by n elements, which keep what an earlier use left there.
func extend[T any](s []T, n int) []T {
	if len(s)+n <= cap(s) {
		return s[:len(s)+n]
	}
	return append(s, make([]T, n)...)
}

// span returns the range of cells that hold size bytes at off. The size is a
// power of two up to a line, and divides off.
func (s *sharedMemory) span(off, size uint32) (first, end uint32) {
	line := &s.lines[off>>lineShift]
	for size>>line.grain == 0 {
		s.split(line)
	}
	first = uint32(line.first) + off%lineBytes>>line.grain
	return first, first + size>>line.grain
}

// split halves the cells of a line.
func (s *sharedMemory) split(line *shadowLine) {
	from := int(line.first)
	if !line.roomy {
		line.first, line.roomy = int32(len(s.cells)), true
		s.cells = extend(s.cells, lineBytes)
		for a := range s.reads {
			s.reads[a] = extend(s.reads[a], lineBytes)
		}
	}
	line.grain--
	for i := lineBytes>>line.grain - 1; i >= 0; i-- {
		src, dst := from+i/2, int(line.first)+i
		s.cells[dst] = s.cells[src]
		for a := range agentsOf(s.cells[src].readers) {
			s.reads[a][dst] = s.reads[a][src]
		}
	}
}

// stampWrite makes write the only access of size bytes at off.
func (s *sharedMemory) stampWrite(off, size uint32, write stamp) {
	if size == lineBytes {
		s.lines[off>>lineShift].grain = lineShift
	}
	for c, end := s.span(off, size); c < end; c++ {
		s.cells[c] = cell{write: write}
	}
}
