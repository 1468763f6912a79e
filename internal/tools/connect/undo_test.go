package connect

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

var laterServer = Server{URL: "http://127.0.0.1:9", Model: "later", Context: 40000, Pictures: true}

// connected returns a file that has been set up for one server and then another.
func connected(t *testing.T, client, text, stateDir string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "settings")
	save(t, path, text)
	for _, s := range []Server{server, laterServer} {
		if _, _, err := Clients[client].Write(path, s, stateDir); err != nil {
			t.Fatal(err)
		}
	}
	return path
}

func save(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func load(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func undo(t *testing.T, client, path, stateDir string) (Undone, string) {
	t.Helper()
	u, err := Clients[client].Undo(path, stateDir)
	if err != nil {
		t.Fatal(err)
	}
	return u, load(t, path)
}

func TestUndoRestoresTheFile(t *testing.T) {
	more := map[string][]string{
		"opencode": {`{"enabled_providers": [ /* note */ "a"], "model": "a/b"}`, `{"enabled_providers":["strata"]}`},
		"claude":   {`{"env": {"ANTHROPIC_BASE_URL": "https://gateway.example", "ANTHROPIC_MODEL": "m" } }`},
		"codex":    {"model = 'gpt'\nmodel_context_window = 272000\n\n[tui]\na = 1\n"},
	}
	for client, files := range usersFiles {
		for _, file := range slices.Concat(files, more[client]) {
			if strings.Contains(file, "null") { // it comes back as a missing key
				continue
			}
			for _, kept := range []string{"record", "backups", "both"} {
				stateDir := t.TempDir()
				if kept == "backups" {
					stateDir = ""
				}
				path := connected(t, client, file, stateDir)
				if kept == "record" {
					os.Remove(path + ".bak")
					os.Remove(path + ".bak2")
				}
				u, got := undo(t, client, path, stateDir)
				want, _ := Clients[client].read([]byte(file))
				settings, err := Clients[client].read([]byte(got))
				switch {
				case err != nil || !u.Changed || u.Kept != nil || !reflect.DeepEqual(settings, want),
					strings.Count(got, "note") != strings.Count(file, "note"),
					kept != "record" && len(want) > 0 && got != file:
					t.Errorf("with the %s, %q became %q: %+v, %v", kept, file, got, u, err)
				}
				if again, _ := undo(t, client, path, stateDir); again.Changed {
					t.Errorf("%q changed again", got)
				}
			}
		}
	}
}

func TestUndoKeepsLaterEdits(t *testing.T) {
	for _, c := range []struct{ client, before, from, to, want, kept string }{
		{
			"codex", "model = \"a\"\n", `model = "later"`, `model = "mine" # new`,
			"model = \"mine\" # new\n", "model",
		},
		{
			"claude", "{}", `"ANTHROPIC_MODEL": "later",`, `"ANTHROPIC_MODEL": "mine", "MINE": "1",`,
			"{\n  \"env\": {\n    \"ANTHROPIC_MODEL\": \"mine\", \"MINE\": \"1\"\n  }\n}", "env.ANTHROPIC_MODEL",
		},
		{
			"opencode", "{\n  \"model\": \"a/b\"\n}", `"strata": {`, "\"mine\": {}, // new\n    \"strata\": {",
			"{\n  \"model\": \"a/b\",\n  \"provider\": {\n    \"mine\": {} // new\n  }\n}", "",
		},
	} {
		stateDir := t.TempDir()
		path := connected(t, c.client, c.before, stateDir)
		save(t, path, strings.Replace(load(t, path), c.from, c.to, 1))
		if u, got := undo(t, c.client, path, stateDir); got != c.want || strings.Join(u.Kept, " ") != c.kept {
			t.Errorf("got %q and %+v, want %q", got, u, c.want)
		}
	}
}

func TestUndoLeavesOtherServersAlone(t *testing.T) {
	for client, text := range map[string]string{
		"opencode": `{"model":"local/a","provider":{"local":{"npm":"@ai-sdk/openai-compatible"}}}`,
		"codex":    "model = 'a'\nmodel_provider = 'local'\nmodel_context_window = 9\n",
		"claude": `{"env":{"ANTHROPIC_BASE_URL":"https://gateway.example","ANTHROPIC_AUTH_TOKEN":"t",
			"ANTHROPIC_MODEL":"m","ANTHROPIC_DEFAULT_HAIKU_MODEL":"m","ANTHROPIC_DEFAULT_SONNET_MODEL":"m",
			"ANTHROPIC_DEFAULT_OPUS_MODEL":"m","CLAUDE_CODE_MAX_CONTEXT_TOKENS":"200000"}}`,
	} {
		path := filepath.Join(t.TempDir(), "settings")
		save(t, path, text)
		if u, got := undo(t, client, path, t.TempDir()); u.Changed || got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestWarnings(t *testing.T) {
	for name, c := range Clients {
		small := strings.Join(c.Warnings(Server{Context: 8192}, new(false)), "\n")
		if !strings.Contains(small, "8,192") || !strings.Contains(small, "cannot call tools") {
			t.Errorf("%s: got %q", name, small)
		}
		if got := slices.Concat(c.Warnings(server, new(true)), c.Warnings(server, nil)); len(got) > 0 {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
