//go:build unix

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestTheModelAndTheContextAreNamedAsElsewhere(t *testing.T) {
	for _, c := range []struct {
		line    string
		context int
	}{
		{"serve " + otherFixture, 99},
		{"serve -m " + otherFixture + " -c 77", 77},
		{"serve -c 0 " + otherFixture, 0},
	} {
		cmd := strata(t, strings.Fields(c.line)...)
		cmd.Env = append(cmd.Env, "STRATA_MODEL=absent.gguf", "STRATA_MAX_CONTEXT=99")
		want := c.context
		if want == 0 {
			want = serve(t, "--model", otherFixture).life(t).Model.Context
		}
		if got := mustServe(t, cmd).wantState(t, "ok", "model").Model.Context; got != want {
			t.Errorf("%s: the context is %d, want %d", c.line, got, want)
		}
	}
	wantFailure(t, "two models are named", "serve", "a.gguf", "--model", "b.gguf")
	wantFailure(t, "--ctx-size (-c) must be at least 2", "serve", "-c", "1")
}

func TestTheReadyLineAndATakenPortSayWhatToDo(t *testing.T) {
	s := serve(t, fixture, "--api-key", apiKey)
	port := s.url[strings.LastIndexByte(s.url, ':')+1:]
	next := fmt.Sprintf("page at %s/ or start a coding agent with `strata launch opencode --port %s`\n", s.url, port)
	if !strings.HasSuffix(s.stdout.String(), next) {
		t.Errorf("got %s", &s.stdout)
	}
	wantFailure(t, "in use by strata, which serves qwen4exp-tiny at "+s.url+"/; `strata load MODEL --port "+port,
		"serve", "--port", port, "--api-key", apiKey, otherFixture)
	wantFailure(t, "in use by strata, which is running at", "serve", "--port", port, otherFixture)
	if lines := serve(t, otherFixture).stdout.String(); !strings.Contains(lines, "`strata run --port ") {
		t.Errorf("for a model without tools, got %s", lines)
	}
}
