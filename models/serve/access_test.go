package serve

import (
	"context"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/heddle-ml/heddle/models"
)

func TestWhoMayCall(t *testing.T) {
	const ok, forbidden, unauthorized = http.StatusOK, http.StatusForbidden, http.StatusUnauthorized
	open, keyed := start(t, Options{}, models.EngineOptions{}), start(t, Options{APIKey: "k3y"}, models.EngineOptions{})
	for _, c := range []struct {
		host, header, value string
		without, with       int // a key
	}{
		{"localhost:8000", "", "", ok, unauthorized},
		{"127.0.0.1", "Authorization", "bearer k3y", ok, ok},
		{"[::1]:8000", "Authorization", "Bearer k3", ok, unauthorized},
		{"LOCALHOST", "Authorization", "Basic k3y", ok, unauthorized},
		{"gpu.example:8000", "Authorization", "Bearer k3y", forbidden, ok},
		{"localhost.example", "", "", forbidden, unauthorized},
		{"127.0.0.1.example", "", "", forbidden, unauthorized},
		{"0.0.0.0:8000", "", "", forbidden, unauthorized},
		{"localhost", "Origin", "https://example.com", forbidden, forbidden},
		{"localhost", "Origin", "http://localhost:3000", forbidden, forbidden},
		{"localhost", "Origin", "null", forbidden, forbidden},
		{"localhost", "Sec-Fetch-Site", "cross-site", forbidden, forbidden},
		{"localhost", "Sec-Fetch-Site", "none", ok, unauthorized},
	} {
		for s, want := range map[*testServer]int{open: c.without, keyed: c.with} {
			r := newRequest(texts, requestBody(texts, `"max_tokens": 1`))
			r.Host = c.host
			r.Header.Set(c.header, c.value)
			assert.Equal(t, want, s.do(r).status, "%v, with a key: %v", c, s == keyed)
		}
	}

	// A program may have put the handler on a listener of its own, and a client can claim any Host.
	r := newRequest(texts, requestBody(texts, ""))
	exposed := context.WithValue(r.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)})
	assert.Equal(t, forbidden, open.do(r.WithContext(exposed)).status)
}

func TestOnlyLoopbackNeedsNoKey(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		_, err := Listen(address, Options{})
		assert.ErrorIs(t, err, ErrNeedsKey)
	}
}
