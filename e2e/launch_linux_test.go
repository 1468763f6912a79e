package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// otherServers are users' settings that lead elsewhere: to a closed port, in a test that has no network.
var otherServers = map[string]map[string]string{
	"opencode": {".config/opencode/opencode.json": `{"model": "other/m"}`},
	"claude": {
		".claude/settings.json": `{"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9", "ANTHROPIC_API_KEY": "x"}}`,
	},
}

func TestLaunchRunsTheRealAgents(t *testing.T) {
	if !offline(t) {
		return
	}
	for name, a := range agents {
		t.Run(name, func(t *testing.T) {
			s := serveScripted(t, rule{When: "<tools>", Text: "It is launched."}, rule{Text: "Title"})
			home, folder := t.TempDir(), t.TempDir()
			for _, files := range []map[string]string{a.files, otherServers[name]} {
				for path, text := range files {
					writeFile(t, filepath.Join(home, path), []byte(text))
				}
			}
			args := slices.Concat([]string{"launch", name, "--url", s.url, "--api-key", apiKey, "--"}, a.args)
			if name == "codex" { // its own overrides must not displace ours
				args = append(args, "-c", "hide_agent_reasoning=true")
			}
			cmd := strata(t, append(args, "Say something.")...)
			cmd.Dir = folder
			cmd.Env = append(cleanEnv(t, home, folder), a.env...)
			cmd.Env = append(cmd.Env, "HTTP_PROXY=http://127.0.0.1:9")
			finishes(t, cmd, 0, "It is launched.")

			// The agents add lines of their own to these files.
			for _, files := range []map[string]string{a.files, otherServers[name]} {
				for path := range files {
					if text := string(must(os.ReadFile(filepath.Join(home, path)))); strings.Contains(text, s.url) {
						t.Errorf("%s now holds %s", path, text)
					}
				}
			}
		})
	}
}

// withFakeAgent returns a launch command whose codex is a shell script.
func withFakeAgent(t *testing.T, script string, args ...string) *exec.Cmd {
	t.Helper()
	dir := t.TempDir()
	// A process that forks while this one has the file open for writing would keep it from being run.
	syscall.ForkLock.RLock()
	err := os.WriteFile(filepath.Join(dir, "codex"), []byte("#!/bin/sh\n"+script), 0o700)
	syscall.ForkLock.RUnlock()
	if err != nil {
		t.Fatal(err)
	}
	cmd := strata(t, append([]string{"launch", "codex"}, args...)...)
	cmd.Env = append(cmd.Env, "PATH="+dir)
	return cmd
}

func TestLaunchStartsAServerThatOutlivesTheAgent(t *testing.T) {
	port, state := unusedPort(t), t.TempDir()
	find := []string{"--port", port, "--api-key", apiKey}
	pastTheTest := context.WithoutCancel(t.Context())
	stop := exec.CommandContext(pastTheTest, filepath.Join(workDir, "strata"), append([]string{"stop"}, find...)...)
	stop.Env = []string{"HOME=" + t.TempDir()}
	t.Cleanup(func() { _ = stop.Run() })

	const script = `trap 'echo interrupted' INT; printf '[%s]' "$@"; echo; until read -r line; do :; done; exit 7`
	flags := []string{"-m", fixture, "--max-context", "999", "--state-dir", state, "--", "exec", "two words", "--port"}
	user := inTerminal(t, withFakeAgent(t, script, slices.Concat(find, flags)...))
	user.press("", "warning: a context of 999 tokens is too small for Codex")
	user.press("", `[model="qwen4exp-tiny"]`)
	user.press("", "[exec][two words][--port]")
	user.press("\x03", "interrupted")
	quiet := user.seen
	finishes(t, strata(t, append([]string{"run", "--max-tokens", "1", "Say hello."}, find...)...), 0, "")
	user.press("\r", "")
	if code := user.wait(); code != 7 {
		t.Errorf("exit status %d, want the agent's 7", code)
	}
	finishes(t, strata(t, append([]string{"status"}, find...)...), 0, "(?s)ready.*context of 999 tokens.*wrote 1 ")
	wantFailure(t, "--api-key", "status", "--port", port)

	other := withFakeAgent(t, `echo "$@"`, append(find, "--model", renamedFixture(t), "--threads", "1")...)
	finishes(t, other, 0, `(?s)model="other".*ignoring --threads`)
	if err := stop.Run(); err != nil {
		t.Fatal(err)
	}
	const logged = "/v1/chat/completions"
	log := string(must(os.ReadFile(filepath.Join(state, "serve.log"))))
	if screen := user.stdout.String()[quiet:]; !strings.Contains(log, logged) || strings.Contains(screen, logged) ||
		!strings.Contains(screen, "strata stop --port "+port) {
		t.Errorf("the log has %q, and the screen %q", log, screen)
	}
}

func TestLaunchExplainsFailures(t *testing.T) {
	port := unusedPort(t)
	finishes(t, strata(t, "launch", "codex", "--port", port), 127, "npm install -g @openai/codex")
	finishes(t, withFakeAgent(t, "", "--port", port, "--model", "absent.gguf"), 1,
		"(?s)absent.gguf: no such file.*ended before it was ready")
	finishes(t, withFakeAgent(t, "", "--url", "127.0.0.1:"+port), 1, "no server answers")
}
