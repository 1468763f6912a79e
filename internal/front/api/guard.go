package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// admit decides whether a request may be served. If the server has a key, the key alone decides. If not, it refuses
// what could come from another site's web page that the user happens to have open.
func (s *Server) admit(r *http.Request) error {
	if s.options.APIKey != "" {
		return checkKey(r, s.options.APIKey)
	}
	if err := checkHost(r, s.options.Host); err != nil {
		return err
	}
	if s.origins.Check(r) != nil && !s.trusts(r.Header.Get("Origin")) {
		return forbidden("requests from other sites' web pages are refused", "--cors-origin")
	}
	return nil
}

func (s *Server) trusts(origin string) bool {
	matches := func(trusted string) bool { return trusted == "*" || strings.EqualFold(trusted, origin) }
	return origin != "" && slices.ContainsFunc(s.options.Origins, matches)
}

// shareAcrossOrigins lets a trusted site's page read the response. It reports whether the request was a browser's
// preflight, which it has then answered.
func (s *Server) shareAcrossOrigins(w http.ResponseWriter, r *http.Request) bool {
	header, origin := w.Header(), r.Header.Get("Origin")
	if len(s.options.Origins) > 0 {
		header.Add("Vary", "Origin")
	}
	if !s.trusts(origin) {
		return false
	}
	header.Set("Access-Control-Allow-Origin", origin)
	header.Set("Access-Control-Expose-Headers", "Retry-After")
	if r.Method != http.MethodOptions {
		return false
	}
	header.Set("Access-Control-Allow-Methods", "GET, POST")
	header.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	header.Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
	return true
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

// checkHost stops DNS rebinding: a page whose owner points its name at this machine passes every origin
// check, but its requests still carry that name. Addresses, and names that nobody can register, are safe.
func checkHost(r *http.Request, ownName string) error {
	name := strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	if _, err := netip.ParseAddr(name); err == nil || name == "" || strings.EqualFold(name, ownName) {
		return nil
	}
	local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	overNetwork := local != nil && !local.IP.IsLoopback()
	switch name[strings.LastIndexByte(name, '.')+1:] { // the top-level domain, or all of a name without dots
	case "localhost", "internal":
		return nil
	case name, "local", "lan", "arpa":
		if overNetwork {
			return nil
		}
	}
	return forbidden(fmt.Sprintf("requests for the host %.200q are refused", name), "--api-key")
}

func forbidden(what, flag string) *Error {
	return &Error{Status: http.StatusForbidden, Message: what + " unless the server is started with " + flag}
}
