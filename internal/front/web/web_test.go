package web

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
)

func fetch(t *testing.T, method, path, etag string) *httptest.ResponseRecorder {
	t.Helper()
	request := httptest.NewRequestWithContext(t.Context(), method, path, nil)
	request.Header.Set("If-None-Match", etag)
	response := httptest.NewRecorder()
	Handler().ServeHTTP(response, request)
	return response
}

func TestPageRefersOnlyToItsOwnFiles(t *testing.T) {
	page := fetch(t, http.MethodGet, "/", "")
	if page.Code != http.StatusOK || !strings.HasPrefix(page.Header().Get("Content-Type"), "text/html") {
		t.Fatalf("got %d with %v", page.Code, page.Header())
	}
	references := regexp.MustCompile(`(?:src|href)="([^"]*)"`).FindAllStringSubmatch(page.Body.String(), -1)
	if len(references) == 0 {
		t.Fatalf("the page has no script: %s", page.Body)
	}
	for _, reference := range references {
		if code := fetch(t, http.MethodGet, "/"+reference[1], "").Code; code != http.StatusOK {
			t.Errorf("%s: got %d", reference[1], code)
		}
	}
}

func TestEveryAssetHasATypeAndThePolicy(t *testing.T) {
	assets, err := fs.ReadDir(dist, "dist/assets")
	if err != nil {
		t.Fatal(err)
	}
	for _, asset := range assets {
		header := fetch(t, http.MethodGet, "/assets/"+asset.Name(), "").Header()
		csp := header.Get("Content-Security-Policy")
		if header.Get("Content-Type") == "" || !strings.HasPrefix(csp, "default-src 'none';") ||
			strings.Contains(csp, "unsafe") {
			t.Errorf("%s: got %v", asset.Name(), header)
		}
	}
}

func TestStatusCodes(t *testing.T) {
	scriptTag := fetch(t, http.MethodGet, "/assets/app.js", "").Header().Get("ETag")
	for _, c := range []struct {
		method, path, etag string
		want               int
	}{
		{http.MethodHead, "/", "", http.StatusOK},
		{http.MethodGet, "/assets/app.js", scriptTag, http.StatusNotModified},
		{http.MethodGet, "/assets/app.css", scriptTag, http.StatusOK},
		{http.MethodPost, "/", "", http.StatusMethodNotAllowed},
		{http.MethodGet, "/assets/", "", http.StatusNotFound},
		{http.MethodGet, "/assets/../index.html", "", http.StatusNotFound},
		{http.MethodGet, "/v1/models", "", http.StatusNotFound},
	} {
		if got := fetch(t, c.method, c.path, c.etag).Code; got != c.want {
			t.Errorf("%s %s: got %d, want %d", c.method, c.path, got, c.want)
		}
	}
}
