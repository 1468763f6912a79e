//go:build unix

package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
)

const (
	catalogued = "qwen3.8-flash-next:iq2_xs"
	hubToken   = "hf_private"
)

// catalogueHub has the fixture under the names of the catalogue's files, and redirects to a second host for them.
type catalogueHub struct {
	t         *testing.T
	url, home string
	// fault may answer the n-th request for contents in the hub's place.
	fault atomic.Pointer[func(w http.ResponseWriter, r *http.Request, data []byte, n int64) bool]
	sent  atomic.Int64

	mu      sync.Mutex
	files   map[string][]byte
	commits map[string]bool
}

func newCatalogueHub(t *testing.T) *catalogueHub {
	t.Helper()
	files := map[string][]byte{
		"MTP/mtp-Qwen3.8-Flash-Next-shared-Q8_0.gguf": must(os.ReadFile(fixtureDir + "mtp-qwen4exp-tiny.gguf")),
	}
	for i, shard := range []string{firstShard, tableShard} {
		name := fmt.Sprintf("IQ2_XS/Qwen3.8-Flash-Next-GSQ-RCO-IQ2_XS-0000%d-of-00002.gguf", i+1)
		files[name] = must(os.ReadFile(fixtureDir + shard))
	}
	h := &catalogueHub{t: t, home: filepath.Join(t.TempDir(), "张 三"), files: files, commits: map[string]bool{}}
	var requests atomic.Int64
	contents := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the token went to another host")
		}
		h.mu.Lock()
		data := files[r.URL.Path[1:]]
		h.mu.Unlock()
		if fault := h.fault.Load(); fault == nil || !(*fault)(w, r, data, requests.Add(1)) {
			http.ServeContent(&meteredWriter{w, &h.sent, len(data)}, r, "", time.Time{}, bytes.NewReader(data))
		}
	}))
	routes := http.NewServeMux()
	routes.HandleFunc("/api/models/{org}/{repo}/revision/{commit}", func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.commits[r.PathValue("commit")] = true
		var siblings []any
		for name, data := range files {
			lfs := map[string]any{"sha256": fmt.Sprintf("%x", sha256.Sum256(data))}
			siblings = append(siblings, map[string]any{"rfilename": name, "size": len(data), "lfs": lfs})
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"sha": r.PathValue("commit"), "siblings": siblings})
	})
	routes.HandleFunc("/{org}/{repo}/{route}/{commit}/{path...}", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+hubToken {
			t.Error("the hub did not get the token")
		}
		http.Redirect(w, r, contents.URL+"/"+r.PathValue("path"), http.StatusFound)
	})
	hub := httptest.NewServer(routes)
	t.Cleanup(hub.Close)
	t.Cleanup(contents.Close)
	h.url = hub.URL
	return h
}

// meteredWriter counts what it sends, and breaks the connection once it has sent its share.
type meteredWriter struct {
	http.ResponseWriter
	sent *atomic.Int64
	left int
}

func (w *meteredWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	w.left -= n
	sent := w.sent.Add(int64(n))
	if sent > 0 && n < len(p) {
		return n, http.ErrAbortHandler
	}
	return n, err
}

func (h *catalogueHub) misbehave(fault func(http.ResponseWriter, *http.Request, []byte, int64) bool) {
	h.fault.Store(&fault)
}

func (h *catalogueHub) command(args ...string) *exec.Cmd {
	cmd := strata(h.t, args...)
	cmd.Env = []string{"HOME=" + h.home, "HF_ENDPOINT=" + h.url, "HF_TOKEN=" + hubToken}
	return cmd
}

// finishes runs a command, checks its exit status, and looks for a pattern in what it wrote.
func finishes(t *testing.T, cmd *exec.Cmd, status int, pattern string) *process {
	t.Helper()
	p := launch(t, cmd)
	if got := p.wait(); got != status || !regexp.MustCompile(pattern).MatchString(p.stdout.String()+p.stderr.String()) {
		t.Fatalf("%v: got the status %d, want %d and %q", cmd.Args[1:], got, status, pattern)
	}
	return p
}

func TestPullListServeAndRemove(t *testing.T) {
	h := newCatalogueHub(t)
	finishes(t, h.command("models"), 0, `(?s)`+catalogued+` +71.7 GB +- +[\d.]+ GiB .*smollm2-135m`)
	h.misbehave(func(w http.ResponseWriter, r *http.Request, data []byte, n int64) bool {
		switch n {
		case 2:
			w.Header().Set("Retry-After", "2")
			w.WriteHeader(http.StatusTooManyRequests)
		case 3, 8:
			http.ServeContent(&meteredWriter{w, &h.sent, 70_000}, r, "", time.Time{}, bytes.NewReader(data))
		default:
			return false
		}
		return true
	})
	p := finishes(t, h.command("pull", catalogued), 0, `429 Too Many Requests; trying again in 2s`)
	if !bytes.Equal(must(os.ReadFile(strings.TrimSpace(p.stdout.String()))), must(os.ReadFile(fixture))) {
		t.Error("the download differs from the original")
	}
	const weightsCommit = "ed59f92082b1e93c0e96d60a8b11aab089b52f09"
	const draftCommit = "38bb39ee97821de2c9009abb7e93950eec396e66"
	if !h.commits[weightsCommit] || !h.commits[draftCommit] || len(h.commits) != 2 {
		t.Errorf("asked for the revisions %v", h.commits)
	}
	finishes(t, h.command("models"), 0, catalogued+` +71.7 GB +yes`)

	offline := h.command("serve", "--model", "Qwen3.8-Flash-Next")
	offline.Env = append(offline.Env, "HF_HUB_OFFLINE=1")
	s := mustServe(t, offline)
	wantReferenceTokens(t, s)
	finishes(t, h.command("doctor", "--json"), 0, `(?s)"name": "`+catalogued+`".*"draft_layer": true`)
	stopServer(t, s)

	finishes(t, h.command("rm", catalogued), 0, "freed 10.9 MB")
	finishes(t, h.command("rm", catalogued), 1, "not on this PC")
}

func TestPullDiscardsCorruptionAndResumesAfterCtrlC(t *testing.T) {
	h := newCatalogueHub(t)
	h.misbehave(func(w http.ResponseWriter, r *http.Request, data []byte, _ int64) bool {
		corrupt := bytes.Clone(data)
		corrupt[len(data)/2]++
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(corrupt))
		return true
	})
	finishes(t, h.command("pull", catalogued), 1, "does not match the hub's checksum")
	finishes(t, h.command("models"), 0, catalogued+` +71.7 GB +- `)

	const kept = 3 << 20
	h.misbehave(func(_ http.ResponseWriter, r *http.Request, _ []byte, _ int64) bool {
		var from int
		must(fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &from))
		if from >= kept {
			<-r.Context().Done()
		}
		return from >= kept
	})
	p := launch(t, h.command("pull", catalogued))
	stalled := p.reaches(func() bool {
		partial := must(filepath.Glob(h.home + "/.cache/huggingface/hub/*/blobs/*.incomplete"))
		return len(partial) == 1 && must(os.Stat(partial[0])).Size() == kept
	})
	if !stalled || p.cmd.Process.Signal(os.Interrupt) != nil || p.wait() != 130 {
		t.Fatal("the download did not stop as it should")
	}
	finishes(t, h.command("models"), 0, catalogued+` +71.7 GB +3.15 MB so far`)

	h.fault.Store(nil)
	h.sent.Store(0)
	finishes(t, h.command("pull", catalogued), 0, "resuming")
	all := 0
	for _, path := range must(filepath.Glob(fixtureDir + "*.gguf")) {
		all += int(must(os.Stat(path)).Size())
	}
	sent := int(h.sent.Load())
	if sent != all-kept {
		t.Errorf("fetched %d more bytes, want %d", sent, all-kept)
	}
}

func TestFirstServeInATerminalOffersAModel(t *testing.T) {
	user, terminal, err := pty.Open()
	if err != nil {
		unavailable(t, "no terminal: %v", err)
	}
	defer user.Close()
	h := newCatalogueHub(t)
	cmd := h.command("serve", "--port", "0")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	p := launch(t, cmd)
	terminal.Close()
	go io.Copy(&p.stdout, user) //nolint:errcheck // it ends with the program
	// What is recommended depends on this machine, so the answer is the one model that the hub has.
	for _, step := range []struct{ pattern, keys string }{
		{`(?s)The best model for it is \S+ \(.*Estimated speed: about .*Download [\d.]+ [MG]B to`, catalogued + "\r"},
		{"serving " + catalogued, "\x03"},
	} {
		if !p.reaches(func() bool { return regexp.MustCompile(step.pattern).MatchString(p.stdout.String()) }) {
			t.Fatalf("no %q on the screen", step.pattern)
		}
		must(user.WriteString(step.keys))
	}
	if status := p.wait(); status != 0 {
		t.Errorf("exit status %d", status)
	}
}
