package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// agent is a real coding agent, with the settings that keep it off the network.
type agent struct {
	args  []string
	env   []string
	files map[string]string // within its home
	// steps are the calls that change "colour" to "color" in a file.
	steps func(path string) []string
}

func switchedOn(prefix string, names ...string) (env []string) {
	for _, name := range names {
		env = append(env, prefix+name+"=1")
	}
	return env
}

var agents = map[string]agent{
	"opencode": {
		args: []string{"run"},
		env: append(
			switchedOn("OPENCODE_DISABLE_", openCodeDownloads...), "OPENCODE_PURE=1", "npm_config_offline=true"),
		files: map[string]string{
			".config/opencode/node_modules/.keep": "",
			".config/opencode/package-lock.json":  `{"packages":{"":{"dependencies":{"@opencode-ai/plugin":"*"}}}}`,
			".config/opencode/opencode.jsonc": "// mine\n" +
				`{"autoupdate": false, "share": "disabled", "lsp": false, "formatter": false, "enabled_providers": []}`,
		},
		steps: func(path string) []string {
			return []string{
				toolCall("read", "filePath", path, "limit", "5"),
				toolCall("edit", "filePath", path, "oldString", "colour", "newString", "color"),
			}
		},
	},
	"claude": {
		args: []string{"--permission-mode", "acceptEdits", "-p"},
		env: slices.Concat(
			switchedOn("DISABLE_", "AUTOUPDATER", "TELEMETRY", "ERROR_REPORTING", "GROWTHBOOK"),
			switchedOn("CLAUDE_CODE_DISABLE_", "NONESSENTIAL_TRAFFIC", "OFFICIAL_MARKETPLACE_AUTOINSTALL"),
			[]string{"ENABLE_CLAUDEAI_MCP_SERVERS=false"},
		),
		steps: func(path string) []string { // it sends this edit back with its keys reordered and a default added
			return []string{
				toolCall("Read", "file_path", path, "limit", "5"),
				toolCall("Edit", "file_path", path, "old_string", "colour", "new_string", "color"),
			}
		},
	},
	"codex": {
		args: []string{"exec", "--skip-git-repo-check", "--sandbox", "workspace-write"},
		files: map[string]string{".codex/config.toml": `check_for_update_on_startup = false # mine
analytics.enabled = false
feedback.enabled = false
otel = { exporter = "none", metrics_exporter = "none" }

[features]
plugins = false
apps = false
remote_plugin = false
daemon_auto_start = false
daemon_updates = false
in_app_updates = false
api_key_model_discovery = false
model_catalog_lookup = false
skill_mcp_dependency_install = false
tool_suggest = false
`},
		steps: func(path string) []string {
			return []string{toolCall("exec_command", "cmd", "sed -i s/colour/color/ "+path)}
		},
	},
}

// finishTask has `strata connect` set an agent up in a fresh home, runs it in a folder, and returns what it printed.
func finishTask(t *testing.T, name, serverURL, folder, prompt string) string {
	t.Helper()
	a, home := agents[name], t.TempDir()
	for path, text := range a.files {
		writeFile(t, filepath.Join(home, path), []byte(text))
	}
	env := append(cleanEnv(t, home, folder), a.env...)
	connect := strata(t, "connect", name, "--write", "--url", serverURL, "--api-key", apiKey)
	connect.Env = env
	if out, err := connect.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	cmd := command(t, name, append(slices.Clone(a.args), prompt)...)
	cmd.Dir = folder
	cmd.Env = env
	client := launch(t, cmd)
	if code := client.wait(); code != 0 {
		t.Fatalf("%s's exit status is %d", name, code)
	}
	return client.stdout.String()
}

// cleanEnv has nothing of the user's but the PATH.
func cleanEnv(t *testing.T, home, folder string) []string {
	t.Helper()
	return []string{
		"PATH=" + os.Getenv("PATH"), "LANG=C.UTF-8", "PWD=" + folder, "HOME=" + home, "TMPDIR=" + t.TempDir(),
	}
}

// offline reports whether the test is running with no network but loopback. If it is not, offline runs the test again
// in a process that is, and the caller has nothing left to do.
func offline(t *testing.T) bool {
	t.Helper()
	for _, program := range append(slices.Collect(maps.Keys(agents)), "rg") {
		if _, err := exec.LookPath(program); err != nil {
			unavailable(t, "%v", err)
		}
	}
	scriptedProgram(t) // builds it, while there is a network
	if os.Getenv(workDirVar) == "" {
		runAgainOffline(t)
		return false
	}
	raiseLoopback(t)
	return true
}

func TestAgentsEditAFile(t *testing.T) {
	if !offline(t) {
		return
	}
	for name, a := range agents {
		t.Run(name, func(t *testing.T) {
			folder := t.TempDir()
			path := writeFile(t, filepath.Join(folder, "note.txt"), []byte("a colour\n"))

			// Each step is triggered by the reasoning of the one before, so the agent must have sent that back.
			// On the way it has to wait through a silence, and try again after a fault.
			rules := []rule{{When: "<tools>", Fails: true, Once: true}, {Text: "Title"}}
			cue := "<tools>"
			for i, step := range append(a.steps(path), "The spelling is mended.") {
				r := rule{When: cue, Reasoning: "Step " + strings.Repeat("I", i+1) + " of the task.", Text: step}
				cue = r.Reasoning
				if i == 0 {
					r.Wait = silence
					rules = slices.Insert(rules, 1, r)
				} else {
					rules = slices.Insert(rules, 0, r)
				}
			}
			s := serveScripted(t, rules...)
			printed := finishTask(t, name, s.url, folder, "Use American spelling in note.txt.")
			got := string(must(os.ReadFile(path)))
			if got != "a color\n" || !strings.Contains(printed, "The spelling is mended.") {
				t.Errorf("the file holds %q, and the agent printed %q", got, printed)
			}

			requests := s.served(t)
			t.Logf("%+v", requests)
			turns := slices.DeleteFunc(slices.Clone(requests), func(r served) bool {
				return r.Status != http.StatusOK || r.Generated < 20
			})
			failed := slices.ContainsFunc(requests, func(r served) bool {
				return r.Status == http.StatusServiceUnavailable
			})
			if len(turns) != len(a.steps(path))+1 || !failed {
				t.Fatal("want a failed request, then one for each step")
			}
			for i, before := range turns[:len(turns)-1] {
				if want := before.Prompt + before.Generated - 1; turns[i+1].Cached != want {
					t.Errorf("turn %d began with %d tokens of the last prompt and its answer, want all %d",
						i+2, turns[i+1].Cached, want)
				}
			}
		})
	}
}

// OpenCode has a test of its own. The tiny model talks nonsense without end, so its answers are held to one word.
func TestAgentsCompleteATurnOnTheRealEngine(t *testing.T) {
	if !offline(t) {
		return
	}
	const format = `{"format":{"type":"json_schema","schema":{"const":"Bonjour"}}}`
	for name, fields := range map[string]string{
		"claude": `{"thinking_budget":8,"tool_choice":{"type":"none"},"output_config":` + format + "}",
		"codex":  `{"thinking_budget":8,"tool_choice":"none","text":` + format + "}",
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, "--model", fixture, "--max-context", "131072")
			printed := finishTask(t, name, withFields(t, s, fields), t.TempDir(), "Greet me.")
			if !strings.Contains(printed, "Bonjour") {
				t.Errorf("the agent printed %q", printed)
			}
			t.Logf("the server logged:\n%s", &s.stderr)
		})
	}
}

// withFields returns the URL of a proxy that sets some fields of each request.
func withFields(t *testing.T, s *server, fields string) string {
	t.Helper()
	front := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(must(url.Parse(s.url)))
		var request map[string]json.RawMessage
		if json.NewDecoder(r.In.Body).Decode(&request) == nil && json.Unmarshal([]byte(fields), &request) == nil {
			body := must(json.Marshal(request))
			r.Out.Body = io.NopCloser(bytes.NewReader(body))
			r.Out.ContentLength = int64(len(body))
		}
	}})
	t.Cleanup(front.Close)
	return front.URL
}
