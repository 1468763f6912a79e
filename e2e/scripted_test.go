//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3/option"
)

// rule is the scripted server's answer to the prompts that hold a text. The first that applies is followed.
type rule struct {
	When            string
	Reasoning, Text string
	Wait            time.Duration
	Fails, Once     bool
}

// silence is long enough for a stream to be kept alive.
const silence = 2500 * time.Millisecond

func scriptedProgram(t *testing.T) string {
	t.Helper()
	path := filepath.Join(workDir, "scripted")
	if _, err := os.Stat(path); err != nil {
		build := command(t, "go", "build", "-C", "..", "-o", path, "./internal/front/api/apitest/scripted")
		if out, err := build.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	return path
}

// serveScripted runs the real HTTP, template and parser layers over an engine that follows the rules.
func serveScripted(t *testing.T, rules ...rule) *server {
	t.Helper()
	return serveScriptedWith(t, nil, rules...)
}

func serveScriptedWith(t *testing.T, flags []string, rules ...rule) *server {
	t.Helper()
	flags = append(flags, "--model", fixture, "--api-key", apiKey, "--rules", string(must(json.Marshal(rules))))
	s, ok := tryServe(t, command(t, scriptedProgram(t), flags...))
	if !ok {
		t.Fatal("the scripted server did not start")
	}
	return s
}

// toolCall is a call as the model writes it. It takes keys and values by turns.
func toolCall(name string, parameters ...string) string {
	var text strings.Builder
	for pair := range slices.Chunk(parameters, 2) {
		fmt.Fprintf(&text, "<parameter=%s>\n%s\n</parameter>\n", pair[0], pair[1])
	}
	return fmt.Sprintf("<tool_call>\n<function=%s>\n%s</function>\n</tool_call>", name, &text)
}

// served is what /status remembers of a request.
type served struct {
	Status    int
	Prompt    int `json:"prompt_tokens"`
	Cached    int `json:"cached_tokens"`
	Generated int `json:"generated_tokens"`
}

// served returns the latest requests, oldest first.
func (s *server) served(t *testing.T) []served {
	t.Helper()
	var body []byte
	if err := s.client.Get(t.Context(), "status", nil, &body, option.WithBaseURL(s.url)); err != nil {
		t.Fatal(err)
	}
	recent := decode[struct{ Requests struct{ Recent []served } }](t, body).Requests.Recent
	slices.Reverse(recent)
	return recent
}
