package serve

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"time"
)

// ErrNeedsKey is the error for an address that other machines could reach, if there is no API key.
var ErrNeedsKey = errors.New("an address other than loopback needs an API key")

// Listen opens a TCP address for a handler with the given options. It refuses one with [ErrNeedsKey] before it binds it.
func Listen(address string, o Options) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, err
	}
	if o.APIKey == "" && isExposed(resolved) {
		return nil, fmt.Errorf("%s: %w", address, ErrNeedsKey)
	}
	network := "tcp"
	if resolved.IP.To4() != nil {
		network = "tcp4" // or 0.0.0.0 would open IPv6 too
	}
	listener, err := net.ListenTCP(network, resolved)
	if err != nil {
		return nil, err
	}
	return listener, nil
}

// Serve answers a listener's connections until ctx is done. It then closes the listener, finishes
// the requests in hand and returns nil. For that, the engine's context must outlast ctx.
func (h *Handler) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler: h, ErrorLog: log.New(noticeWriter(h.options.Notice), "", 0),
		ReadHeaderTimeout: h.options.ClientTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
		err := server.Shutdown(context.WithoutCancel(ctx))
		if ended := <-failed; !errors.Is(ended, http.ErrServerClosed) {
			return errors.Join(err, ended)
		}
		return err
	}
}

// A noticeWriter passes on what net/http would print. It may be nil.
type noticeWriter func(string)

func (notice noticeWriter) Write(line []byte) (int, error) {
	if notice != nil {
		notice(strings.TrimSpace(string(line)))
	}
	return len(line), nil
}
