package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestImportsFollowTheLayout(t *testing.T) {
	format := `{{.ImportPath}} {{join .Deps " "}}`
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", format, "strata/internal/...").Output()
	if err != nil {
		t.Fatal(err)
	}
	// What a folder's packages may not link, even by way of others.
	shared := []string{"front", "engine", "cli", "tools", "hub"}
	forbidden := map[string][]string{
		"front":    {"engine", "cli", "tools"},
		"engine":   {"front", "cli", "tools", "hub"},
		"hub":      {"front", "engine", "cli"},
		"contract": shared, "plan": shared, "text": shared, "files": shared, "sys": shared,
	}
	folder := func(path string) string {
		rest, ours := strings.CutPrefix(path, "strata/internal/")
		if !ours {
			return ""
		}
		return strings.Split(rest, "/")[0]
	}
	seen := map[string]bool{}
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		seen[folder(paths[0])] = true
		for _, linked := range paths[1:] {
			if slices.Contains(forbidden[folder(paths[0])], folder(linked)) {
				t.Errorf("%s links %s", paths[0], linked)
			}
		}
	}
	for name := range forbidden {
		if !seen[name] {
			t.Errorf("there is no package in %s", name)
		}
	}
}
