package cli

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTheManualListsEveryFlagAndNoOther(t *testing.T) {
	page, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	ours, _, _ := strings.Cut(string(page), "## Moving from upstream")
	listed, exists := map[string]bool{}, map[string]bool{}
	for _, match := range regexp.MustCompile("`--([a-z0-9-]+)").FindAllStringSubmatch(ours, -1) {
		listed[match[1]] = true
	}
	app := newParser(new(commands)).Model
	for _, command := range append(app.Leaves(true), app.Node) {
		for _, flag := range command.Flags {
			exists[flag.Name] = true
			for _, alias := range flag.Aliases {
				exists[alias] = true
			}
			if !flag.Hidden && !listed[flag.Name] {
				t.Errorf("docs/configuration.md lacks --%s, of %s", flag.Name, command.Name)
			}
		}
	}
	for name := range listed {
		if !exists[name] {
			t.Errorf("docs/configuration.md has --%s, and no command does", name)
		}
	}
}
