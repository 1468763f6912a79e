//go:build unix

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

func (s *server) port() string { return s.url[strings.LastIndexByte(s.url, ':')+1:] }

// command is one that is aimed at the server.
func (s *server) command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	return strata(t, slices.Concat(args, []string{"--port", s.port()})...)
}

// unusedPort is one on which nothing listens.
func unusedPort(t *testing.T) string {
	t.Helper()
	free, port := listen(t)
	free.Close()
	return port
}

// renamedFixture is the same model under the name "other".
func renamedFixture(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "other-00002-of-00002.gguf"), must(os.ReadFile(fixtureDir+tableShard)))
	return writeFile(t, filepath.Join(dir, "other-00001-of-00002.gguf"), must(os.ReadFile(fixture)))
}

func TestStatusUnloadLoadAndStop(t *testing.T) {
	s := serve(t, "--model", fixture, "--max-context", "777")
	finishes(t, s.command(t, "status"), 0, `(?s)ready.*qwen4exp-tiny, with a context of 777 tokens.*0 running`)
	finishes(t, s.command(t, "unload"), 0, "unloaded qwen4exp-tiny")
	finishes(t, s.command(t, "ps"), 0, `state +unloaded`)
	finishes(t, s.command(t, "load"), 0, "loaded qwen4exp-tiny")

	other := renamedFixture(t)
	relative := s.command(t, "load", filepath.Base(other))
	relative.Dir = filepath.Dir(other)
	finishes(t, relative, 0, "loaded other")
	finishes(t, s.command(t, "load", "absent"), 1, "absent")
	printed := finishes(t, s.command(t, "status", "--json"), 0, "").stdout.String()
	got := decode[struct {
		Status string
		Model  struct{ Name string }
	}](t, []byte(printed))
	if got.Status != "ok" || got.Model.Name != "other" {
		t.Errorf("got %s", printed)
	}

	finishes(t, s.command(t, "stop"), 0, "stopped")
	wantFailure(t, "no server answers at "+s.url, "status", "--port", s.port())
	if code := s.wait(); code != 0 {
		t.Errorf("the server's exit status is %d", code)
	}
}

func TestStopWaitsForAnAnswer(t *testing.T) {
	s := serve(t, "--model", fixture, "--max-context", "131072", "--drain-s", "300")
	stream := s.endless(t)
	stop := launch(t, s.command(t, "stop"))
	draining := func() bool {
		_, body := s.get(t, "/health")
		return strings.Contains(string(body), "draining")
	}
	if !stop.reaches(draining) {
		t.Fatal("stop did not wait")
	}
	finishes(t, s.command(t, "status"), 0, `(?s)stopping.*answering`)
	if !stop.reaches(func() bool { return strings.Contains(stop.stderr.String(), "waiting for 1 answer") }) {
		t.Fatal("stop did not say what it waits for")
	}
	stream.Close()
	if code := stop.wait(); code != 0 {
		t.Errorf("exit status %d", code)
	}
}

func TestCommandsFindTheServerAsItIsConfigured(t *testing.T) {
	s := serve(t, "--model", fixture, "--api-key", apiKey)
	wantFailure(t, "--api-key", "status", "--port", s.port())
	finishes(t, strata(t, "status", "--url", s.url+"/v1", "--api-key", apiKey), 0, "ready")
	byVariables := strata(t, "status")
	byVariables.Env = append(byVariables.Env, "STRATA_PORT="+s.port(), "STRATA_API_KEY="+apiKey)
	finishes(t, byVariables, 0, "ready")
	settings := fmt.Appendf(nil, `{"port": %s, "api_key": %q, "model": "absent.gguf"}`, s.port(), apiKey)
	file := writeFile(t, filepath.Join(t.TempDir(), "config.json"), settings)
	finishes(t, strata(t, "load", "--config", file), 0, "loaded qwen4exp-tiny")
}

func TestCommandsLeaveAnotherProgramAlone(t *testing.T) {
	var posts atomic.Int32
	for _, reply := range []string{"<html>", `{"status":"ok"}`} {
		other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodGet {
				posts.Add(1)
			}
			fmt.Fprint(w, reply)
		}))
		t.Cleanup(other.Close)
		for _, name := range []string{"status", "load", "unload", "stop"} {
			wantFailure(t, "is it strata?", name, "--url", other.URL)
		}
	}
	if posts.Load() > 0 {
		t.Error("it was sent a command")
	}
}

func TestStatusWatches(t *testing.T) {
	s := serve(t, "--model", fixture)
	watch := inTerminal(t, s.command(t, "status", "--watch"))
	watch.press("", "ready")
	finishes(t, s.command(t, "unload"), 0, "")
	watch.press("", "unloaded")
	finishes(t, s.command(t, "stop"), 0, "")
	watch.press("", "no server answers")
	watch.press("\x03", "")
	if code := watch.wait(); code != 0 {
		t.Errorf("exit status %d", code)
	}
}

func TestAModelWithoutToolsIsWarnedOf(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, tableShard), must(os.ReadFile(fixtureDir+tableShard)))
	// Its template then looks for a variable that is never set.
	toolless := bytes.ReplaceAll(must(os.ReadFile(fixture)), []byte("if tools and"), []byte("if tulls and"))
	s := serve(t, "--model", writeFile(t, filepath.Join(dir, firstShard), toolless))
	finishes(t, s.command(t, "connect", "codex"), 0, "warning: this model cannot call tools")
}

func TestConnectWarnsAndUndoes(t *testing.T) {
	s := serve(t, "--model", fixture, "--max-context", "8192")
	const mine = "{\r\n    \"env\": {\"ANTHROPIC_MODEL\": \"mine\"} // note\r\n}\r\n"
	file := writeFile(t, filepath.Join(t.TempDir(), "settings.json"), []byte(mine))
	state := t.TempDir()
	connect := []string{"connect", "claude", "--file", file, "--state-dir", state}
	finishes(t, s.command(t, append(connect, "--write")...), 0, "warning: a context of 8,192 tokens is too small")
	finishes(t, s.command(t, "stop"), 0, "")
	finishes(t, s.command(t, append(connect, "--undo")...), 0, "restored")
	finishes(t, s.command(t, append(connect, "--undo")...), 0, "Nothing to undo")
	if got := string(must(os.ReadFile(file))); got != mine {
		t.Errorf("got %q", got)
	}

	absent := filepath.Join(t.TempDir(), "absent.json")
	finishes(t, s.command(t, "connect", "opencode", "--undo", "--file", absent), 0, "Nothing to undo")
	if _, err := os.Stat(absent); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("undoing made a file: %v", err)
	}
}
