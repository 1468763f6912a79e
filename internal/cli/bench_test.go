package cli

import (
	"strings"
	"testing"
)

func TestBadSyntheticFlags(t *testing.T) {
	for line, want := range map[string]string{
		"bench --synthetic iq2_xs --layers 3":          "--layers must be at least 4, not 3",
		"bench --synthetic iq2_xs --layers 0":          "--layers must be at least 4, not 0",
		"bench --synthetic iq2_xs --layers 49":         "--layers must be at most 48, not 49",
		"bench --synthetic iq2_xs --table-mib 0":       "--table-mib must be at least 1",
		"bench --synthetic iq2_xs model.gguf":          "either a model (model.gguf) or --synthetic",
		"bench --synthetic iq2_xs --ask bench_test.go": "--ask needs a real model",
		"bench model.gguf --layers 4":                  "need --synthetic RELEASE",
		"bench --write dir":                            "need --synthetic RELEASE",
	} {
		if _, err := parse(line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestASyntheticBenchUsesNoFile(t *testing.T) {
	c, err := parse("bench --synthetic coder --layers 4 --mtp m --ple-gguf t --ple-copy c --state-dir s")
	if err != nil {
		t.Fatal(err)
	}
	s, o, err := c.Bench.prepare(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	generated := o.Engine.FS.Generated
	if generated[s.Model] == nil || generated[s.Draft] == nil || s.Table+s.TableCopyDir+s.StateDir != "" {
		t.Errorf("got %+v", s)
	}
	if got := o.RandomWeights; got.Release != "qwen3.8-flash-next-coder" || got.Layers != 4 {
		t.Errorf("got %+v", got)
	}
}
