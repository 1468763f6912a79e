//go:build unix && compatibility

package e2e

import (
	"os"
	"path/filepath"
	"testing"
)

func TestCompatibilityOfUndoWithTheReleasesConnect(t *testing.T) {
	s := serve(t, "--model", fixture)
	for agent, mine := range map[string]string{
		"opencode": "{\n  // mine\n  \"model\": \"a/b\",\n  \"enabled_providers\": [\"a\"]\n}\n",
		"claude":   `{"env": {"ANTHROPIC_BASE_URL": "https://gateway.example", "MINE": "1"}}`,
		"codex":    "model = 'mine' # note\n\n[tui]\nanimations = false\n",
	} {
		file := writeFile(t, filepath.Join(t.TempDir(), "settings"), []byte(mine))
		for _, key := range []string{"first", "second"} {
			write := released(t, "connect", agent, "--write", "--file", file, "--url", s.url, "--api-key", key)
			finishes(t, write, 0, "now uses")
		}
		finishes(t, strata(t, "connect", agent, "--undo", "--file", file), 0, "restored")
		if got := string(must(os.ReadFile(file))); got != mine {
			t.Errorf("%s: got %q, want %q", agent, got, mine)
		}
	}
}
