package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/openai/openai-go/v3"
	"golang.org/x/sys/unix"
)

func TestOpenCode(t *testing.T) {
	for _, program := range []string{"opencode", "rg"} {
		if _, err := exec.LookPath(program); err != nil {
			unavailable(t, "%v", err)
		}
	}
	if os.Getenv(workDirVar) == "" {
		serveTrained(t) // fetches it, while there is a network
		runAgainOffline(t)
		return
	}
	raiseLoopback(t)
	t.Run("trained", func(t *testing.T) { checkOpenCode(t, serveTrained(t)) })
	// The fixture talks nonsense, but it has the real architecture, and a template that shows the tools.
	t.Run("fixture", func(t *testing.T) { checkOpenCode(t, serve(t, "--model", fixture)) })
}

func checkOpenCode(t *testing.T, s *server) {
	t.Helper()
	var mainStream output
	window := must(s.client.Models.Get(t.Context(), "local")).JSON.ExtraFields["max_model_len"].Raw()
	client := launch(t, openCode(t, record(t, s, &mainStream), window, "What is the capital of France?"))
	if code := client.wait(); code != 0 {
		t.Fatalf("OpenCode's exit status is %d", code)
	}

	var answer strings.Builder
	for line := range strings.Lines(mainStream.String()) {
		if chunk, ok := strings.CutPrefix(line, "data: {"); ok {
			for _, choice := range decode[openai.ChatCompletionChunk](t, []byte("{"+chunk)).Choices {
				answer.WriteString(choice.Delta.Content)
			}
		}
	}
	t.Logf("the server logged:\n%sOpenCode printed: %s", &s.stderr, &client.stdout)
	if want := strings.TrimSpace(answer.String()); want == "" || !strings.Contains(client.stdout.String(), want) {
		t.Errorf("OpenCode did not print the server's answer, %q", want)
	}
}

// runAgainOffline runs the current test in a network namespace that has only loopback.
func runAgainOffline(t *testing.T) {
	t.Helper()
	cmd := command(t, must(os.Executable()), "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), workDirVar+"="+workDir, "HF_HUB_OFFLINE=1", "CI=true")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if os.Getuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	}
	out, err := cmd.CombinedOutput()
	if cmd.Process == nil {
		unavailable(t, "no network namespace: %v", err)
	}
	t.Logf("offline:\n%s", out)
	if err != nil {
		t.Fatal(err)
	}
}

func raiseLoopback(t *testing.T) {
	t.Helper()
	socket := must(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0))
	defer unix.Close(socket)
	request := must(unix.NewIfreq("lo"))
	request.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request); err != nil {
		t.Fatal(err)
	}
}

// record returns the URL of a proxy that copies the answers to requests with tools, which leaves out the title's.
func record(t *testing.T, s *server, answers io.Writer) string {
	t.Helper()
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // the server refuses a broken one
		r.Body = io.NopCloser(bytes.NewReader(body))
		proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(s.url)))
		if bytes.Contains(body, []byte(`"tools":`)) {
			proxy.ModifyResponse = func(response *http.Response) error {
				response.Body = struct {
					io.Reader
					io.Closer
				}{io.TeeReader(response.Body, answers), response.Body}
				return nil
			}
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	return front.URL
}

// openCodeDownloads are the features that OPENCODE_DISABLE_* must turn off to keep OpenCode from fetching anything.
var openCodeDownloads = []string{
	"AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE", "EXTERNAL_SKILLS",
}

// openCode returns the command with a fresh home, and with everything that would download something turned off.
func openCode(t *testing.T, serverURL, window, prompt string) *exec.Cmd {
	t.Helper()
	home := t.TempDir()
	cmd := command(t, "opencode", "run", prompt)
	cmd.Dir = t.TempDir()
	cmd.Env = append(cleanEnv(t, home, cmd.Dir), "OPENCODE_PURE=1", "npm_config_offline=true")
	for _, kind := range []string{"CONFIG", "DATA", "STATE", "CACHE"} {
		cmd.Env = append(cmd.Env, "XDG_"+kind+"_HOME="+filepath.Join(home, kind))
	}
	cmd.Env = append(cmd.Env, switchedOn("OPENCODE_DISABLE_", openCodeDownloads...)...)

	// It installs its plugin package unless these two files say that it has.
	config := filepath.Join(home, "CONFIG", "opencode")
	writeFile(t, filepath.Join(config, "node_modules", ".keep"), nil)
	writeFile(t, filepath.Join(config, "package-lock.json"),
		[]byte(`{"packages":{"":{"dependencies":{"@opencode-ai/plugin":"*"}}}}`))
	// Models this small ramble, so the answer is kept short and greedy, with no reasoning.
	writeFile(t, filepath.Join(config, "opencode.json"), fmt.Appendf(nil, `{
		"autoupdate": false, "share": "disabled", "lsp": false, "formatter": false,
		"enabled_providers": ["strata"], "model": "strata/local", "agent": {"build": {"temperature": 0}},
		"provider": {"strata": {
			"npm": "@ai-sdk/openai-compatible",
			"options": {"baseURL": "%s/v1", "apiKey": %q},
			"models": {"local": {
				"temperature": true, "options": {"reasoningEffort": "none"}, "limit": {"context": %s, "output": 48}
			}}
		}}
	}`, serverURL, apiKey, window))
	return cmd
}
