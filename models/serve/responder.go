package serve

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"
)

// A responder writes one response, as JSON or as server-sent events. A client that
// stops reading loses its connection after the timeout, and so its place in the queue.
type responder struct {
	http.ResponseWriter
	control   *http.ResponseController
	timeout   time.Duration
	streaming bool
	lost      bool // a write has failed
}

func newResponder(w http.ResponseWriter, timeout time.Duration) *responder {
	return &responder{ResponseWriter: w, control: http.NewResponseController(w), timeout: timeout}
}

// Errors in setting deadlines and in flushing are ignored. They come from a writer that cannot
// do that, as some middleware's, or from a broken connection, which the next write reports.

// expectBody bounds the time in which the body must arrive. That includes a refused request's, which net/http reads by itself.
func (r *responder) expectBody() { _ = r.control.SetReadDeadline(time.Now().Add(r.timeout)) }

// gotBody lifts that bound, whose end would otherwise count as the client leaving.
func (r *responder) gotBody() { _ = r.control.SetReadDeadline(time.Time{}) }

func (r *responder) allowWrite() { _ = r.control.SetWriteDeadline(time.Now().Add(r.timeout)) }

func (r *responder) write(data []byte) error {
	const piece = 64 << 10
	for len(data) > 0 {
		r.allowWrite()
		n, err := r.Write(data[:min(len(data), piece)])
		if err != nil {
			r.lost = true
			return err
		}
		data = data[n:]
	}
	return nil
}

func (r *responder) start(status int, contentType string) {
	r.Header().Set("Content-Type", contentType)
	r.Header().Set("Cache-Control", "no-store")
	r.Header().Set("X-Content-Type-Options", "nosniff")
	r.WriteHeader(status)
}

// send writes the whole response.
func (r *responder) send(status int, body any) error {
	text, err := json.Marshal(body)
	if err != nil {
		return err
	}
	r.start(status, "application/json")
	return r.write(append(text, '\n'))
}

// event writes one event of a stream. The first starts the response, so until then an error can have a status.
func (r *responder) event(body any) error {
	text, err := json.Marshal(body)
	if err != nil {
		return err
	}
	return r.data(text)
}

func (r *responder) data(text []byte) error {
	if !r.streaming {
		r.streaming = true
		r.Header().Set("X-Accel-Buffering", "no") // for nginx
		r.start(http.StatusOK, "text/event-stream")
	}
	err := r.write(fmt.Appendf(nil, "data: %s\n\n", text))
	_ = r.control.Flush()
	_ = r.control.SetWriteDeadline(time.Time{}) // the next token may take longer, and HTTP/2 would then end the stream
	return err
}

// fail ends the response with an error. If that cannot be written, there is nobody to tell.
func (r *responder) fail(e *apiError) {
	if r.streaming {
		_ = r.event(object{"error": e})
		return
	}
	switch e.status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		r.Header().Set("Retry-After", "1")
	case http.StatusUnauthorized:
		r.Header().Set("WWW-Authenticate", "Bearer")
	}
	_ = r.send(e.status, object{"error": e})
}
