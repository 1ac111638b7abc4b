package serve

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"strings"
)

// authorize refuses a request from a web page, and one without the key.
//
// A browser sends Origin with every POST, and with any request to another origin whose response a script
// could read. That leaves a page whose own name is made to resolve to this machine, which Host gives away.
// Such a page does not have the key, so with one any Host will do, as a proxy or a remote client needs.
func (h *Handler) authorize(r *http.Request) error {
	site := r.Header.Get("Sec-Fetch-Site") // "none" if the user has typed the address
	if len(r.Header.Values("Origin")) > 0 || site != "" && site != "none" {
		return refuse(http.StatusForbidden, "forbidden_origin", "this server does not answer web pages")
	}
	if h.key != nil {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		given := sha256.Sum256([]byte(strings.TrimSpace(token))) // so that the time taken does not depend on the key's length
		if !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare(given[:], h.key[:]) == 0 {
			return refuse(http.StatusUnauthorized, "invalid_api_key", "the API key is missing or wrong; send it as Authorization: Bearer KEY")
		}
		return nil
	}
	host := (&url.URL{Host: r.Host}).Hostname()
	local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	if !strings.EqualFold(host, "localhost") && !net.ParseIP(host).IsLoopback() || isExposed(local) {
		return refuse(http.StatusForbidden, "forbidden_host", "without an API key, this server answers only to localhost and loopback addresses")
	}
	return nil
}

// isExposed reports whether other machines may be able to reach an address.
func isExposed(address net.Addr) bool {
	tcp, ok := address.(*net.TCPAddr)
	return ok && !tcp.IP.IsLoopback()
}
