package hub

import (
	"bytes"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const testRepo = "org/repo"

// mockHub answers as huggingface.co does, with large files redirected to a second server.
// It comes with an empty cache and state folder for a client.
type mockHub struct {
	t        *testing.T
	hub, cdn *httptest.Server
	env      map[string]string
	stateDir string
	// tune adjusts each resolver.
	tune func(*resolver)

	mu       sync.Mutex
	repos    map[string]string            // the commit of each
	commits  map[string]map[string]string // the files of each
	claimed  map[string]int64             // sizes to list in place of the true ones
	mirror   bool                         // leave sizes and hashes to the tree route
	hook     func(http.ResponseWriter, *http.Request) (handled bool)
	requests []*http.Request
	output   bytes.Buffer
	pauses   []time.Duration // that clients took, on a clock that nothing else moves
}

func newMockHub(t *testing.T) *mockHub {
	t.Helper()
	h := &mockHub{
		t: t, stateDir: filepath.Join(t.TempDir(), "state"), tune: func(*resolver) {},
		repos: map[string]string{}, commits: map[string]map[string]string{}, claimed: map[string]int64{},
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/api/models/{org}/{repo}/revision/{ref}", h.revision)
	mux.HandleFunc("/api/models/{org}/{repo}/tree/{commit}", h.tree)
	mux.HandleFunc("/", h.content)
	serve := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		h.requests = append(h.requests, r.Clone(r.Context()))
		hook := h.hook
		h.mu.Unlock()
		if hook == nil || !hook(w, r) {
			h.mu.Lock()
			defer h.mu.Unlock()
			mux.ServeHTTP(w, r)
		}
	})
	h.hub, h.cdn = httptest.NewServer(serve), httptest.NewServer(serve)
	t.Cleanup(h.hub.Close)
	t.Cleanup(h.cdn.Close)
	h.env = map[string]string{"HF_ENDPOINT": h.hub.URL, "HF_HOME": t.TempDir()}
	return h
}

// change alters the hub between requests.
func (h *mockHub) change(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f()
}

// publish makes files the new head of a repository and returns the commit.
func (h *mockHub) publish(repo string, files map[string]string) (commit string) {
	h.change(func() {
		commit = fmt.Sprintf("%040x", len(h.commits)+1)
		h.repos[repo] = commit
		h.commits[commit] = files
	})
	return commit
}

func (h *mockHub) intercept(hook func(http.ResponseWriter, *http.Request) bool) {
	h.change(func() { h.hook = hook })
}

func (h *mockHub) onCDN(r *http.Request) bool { return "http://"+r.Host == h.cdn.URL }

// interceptDownloads lets one handler after another answer the next requests for large files.
func (h *mockHub) interceptDownloads(handlers ...http.HandlerFunc) {
	queue := make(chan http.HandlerFunc, len(handlers))
	for _, handler := range handlers {
		queue <- handler
	}
	close(queue)
	h.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if !h.onCDN(r) {
			return false
		}
		handler, ok := <-queue
		if ok {
			handler(w, r)
		}
		return ok
	})
}

func (h *mockHub) goDown() {
	h.intercept(func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) })
}

func isLarge(path string) bool { return isGGUF(path) || strings.HasSuffix(path, ".safetensors") }

func sha256Of(data string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(data))) }

// describe lists a commit's files under the field names that a route uses.
func (h *mockHub) describe(commit, pathField, idField, hashField string) (entries []map[string]any) {
	for _, path := range slices.Sorted(maps.Keys(h.commits[commit])) {
		data := h.commits[commit][path]
		entry := map[string]any{
			"type": "file", pathField: path, "size": max(int64(len(data)), h.claimed[path]),
			idField: fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(data), data))),
		}
		if isLarge(path) {
			entry["lfs"] = map[string]any{hashField: sha256Of(data)}
		}
		entries = append(entries, entry)
	}
	return entries
}

func (h *mockHub) revision(w http.ResponseWriter, r *http.Request) {
	commit, ok := h.repos[r.PathValue("org")+"/"+r.PathValue("repo")]
	if !ok {
		http.Error(w, "Invalid username or password.", http.StatusUnauthorized)
		return
	}
	if ref := r.PathValue("ref"); ref != "main" {
		commit = ref
	}
	if h.commits[commit] == nil {
		w.Header().Set("X-Error-Code", "RevisionNotFound")
		w.WriteHeader(http.StatusNotFound)
		return
	}
	siblings := h.describe(commit, "rfilename", "blobId", "sha256")
	if h.mirror {
		for i, sibling := range siblings {
			siblings[i] = map[string]any{"rfilename": sibling["rfilename"]}
		}
	}
	_ = json.NewEncoder(w).Encode(map[string]any{"sha": commit, "gated": false, "siblings": siblings})
}

// tree gives one entry a page.
func (h *mockHub) tree(w http.ResponseWriter, r *http.Request) {
	entries := h.describe(r.PathValue("commit"), "path", "oid", "oid")
	entries = append(entries, map[string]any{"type": "directory", "path": "folder.gguf"})
	cursor, _ := strconv.Atoi(r.FormValue("cursor"))
	if cursor+1 < len(entries) {
		next := fmt.Sprintf(`<%s%s?recursive=true&cursor=%d>; rel="next"`, h.hub.URL, r.URL.Path, cursor+1)
		w.Header().Set("Link", next)
	}
	_ = json.NewEncoder(w).Encode(entries[cursor : cursor+1])
}

func (h *mockHub) content(w http.ResponseWriter, r *http.Request) {
	_, rest, _ := strings.Cut(r.URL.Path, "/resolve/")
	commit, path, _ := strings.Cut(rest, "/")
	switch data, ok := h.commits[commit][path]; {
	case !ok:
		http.NotFound(w, r)
	case isLarge(path) && !h.onCDN(r):
		http.Redirect(w, r, h.cdn.URL+r.URL.EscapedPath()+"?signature=secret", http.StatusFound)
	default:
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(data))
	}
}

// taken returns the requests since the last call.
func (h *mockHub) taken() (requests []*http.Request) {
	h.change(func() { requests, h.requests = h.requests, nil })
	return requests
}

// wantDownloads checks which files were asked for since the last look, each with any Range.
func (h *mockHub) wantDownloads(want ...string) {
	h.t.Helper()
	var got []string
	for _, r := range h.taken() {
		if _, rest, ok := strings.Cut(r.URL.Path, "/resolve/"); ok && !h.onCDN(r) {
			_, path, _ := strings.Cut(rest, "/")
			got = append(got, strings.TrimSpace(path+" "+r.Header.Get("Range")))
		}
	}
	if !slices.Equal(got, want) {
		h.t.Errorf("downloads:\n got %q\nwant %q", got, want)
	}
}

// Write collects what the user is told.
func (h *mockHub) Write(p []byte) (int, error) {
	h.change(func() { h.output.Write(p) })
	return len(p), nil
}

func (h *mockHub) told(text string) (told bool) {
	h.change(func() { told = strings.Contains(h.output.String(), text) })
	return told
}

func (h *mockHub) wantTold(text string) {
	h.t.Helper()
	if !h.told(text) {
		h.t.Errorf("the user was not told %q:\n%s", text, &h.output)
	}
}

func (h *mockHub) sleep(_ context.Context, d time.Duration) error {
	h.change(func() { h.pauses = append(h.pauses, d) })
	return nil
}

// elapsed is the time on the clients' clock.
func (h *mockHub) elapsed() (total time.Duration) {
	h.change(func() {
		for _, pause := range h.pauses {
			total += pause
		}
	})
	return total
}

func (h *mockHub) resolver() *resolver {
	r := newResolver(Options{StateDir: h.stateDir, Progress: h}, func(name string) string { return h.env[name] })
	r.client.sleep = h.sleep
	h.tune(r)
	return r
}

func (h *mockHub) resolve(name string) Resolved {
	h.t.Helper()
	m, err := h.resolver().resolve(h.t.Context(), name)
	must(h.t, err)
	return m
}

// wantModel resolves name and checks the contents of the file.
func (h *mockHub) wantModel(name, contents string) Resolved {
	h.t.Helper()
	m := h.resolve(name)
	if got := read(h.t, m.Path); got != contents {
		h.t.Errorf("%q holds %.40q, want %.40q", name, got, contents)
	}
	return m
}

func (h *mockHub) wantError(name, want string) {
	h.t.Helper()
	_, err := h.resolver().resolve(h.t.Context(), name)
	text := fmt.Sprint(err)
	if err == nil || !strings.Contains(text, want) || strings.Contains(text, "\n") || strings.Contains(text, "secret") {
		h.t.Errorf("%q: got %v, want one line with %q", name, err, want)
	}
}

// cachePath names a file in the test repository's part of the cache.
func (h *mockHub) cachePath(parts ...string) string {
	return filepath.Join(h.env["HF_HOME"], "hub", "models--org--repo", filepath.Join(parts...))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func writeFiles(t *testing.T, dir string, files map[string]string) string {
	t.Helper()
	for name, data := range files {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, []byte(data), 0o600))
	}
	return dir
}

// wantFiles checks how many files there are under dir.
func wantFiles(t *testing.T, dir string, want int) {
	t.Helper()
	if files, _ := listFolder(dir, maxRepoDepth); len(files) != want {
		t.Errorf("%s holds %v, want %d files", dir, files, want)
	}
}
