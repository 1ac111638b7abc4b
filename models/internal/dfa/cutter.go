package dfa

import "unicode/utf8"

// A Cutter divides a text into pieces, each a match or what lies between two.
// It reads the text once, and no branch depends on where a piece ends, for
// mispredicting that costs more than reading a word. It is safe for concurrent use.
type Cutter struct {
	alphabet
	width  uint                  // the number of classes
	scaled [utf8.RuneSelf]uint16 // each ASCII character's class, times width
	// strides has at row+first*width+second the moves for two characters, since each
	// lookup has to wait for the one before. If second is endOfText, it has one move.
	strides []stride
}

// A stride shifts the top of the stack of cuts before each of its characters, and
// writes the character's offset there. The cut stays if the next shift is upwards.
type stride struct {
	to     uint32
	shifts [2]int16
}

const maxStrides = 1 << 18

// NewCutter returns the cutter that divides a text by the first expression, each
// of the pieces by the second, and so on. It returns nil if [NewSearcher] would, or if
// one pass will not do: an expression may have to take back any number of cuts, or
// one before the last may have to take back any at all.
func NewCutter(exprs ...string) *Cutter {
	c := new(Cutter)
	var all machine
	for _, a := range compile(&c.alphabet, exprs...) {
		m := a.machine()
		if all != nil && m != nil {
			m = all.then(m)
		}
		if all = m; m == nil {
			return nil
		}
	}
	if all == nil || !c.pair(all) {
		return nil
	}
	for b := range c.scaled {
		c.scaled[b] = uint16(uint(c.plane[b]) * c.width)
	}
	return c
}

// pair fills in the strides of m, and reports whether they fit.
func (c *Cutter) pair(m machine) bool {
	type state struct {
		number int
		pushed bool
	}
	var states numbering[state]
	states.of(state{})
	take := func(from state, class uint) (state, int16) {
		move := m[from.number][class]
		shift := int16(-move.pop)
		if from.pushed {
			shift++
		}
		return state{move.to, move.push}, shift
	}
	c.width = uint(len(m[0]))
	size := c.width * c.width
	for i := 0; i < len(states.all); i++ {
		if uint(len(states.all))*size > maxStrides {
			return false
		}
		for both := range size {
			var s stride
			var to state
			if to, s.shifts[0] = take(states.all[i], both/c.width); both%c.width != endOfText {
				to, s.shifts[1] = take(to, both%c.width)
			}
			s.to = uint32(uint(states.of(to)) * size)
			c.strides = append(c.strides, s)
		}
	}
	return true
}

// Room is the scratch space of [Cutter.Cut].
type Room [RoomSize]int

// RoomSize is the most bounds that [Cutter.Cut] gives at once.
const RoomSize = 1024

// Cut divides text, which must be UTF-8. It calls yield with the start of a piece
// and the ends of it and some that follow, until it has given them all.
func (c *Cutter) Cut(text string, room *Room, yield func(bounds []int)) {
	var at cursor
	for at.offset < len(text) {
		if at.top > RoomSize/2 {
			settled := at.top - maxPending - 1
			yield(room[:settled+1])
			at.top = copy(room[:], room[settled:at.top+1]) - 1
		}
		// No byte adds more than one cut.
		at = c.readASCII(text[:min(len(text), at.offset+RoomSize-at.top-3)], room, at)
		at = c.readOthers(text, room, at)
	}
	if at.top += int(c.strides[at.row].shifts[0]); at.top > 0 {
		room[at.top] = len(text)
		yield(room[:at.top+1])
	}
}

// A cursor is how far a cutter has come.
type cursor struct {
	offset, top int
	row         uint
}

// readASCII reads pairs of characters while they are ASCII.
func (c *Cutter) readASCII(text string, room *Room, at cursor) cursor {
	strides, i, top, row := c.strides, uint(at.offset), at.top, at.row
	for ; i < uint(len(text)) && i+1 < uint(len(text)); i += 2 {
		first, second := text[i], text[i+1]
		if first|second >= utf8.RuneSelf {
			break
		}
		s := &strides[uint(c.scaled[first%utf8.RuneSelf])+uint(c.plane[second])+row]
		row = uint(s.to)
		top += int(s.shifts[0])
		room[uint(top)%RoomSize] = int(i)
		top += int(s.shifts[1])
		room[uint(top)%RoomSize] = int(i + 1)
	}
	return cursor{int(i), top, row}
}

// readOthers reads one character, and more up to a pair that is ASCII, while there is room.
func (c *Cutter) readOthers(text string, room *Room, at cursor) cursor {
	strides, i, top, row := c.strides, at.offset, at.top, at.row
	for i < len(text) && top < RoomSize-2 {
		var class uint8
		size := 3
		if b := text[i]; b>>4 == 0xe && i+2 < len(text) { // as most are, and a call would cost as much as the rest
			class = c.plane[uint16(b)<<12|uint16(text[i+1]&63)<<6|uint16(text[i+2]&63)]
		} else {
			class, size = c.classOf(text[i:])
		}
		s := &strides[uint(class)*c.width+row]
		row = uint(s.to)
		top += int(s.shifts[0])
		room[uint(top)%RoomSize] = i
		if i += size; i+1 < len(text) && text[i]|text[i+1] < utf8.RuneSelf {
			break
		}
	}
	return cursor{i, top, row}
}
