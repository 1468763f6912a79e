package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// admit decides whether a request may be served. A key is proof enough; without one, what is left to
// keep out is a web page that the user happens to have open.
func (s *Server) admit(r *http.Request) error {
	if s.options.APIKey != "" {
		return checkKey(r, s.options.APIKey)
	}
	if err := checkHost(r, s.options.Host); err != nil {
		return err
	}
	if s.origins.Check(r) != nil {
		return forbidden("requests from other sites' web pages are refused")
	}
	return nil
}

func checkKey(r *http.Request, key string) error {
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if strings.EqualFold(scheme, "Bearer") && sameSecret(strings.TrimSpace(bearer), key) ||
		sameSecret(r.Header.Get("X-Api-Key"), key) {
		return nil
	}
	return &Error{
		Status: http.StatusUnauthorized, Code: "invalid_api_key",
		Message: "the API key is missing or wrong: send it as \"Authorization: Bearer KEY\" or \"x-api-key: KEY\"",
	}
}

// sameSecret compares digests, so that the time taken does not even tell the key's length.
func sameSecret(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}

// checkHost stops DNS rebinding: a page whose owner points its name at loopback passes every origin
// check, but its requests still carry that name. Addresses, and names that nobody can register, are safe.
func checkHost(r *http.Request, ownName string) error {
	if local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); !ok || !local.IP.IsLoopback() {
		return nil
	}
	name := strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	if _, err := netip.ParseAddr(name); err == nil || name == "" || strings.EqualFold(name, ownName) {
		return nil
	}
	switch name[strings.LastIndexByte(name, '.')+1:] {
	case "localhost", "internal":
		return nil
	}
	return forbidden(fmt.Sprintf("requests for the host %q are refused", name))
}

func forbidden(what string) *Error {
	return &Error{Status: http.StatusForbidden, Message: what + " unless the server is started with --api-key"}
}
