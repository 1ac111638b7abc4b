package ir

// A Stream keeps a group of read-only Vars off the device, such as the weights of one block. A
// program copies each to the device shortly before it reads it, and then reuses that memory.
// Vars are in one group if they have the same *Stream, which is never modified.
type Stream struct {
	// Pin asks for pinned host memory. Without it, or if pinning fails, a Var is read from the
	// file that holds its initial value or, if that must be computed, from a file in Dir.
	Pin bool
	// Dir keeps such files between processes, or is "" for temporary files. Those who share a
	// folder must compute Vars of one name from the same data.
	Dir string
	// Ranks, if not 0, divides each Var among the devices of so many ranks instead, which
	// all-gather it. This process holds part number Rank.
	Rank, Ranks int
}

// ShardBytes returns the size of each rank's part of so many bytes. Zeros pad the last parts.
func ShardBytes(bytes, ranks int) int {
	const alignment = 256
	return (bytes + ranks*alignment - 1) / (ranks * alignment) * alignment
}

// Stream returns v's group, or nil if v is not streamed.
func (v *Var) Stream() *Stream {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.stream
}

// SetStream puts v in a group, or with nil in none, for the graphs that are captured from
// now on. It has no effect once v has storage.
func (v *Var) SetStream(s *Stream) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.init != nil {
		v.stream = s
	}
}

// A StreamedParam is a parameter of a [Graph] that is a streamed Var.
type StreamedParam struct {
	Param int
	Group int // from 1
	Ranks int // as in Stream
}

// noteStream records whether the parameter v is streamed.
func (c *capture) noteStream(v *Var, param int) {
	s := v.Stream()
	if s == nil || v.Value().Bytes() == 0 {
		return
	}
	if c.groups[s] == 0 {
		c.groups[s] = len(c.groups) + 1
	}
	c.graph.Streamed = append(c.graph.Streamed, StreamedParam{param, c.groups[s], s.Ranks})
}
