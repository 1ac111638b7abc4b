package reply

import (
	"encoding/json"
	"slices"
	"strings"
	"unicode"
)

// Parts are a reply, or what some more of its text adds.
type Parts struct {
	Reasoning, Content string
	Calls              []Call
}

// A Call is a tool's name and a JSON object of arguments.
type Call struct {
	Name      string
	Arguments json.RawMessage
}

// spaces are the white space that is dropped beside a mark. Each is one byte, so no piece of a reply can cut one.
const spaces = " \t\r\n"

// A Splitter reads a reply piece by piece. It holds back what may be the start of a mark, and a call until
// that is whole, so the parts do not depend on how the text was cut. White space beside a mark is dropped.
// A call that cannot be read stays in the content, with its marks.
type Splitter struct {
	blocks []block
	tools  schemas // nil if calls are content

	in       block  // the zero block is content
	tool     string // that the header before a block of calls has named
	text     string // read and not yet given out
	searched int    // the bytes of text in which no mark closes a block of calls
	begun    bool   // some content has been given out
	trim     bool   // text follows a mark
	out      Parts
}

// New returns a splitter for the reply to a prompt, of which the end is enough. tools is the JSON list
// of those on offer, whose schemas give arguments their types. If it is nil, calls stay in the content.
func New(prompt string, tools json.RawMessage) *Splitter {
	s := &Splitter{tools: readSchemas(tools)}
	prompt = strings.TrimRightFunc(prompt, unicode.IsSpace)
	for _, b := range blocks {
		if strings.HasSuffix(prompt, b.after) && (b.kind != calls || s.tools != nil) {
			s.blocks = append(s.blocks, b)
		}
		if b.kind == reasoning && strings.HasSuffix(prompt, b.open) {
			s.enter(b)
		}
	}
	return s
}

// Add reads more of the reply, and returns what that settles. With last, it holds nothing back.
func (s *Splitter) Add(text string, last bool) Parts {
	s.text, s.out = s.text+text, Parts{}
	for more := true; more; {
		switch s.in.kind {
		case content, reasoning:
			more = s.readText(last)
		case calls:
			more = s.readCalls(last)
		case header:
			more = s.readHeader()
		case beyond:
			s.text, more = "", false
		}
	}
	return s.out
}

// Ended reports whether the reply has ended by a mark, so that any more text is dropped.
func (s *Splitter) Ended() bool { return s.in.kind == beyond }

func (s *Splitter) enter(b block) { s.in, s.trim, s.searched = b, true, 0 }

// readText gives out content or reasoning up to the next mark, and reports whether it passed one.
func (s *Splitter) readText(last bool) bool {
	for i := range len(s.text) {
		rest := s.text[i:]
		for _, b := range s.endings() {
			switch {
			case b.open == "" || b.open[0] != rest[0] || b.first && (s.begun || strings.TrimLeft(s.text[:i], spaces) != ""):
			case strings.HasPrefix(rest, b.open):
				space := s.give(i)
				s.text = rest
				if b.kind == calls {
					s.text = space + rest // all of which is content if the call is malformed
				} else if !b.bare {
					s.text = rest[len(b.open):]
				}
				s.enter(b)
				s.tool = ""
				return true
			case !last && strings.HasPrefix(b.open, rest):
				s.text = s.give(i) + rest
				return false
			}
		}
	}
	s.text = s.give(len(s.text))
	if last && s.in.kind == content && !s.trim {
		s.out.Content, s.text = s.out.Content+s.text, ""
	}
	return false
}

// endings returns the blocks that can end the current text. Inside a block, that is what its close opens.
func (s *Splitter) endings() []block {
	if s.in.close != "" {
		return []block{{open: s.in.close, kind: s.in.then}}
	}
	return s.blocks
}

// give gives out the first n bytes of the text, except for the white space at their end, which it returns.
func (s *Splitter) give(n int) (space string) {
	text := strings.TrimRight(s.text[:n], spaces)
	space = s.text[len(text):n]
	if text == "" {
		return space
	}
	if s.trim { // but keep the indentation of a line
		lead := len(text) - len(strings.TrimLeft(text, spaces))
		if line := strings.LastIndexByte(text[:lead], '\n'); line >= 0 {
			lead = line + 1
		}
		text = text[lead:]
	}
	s.trim = false
	if s.in.kind == reasoning {
		s.out.Reasoning += text
	} else {
		s.out.Content, s.begun = s.out.Content+text, true
	}
	return space
}

// readCalls gives out the calls of a block once it has ended, and reports whether it has.
// A closing mark ends the block only if the calls before it are whole, since an argument may hold one.
func (s *Splitter) readCalls(last bool) bool {
	for {
		end, next := len(s.text), len(s.text)
		if i := strings.Index(s.text[s.searched:], s.in.close); i >= 0 && s.in.close != "" {
			end, next = s.searched+i, s.searched+i+len(s.in.close)
		} else if !last {
			return false
		}
		if found := s.parse(s.text[:end]); found != nil {
			s.out.Calls, s.text = append(s.out.Calls, found...), s.text[next:]
			s.enter(block{})
			return true
		}
		if end == len(s.text) {
			s.out.Content, s.text, s.searched = s.out.Content+s.text, "", 0
			return false
		}
		s.searched = next
	}
}

func (s *Splitter) parse(text string) []Call {
	text = strings.TrimSpace(text)
	if s.tool != "" {
		return callTo(s.tool, text)
	}
	if !s.in.bare {
		text = strings.TrimSpace(strings.TrimPrefix(text, s.in.open))
	}
	for _, syntax := range syntaxes {
		found := syntax(text, s.tools)
		// Without a mark, only the name tells a call from an answer in JSON.
		if found != nil && (!s.in.bare || !slices.ContainsFunc(found, func(c Call) bool { return !s.tools.has(c.Name) })) {
			return found
		}
	}
	return nil
}

// readHeader enters the message that a header announces, and reports whether the header was whole.
func (s *Splitter) readHeader() bool {
	head, rest, whole := strings.Cut(s.text, s.in.close)
	if !whole {
		return false
	}
	s.text = rest
	switch to := recipient.FindStringSubmatch(head); {
	case to != nil && s.tools != nil:
		s.tool = to[1]
		s.enter(block{close: "<|call|>", kind: calls})
	case strings.Contains(head, "<|channel|>analysis"):
		s.enter(block{close: "<|end|>", kind: reasoning})
	case strings.Contains(head, "<|channel|>final"): // a tuned model may end it as earlier turns do, and not with a stop token
		s.enter(block{close: "<|end|>", then: beyond})
	default:
		s.enter(block{close: "<|end|>"})
	}
	return true
}
