package serve

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
)

// endless asks for a text that takes far longer than a test waits for it.
const endless = `"max_tokens": 4000, "min_tokens": 4000, "stream": true`

func (s *testServer) post(ctx context.Context, client *http.Client, path, more string) (*http.Response, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+path, strings.NewReader(requestBody(path, more)))
	if err != nil {
		return nil, err
	}
	return client.Do(r)
}

// dial sends some bytes on a connection that it does not read.
func (s *testServer) dial(format string, args ...any) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
	require.NoError(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: localhost\r\n%s", texts, fmt.Sprintf(format, args...))
	require.NoError(s.t, err)
	return conn
}

func (s *testServer) queueIsEmpty() bool {
	empty := s.queue.TryAcquire(int64(s.options.MaxQueue))
	if empty {
		s.queue.Release(int64(s.options.MaxQueue))
	}
	return empty
}

func (s *testServer) awaitIdle() {
	require.Eventually(s.t, func() bool {
		stats := s.engine.Stats()
		return stats.Running+stats.Waiting+stats.UsedBytes == 0 && s.queueIsEmpty()
	}, time.Minute, time.Millisecond)
}

func TestAFullQueueRefusesUntilAClientLeaves(t *testing.T) {
	s := start(t, Options{MaxQueue: 3}, models.EngineOptions{})
	first, err := s.post(t.Context(), http.DefaultClient, texts, endless+`, "n": 2`)
	require.NoError(t, err)
	r := s.ask(texts, `"n": 2`)
	require.Equal(t, http.StatusTooManyRequests, r.status)
	assert.Equal(t, "rate_limit_exceeded", r.Error.Code)
	assert.Nil(t, s.ask(texts, `"n": 1`).Error)

	require.NoError(t, first.Body.Close())
	s.awaitIdle()
	assert.Less(t, s.engine.Stats().Steps, 4000, "the text was not generated to its end")
	assert.Nil(t, s.ask(texts, `"n": 3`).Error)
}

func TestLargeBodiesAreRefusedUnread(t *testing.T) {
	s := start(t, Options{MaxBodyBytes: 100}, models.EngineOptions{})
	for _, rest := range []string{"Content-Length: 1000000000\r\n\r\n", "Transfer-Encoding: chunked\r\n\r\nfff\r\n" + strings.Repeat(" ", 0xfff) + "\r\n"} {
		conn, status := s.dial("%s", rest), make([]byte, len("HTTP/1.1 413"))
		_, err := io.ReadFull(conn, status)
		require.NoError(t, err)
		assert.Equal(t, "HTTP/1.1 413", string(status))
	}
}

func TestStalledClientsAreDropped(t *testing.T) {
	s := start(t, Options{ClientTimeout: 300 * time.Millisecond}, models.EngineOptions{})
	s.Handler.engine = script{text: strings.Repeat("a", 1<<20)} // more than the sockets hold
	body := requestBody(texts, `"stream": true`)
	for _, sent := range []string{body[:5], body} {
		s.dial("Content-Length: %d\r\n\r\n%s", len(body), sent)
		require.Eventually(t, func() bool { return !s.queueIsEmpty() }, time.Minute, time.Millisecond)
		s.awaitIdle()
	}
}

func TestTheTimeoutIsNotForGenerating(t *testing.T) {
	s := start(t, Options{ClientTimeout: 200 * time.Millisecond}, models.EngineOptions{MaxSequences: 1})
	first, err := s.post(t.Context(), http.DefaultClient, texts, endless+`, "n": 8`)
	require.NoError(t, err)
	time.AfterFunc(500*time.Millisecond, func() { first.Body.Close() })
	second, err := s.post(t.Context(), http.DefaultClient, texts, `"max_tokens": 2`)
	require.NoError(t, err)
	defer second.Body.Close()
	r, err := readResponse(second.StatusCode, second.Body)
	require.NoError(t, err)
	assert.Equal(t, 2, r.Usage.Completion)
}
