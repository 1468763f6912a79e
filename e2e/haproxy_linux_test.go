package e2e

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

func TestBehindHAProxy(t *testing.T) {
	if _, err := exec.LookPath("haproxy"); err != nil {
		unavailable(t, "%v", err)
	}
	// Each server's context tells it from the other.
	const longer, shorter = "131072", "131071"
	servers := map[string]*server{}
	for _, window := range []string{longer, shorter} {
		servers[window] = serve(t, "--model", fixture, "--max-context", window, "--threads", "1", "--drain-s", "300")
	}
	spare, port := listen(t)
	spare.Close()
	cmd := command(t, "haproxy", "-db", "-f", "../deploy/haproxy.cfg")
	cmd.Env = []string{
		"STRATA_LISTEN=127.0.0.1:" + port,
		"STRATA_SERVER_1=" + strings.TrimPrefix(servers[longer].url, "http://"),
		"STRATA_SERVER_2=" + strings.TrimPrefix(servers[shorter].url, "http://"),
	}
	proxy := launch(t, cmd)
	client := openai.NewClient(option.WithBaseURL("http://127.0.0.1:"+port+"/v1"),
		option.WithAPIKey(apiKey), option.WithMaxRetries(0))
	reached := func(header, conversation string) string {
		model, err := client.Models.Get(t.Context(), "any", option.WithHeader(header, conversation))
		if err != nil {
			return ""
		}
		return model.JSON.ExtraFields["max_model_len"].Raw()
	}
	if !proxy.reaches(func() bool { return reached("session-id", "first") != "" }) {
		t.Fatal("HAProxy did not start")
	}

	for _, header := range []string{"x-session-id", "session-id", "x-claude-code-session-id"} {
		used := map[string]bool{}
		for i := range 8 {
			conversation := fmt.Sprint(header, i)
			home := reached(header, conversation)
			used[home] = true
			for _, header := range []string{header, header, "x-parent-session-id", header} {
				if got := reached(header, conversation); got != home || got == "" {
					t.Fatalf("%s: %s moved from %q to %q", header, conversation, home, got)
				}
			}
		}
		if len(used) != 2 {
			t.Errorf("%s: conversations went to %v", header, used)
		}
	}

	viaProxy := &server{url: "http://127.0.0.1:" + port}
	viaProxy.wantReply(t, "POST /stop", "", http.StatusForbidden, "own PC")
	viaProxy.wantReply(t, "POST /load", `{"model": "/a.gguf"}`, http.StatusForbidden, "own PC")

	// A stream that is under way outlives SIGTERM, while its conversation moves to the other server.
	home := reached("session-id", "long")
	leaving := servers[home]
	params := openai.CompletionNewParams{MaxTokens: openai.Int(endlessTokens)}
	stream := client.Completions.NewStreaming(t.Context(), params, option.WithHeader("session-id", "long"),
		option.WithJSONSet("prompt", "a"), option.WithJSONSet("ignore_eos", true))
	if !stream.Next() || leaving.cmd.Process.Signal(syscall.SIGTERM) != nil {
		t.Fatal(stream.Err())
	}
	for reached("session-id", "long") == home {
		if !stream.Next() {
			break
		}
	}
	code, body := leaving.get(t, "/health")
	if code != http.StatusServiceUnavailable || !strings.Contains(string(body), "draining") {
		t.Errorf("/health: %d %s", code, body)
	}
	if other := reached("session-id", "long"); other == home || other == "" {
		t.Errorf("the conversation went to %q", other)
	}
	for generated := leaving.status(t).Tokens.Generated; leaving.status(t).Tokens.Generated < generated+20; {
		if !stream.Next() {
			t.Fatalf("the stream ended: %v", stream.Err())
		}
	}
	stream.Close()
	if code := leaving.wait(); code != 0 {
		t.Errorf("exit status %d after the last request", code)
	}
}

func TestListeningBeyondLoopbackNeedsAKey(t *testing.T) {
	wantFailure(t, "--allow-no-key", "serve", "--model", fixture, "--host", "0.0.0.0", "--port", "0")
}
