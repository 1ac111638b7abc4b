package tokenizer

import (
	"bytes"
	"strings"
	"unicode"
	"unicode/utf8"
)

// addedToken is a token that is found in the text before BPE sees it.
type addedToken struct {
	ID int32 `json:"id"`
	tokenText
}

// tokenText is an added token's text, and the rules by which it is matched.
type tokenText struct {
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word"`
	LStrip     bool   `json:"lstrip"`
	RStrip     bool   `json:"rstrip"`
	Normalized bool   `json:"normalized"`
	Special    bool   `json:"special"`
}

// trie holds added tokens by their text.
type trie struct {
	labels   []byte
	children []*trie
	token    *addedToken
}

func (t *trie) insert(text string, token *addedToken) {
	for _, b := range []byte(text) {
		i := bytes.IndexByte(t.labels, b)
		if i < 0 {
			i, t.labels, t.children = len(t.labels), append(t.labels, b), append(t.children, new(trie))
		}
		t = t.children[i]
	}
	t.token = token
}

// longest returns the longest token that s starts with, or nil, and its size.
func (t *trie) longest(s string) (token *addedToken, size int) {
	for n := range len(s) {
		i := bytes.IndexByte(t.labels, s[n])
		if i < 0 {
			break
		}
		t = t.children[i]
		if t.token != nil {
			token, size = t.token, n+1
		}
	}
	return token, size
}

// finder returns a function that gives the first offset from i at which a token may start, or len(s).
func (t *trie) finder() func(s string, i int) int {
	if len(t.labels) == 1 { // usually "<"
		return func(s string, i int) int {
			if n := strings.IndexByte(s[i:], t.labels[0]); n >= 0 {
				return i + n
			}
			return len(s)
		}
	}
	var starts [256]bool
	for _, b := range t.labels {
		starts[b] = true
	}
	return func(s string, i int) int {
		for i < len(s) && !starts[s[i]] {
			i++
		}
		return i
	}
}

// cutAdded returns the step that emits the leftmost, longest tokens of t.
func cutAdded(t *trie) step {
	find := t.finder()
	return func(e *encoder, rest []step, s string, at int) {
		done := 0
		for i := find(s, 0); i < len(s); i = find(s, i) {
			token, size := t.longest(s[i:])
			start, end := i, i+size
			i += max(size, 1)
			if token == nil || token.SingleWord && touchesWord(s[:start], s[end:]) {
				continue
			}
			if e.literal[at+start] && !token.Normalized { // otherwise the offset is that of a rewrite
				continue
			}
			if token.LStrip && done < start {
				start = done + len(strings.TrimRightFunc(s[done:start], unicode.IsSpace))
			}
			if token.RStrip {
				end = len(s) - len(strings.TrimLeftFunc(s[max(end, done):], unicode.IsSpace))
			}
			if done < start {
				e.feed(rest, s[done:start], at+done)
			}
			e.emit(token.ID, at+start, at+end)
			done = end
		}
		e.feed(rest, s[done:], at+done)
	}
}

// touchesWord reports whether before ends, or after starts, with what Unicode's \w matches.
func touchesWord(before, after string) bool {
	last, _ := utf8.DecodeLastRuneInString(before)
	first, _ := utf8.DecodeRuneInString(after)
	word := []*unicode.RangeTable{
		unicode.L, unicode.Nl, unicode.Other_Alphabetic, unicode.M, unicode.Nd, unicode.Pc, unicode.Join_Control,
	}
	return unicode.In(last, word...) || unicode.In(first, word...)
}
