package windows

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"unicode/utf16"

	"golang.org/x/sys/windows"
)

const (
	fixtureDir = "../../testdata/qwen4exp-tiny"
	firstShard = "qwen4exp-tiny-00001-of-00002.gguf"
)

var fixture = must(filepath.Abs(filepath.Join(fixtureDir, firstShard)))

type server struct {
	*process
	url string
}

func (p *process) serving() *server {
	p.t.Helper()
	return &server{p, p.shows(`at (http://127\.0\.0\.1:\d+)/v1`)[1]}
}

func serve(t *testing.T) *server {
	t.Helper()
	return start(t, nil, "serve", "--model", fixture, "--port", "0").serving()
}

func (s *server) call(method, path string, body, answer any) {
	s.t.Helper()
	payload := bytes.NewReader(must(json.Marshal(body)))
	request := must(http.NewRequestWithContext(s.t.Context(), method, s.url+path, payload))
	request.Header.Set("Content-Type", "application/json")
	response := must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(answer); err != nil || response.StatusCode != http.StatusOK {
		s.t.Fatalf("%s: %s, %v", path, response.Status, err)
	}
}

func (s *server) engineStatus() (pid, restarts uint32) {
	s.t.Helper()
	var status struct {
		Engine struct{ PID, Restarts uint32 }
	}
	s.call(http.MethodGet, "/status", nil, &status)
	return status.Engine.PID, status.Engine.Restarts
}

func (s *server) engine() windows.Handle {
	s.t.Helper()
	pid, _ := s.engineStatus()
	if pid == must(windows.GetProcessId(s.handle)) {
		s.t.Fatal("the engine has no process of its own")
	}
	handle := must(windows.OpenProcess(processAccess, false, pid))
	s.t.Cleanup(func() { check(windows.CloseHandle(handle)) })
	return handle
}

func (s *server) wantReferenceAnswer() {
	s.t.Helper()
	var expected struct {
		Cases map[string]struct{ Tokens, Greedy []int }
	}
	check(json.Unmarshal(must(os.ReadFile(filepath.Join(fixtureDir, "expected.json"))), &expected))
	var answer struct {
		Choices []struct {
			IDs []int `json:"token_ids"`
		}
	}
	c := expected.Cases["long"]
	s.call(http.MethodPost, "/v1/completions", map[string]any{
		"prompt": c.Tokens, "max_tokens": len(c.Greedy), "temperature": 0, "ignore_eos": true, "return_token_ids": true,
	}, &answer)
	if len(answer.Choices) != 1 || !slices.Equal(answer.Choices[0].IDs, c.Greedy) {
		s.t.Errorf("got %v, want %v", answer.Choices, c.Greedy)
	}
}

func TestTheEngineIsRestartedAndDiesWithTheServer(t *testing.T) {
	s := start(t, nil, "serve", "--model", fixture, "--port", "0", "--ple-io", "direct").serving()
	s.wantReferenceAnswer()
	first := s.engine()
	check(windows.TerminateProcess(first, 1))
	exitStatus(t, first)
	s.wantReferenceAnswer()
	if _, restarts := s.engineStatus(); restarts != 1 {
		t.Errorf("%d restarts, want 1", restarts)
	}
	second := s.engine()
	check(windows.TerminateProcess(s.handle, 1))
	exitStatus(t, second)
}

func TestCtrlCStopsBothProcesses(t *testing.T) {
	s := serve(t)
	engine := s.engine()
	must(s.keys.WriteString("\x03"))
	if status := exitStatus(t, s.handle); status != 0 {
		t.Errorf("exit status %#x", status)
	}
	exitStatus(t, engine)
}

func TestClosingTheConsoleStopsBothProcesses(t *testing.T) {
	s := serve(t)
	engine := s.engine()
	s.closeConsole()
	exitStatus(t, s.handle)
	exitStatus(t, engine)
}

// asPowerShellSaves is UTF-16 with a byte order mark.
func asPowerShellSaves(settings map[string]any) []byte {
	text := "\ufeff" + string(must(json.Marshal(settings))) + "\r\n"
	return must(binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(text))))
}

func TestDoubleClickServesTheConfiguredModel(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "我的 模型")
	check(os.CopyFS(dir, os.DirFS(fixtureDir)))
	config := asPowerShellSaves(map[string]any{"model": filepath.Join(dir, firstShard), "port": 0})
	start(t, config).serving().wantReferenceAnswer()
}

func TestAFailedDoubleClickStaysOnTheScreen(t *testing.T) {
	dropped := filepath.Join(t.TempDir(), "café模型.gguf")
	check(os.WriteFile(dropped, []byte("no model"), 0o600))
	p := start(t, []byte(`{"port": 0}`), dropped)
	p.shows(`(?s)café模 ?型 ?\.gguf.*Press Enter`)
	must(p.keys.WriteString("\r"))
	if status := exitStatus(t, p.handle); status != 1 {
		t.Errorf("exit status %#x", status)
	}
}

func TestAFirstDoubleClickAsksBeforeDownloading(t *testing.T) {
	p := start(t, []byte(`{"port": 0}`))
	p.shows(`Download .*\[Y\]es`)
	must(p.keys.WriteString("n\r"))
	p.shows("Nothing was downloaded")
	exitStatus(t, p.handle)
}
