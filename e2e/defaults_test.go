//go:build unix

package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// varying matches what differs between two replies to one request.
var varying = regexp.MustCompile(`"(id|created|created_at|completed_at|signature|cached_tokens|` +
	`cache_\w+_tokens|effort)":("[^"]*"|\d+|null)|"input_tokens":\d+,"output_tokens"`)

func (s *server) steadyReply(t *testing.T, route, fields string) string {
	t.Helper()
	body := `{"max_tokens": 12, "ignore_eos": true, ` + strings.TrimSuffix(fields, ", ") + "}"
	return varying.ReplaceAllString(string(s.wantReply(t, route, body, http.StatusOK, "")), "")
}

// A server with defaults must answer as a plain one does when the request has the same values.
func TestDefaultsFillWhatARequestLeavesOpen(t *testing.T) {
	const sampling = `"temperature": 1.9, "top_k": 50, "top_p": 0.99, "min_p": 0.001, "presence_penalty": 0.3, ` +
		`"frequency_penalty": 0.4, "repetition_penalty": 1.2, "seed": 7`
	const zeros = `"temperature": 0, "top_k": 0, "min_p": 0, "presence_penalty": 0, "frequency_penalty": 0, ` +
		`"repetition_penalty": 1, "seed": 0, "top_p": 1, "reasoning_effort": "medium"`
	upstream := fmt.Sprintf(`{"args": ["--native", %q], "reasoning_effort": "low", "sampling": {%s}}`,
		must(filepath.Abs(fixture)), sampling)
	byFlags := strata(t, strings.Fields("serve -m "+fixture+" --reasoning-effort low --temperature 1.9 --top-k 50 "+
		"--top-p 0.99 --presence-penalty 0.3 --frequency-penalty 0.4 --repetition-penalty 1.2 --seed 7")...)
	byFlags.Env = append(byFlags.Env, "STRATA_MIN_P=0.001", "STRATA_TEMPERATURE=0")
	plain := serve(t, fixture)
	servers := []*server{
		mustServe(t, byFlags),
		serve(t, "--config", writeFile(t, filepath.Join(t.TempDir(), "c.json"), []byte(upstream))),
	}
	for route, prompt := range map[string]string{
		"POST /v1/chat/completions": greeting,
		"POST /v1/completions":      `"prompt": "Hello"`,
		"POST /v1/responses":        `"input": "Hello"`,
		"POST /v1/messages":         greeting + `, "thinking": {"type": "adaptive"}`,
	} {
		asDefault := plain.steadyReply(t, route, prompt+`, "reasoning_effort": "low", `+sampling)
		asOwn := plain.steadyReply(t, route, prompt+", "+zeros)
		if asDefault == asOwn {
			t.Errorf("%s: the values change nothing", route)
		}
		for i, s := range servers {
			if got := s.steadyReply(t, route, prompt); got != asDefault {
				t.Errorf("server %d, %s with no values:\ngot  %s\nwant %s", i, route, got, asDefault)
			}
			if got := s.steadyReply(t, route, prompt+", "+zeros); got != asOwn {
				t.Errorf("server %d, %s with its own:\ngot  %s\nwant %s", i, route, got, asOwn)
			}
		}
	}
}

func TestADefaultEffortNeverContradictsARequest(t *testing.T) {
	plain := serve(t, fixture, "--temperature", "0")
	for effort, cases := range map[string]map[string]string{
		"none": {
			``:                                    `"reasoning_effort": "none"`,
			`"thinking": {"type": "enabled"}`:     `"thinking": true`,
			`"thinking": {"budget_tokens": 1024}`: `"thinking": {"budget_tokens": 1024}`,
			`"chat_template_kwargs": {"enable_thinking": true}`: `"thinking": true`,
		},
		"low": {
			`"thinking": true`:  `"reasoning_effort": "low"`,
			`"thinking": false`: `"thinking": false`,
			`"chat_template_kwargs": {"enable_thinking": false}`:     `"thinking": false`,
			`"chat_template_kwargs": {"reasoning_effort": "medium"}`: `"reasoning_effort": "medium"`,
		},
	} {
		s := serve(t, fixture, "--temperature", "0", "--reasoning-effort", effort)
		const route = "POST /v1/chat/completions"
		for given, meant := range cases {
			got, want := s.steadyReply(t, route, greeting+", "+given), plain.steadyReply(t, route, greeting+", "+meant)
			if got != want {
				t.Errorf("%s by default, and %s:\ngot  %s\nwant %s", effort, given, got, want)
			}
		}
		// In Messages, to say nothing of thinking is to ask for none.
		got := s.steadyReply(t, "POST /v1/messages", greeting)
		if want := plain.steadyReply(t, "POST /v1/messages", greeting); got != want {
			t.Errorf("%s by default, in Messages:\ngot  %s\nwant %s", effort, got, want)
		}
		got = s.steadyReply(t, "POST /v1/messages", greeting+`, "chat_template_kwargs": {"enable_thinking": true}`)
		if want := s.steadyReply(t, "POST /v1/messages", greeting+`, "thinking": true`); got != want {
			t.Errorf("%s by default, in Messages with enable_thinking:\ngot  %s\nwant %s", effort, got, want)
		}
	}
}

func TestBadDefaults(t *testing.T) {
	wantFailure(t, "--top-p must be from 0 to 1", "serve", "--top-p", "1.5")
	wantFailure(t, "must be one of none, minimal, low", "serve", "--reasoning-effort", "hard")
	wantFailure(t, "--idle-unload-s must be 0 or more", "serve", "--idle-unload-s=-1")
}
