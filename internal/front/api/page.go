package api

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
)

// fallback answers a request that no route takes. The web page's files need no key, since a browser cannot send one
// until the page has asked for it.
func (s *Server) fallback(x *Exchange) error {
	if r := x.Request; s.options.Page != nil && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
		w := &unlessMissing{ResponseWriter: x.w, header: http.Header{}}
		s.options.Page.ServeHTTP(w, r)
		if w.status != http.StatusNotFound {
			return nil
		}
	}
	if err := s.admit(x.Request); err != nil {
		return err
	}
	return &Error{
		Status: http.StatusNotFound, Code: "unknown_url",
		Message: fmt.Sprintf("there is no route %.200s; the routes are %s",
			x.Request.URL.Path, strings.Join(s.routes, ", ")),
	}
}

// unlessMissing passes on any response but a 404.
type unlessMissing struct {
	http.ResponseWriter
	header http.Header
	status int
}

func (w *unlessMissing) Header() http.Header { return w.header }

func (w *unlessMissing) WriteHeader(status int) {
	w.status = status
	if status != http.StatusNotFound {
		maps.Copy(w.ResponseWriter.Header(), w.header)
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *unlessMissing) Write(p []byte) (int, error) {
	if w.status == 0 {
		w.WriteHeader(http.StatusOK)
	}
	if w.status == http.StatusNotFound {
		return len(p), nil
	}
	return w.ResponseWriter.Write(p)
}
