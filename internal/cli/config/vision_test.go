package config

import (
	"maps"
	"testing"
)

func TestUpstreamsVision(t *testing.T) {
	for _, c := range []struct {
		keys  string
		want  map[string]string
		notes []string
	}{
		{
			`"args": ["--vision"], "vision": {"exe": "v", "mmproj": "own", "gpu": true, "max_tokens": 300}`,
			map[string]string{"mmproj": "DIR/own", "picture-tokens": "300"}, nil,
		},
		{`"args": [], "vision": {"mmproj": "gone.gguf", "max_tokens": 0}`, nil, []string{`WARN ignoring "vision"`}},
		{`"args": [], "vision": true`, nil, nil},
		{`"args": [], "vision": false`, map[string]string{"mmproj": "none"}, nil},
		{`"mmproj": "none"`, map[string]string{"mmproj": "none"}, nil},
	} {
		got, notes, err := readText(t, "{"+c.keys+"}")
		if err != nil || !maps.Equal(got, c.want) {
			t.Errorf("%s: got %v, %v", c.keys, got, err)
		}
		wantNotes(t, notes, c.notes...)
	}
}
