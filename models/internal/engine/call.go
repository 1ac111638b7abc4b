package engine

import (
	"cmp"
	"context"
	"fmt"
	"sync"
)

// A call is the requests of one caller, and the tokens that it has not taken yet. The loop
// never waits for a caller, so a slow one delays nobody.
type call struct {
	sequences []*sequence
	left      int           // the sequences whose last token the caller has not seen
	ready     chan struct{} // has an element when there is news

	mu     sync.Mutex
	tokens []Token
	err    error
}

// newCall checks all requests. One with no room for a token gets no sequence.
func (l *loop) newCall(requests []Request) (*call, error) {
	c := &call{ready: make(chan struct{}, 1)}
	for i, r := range requests {
		s, err := l.newSequence(r)
		switch {
		case err != nil && len(requests) > 1:
			return nil, fmt.Errorf("request %d: %w", i, err)
		case err != nil:
			return nil, err
		case s.maxLength > s.prompt:
			s.call, s.index = c, i
			c.sequences = append(c.sequences, s)
		}
	}
	c.left = len(c.sequences)
	return c, nil
}

// send is for the loop. An error ends the call.
func (c *call) send(err error, tokens ...Token) {
	c.mu.Lock()
	c.tokens, c.err = append(c.tokens, tokens...), cmp.Or(c.err, err)
	c.mu.Unlock()
	notify(c.ready)
}

func notify(ch chan struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// deliver yields the tokens that have arrived, and reports whether more are to come.
func (c *call) deliver(ctx context.Context, yield func(Token) bool) (more bool, err error) {
	c.mu.Lock()
	tokens, err := c.tokens, c.err
	c.tokens = nil
	c.mu.Unlock()
	for _, t := range tokens {
		if err := ctx.Err(); err != nil || !yield(t) {
			return false, err
		}
		if t.FinishReason != "" {
			c.left--
		}
	}
	return err == nil && c.left > 0, err
}
