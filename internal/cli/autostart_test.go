package cli

import (
	"strings"
	"testing"
)

func TestAutostartRecordsEverySpellingOfAFlag(t *testing.T) {
	for line, want := range map[string]string{
		"autostart on": "",
		"autostart on -m a -c9 --kv=int8 --allow-no-key":   "model=a ctx-size=9 kv=int8 allow-no-key",
		"autostart on --allow-no-key on --api-key a=b":     "allow-no-key model=on api-key=a=b",
		"--config= autostart on --allow-no-key=false -- a": "config= allow-no-key=false model=a",
		"autostart on --seed=-1 --api-key autostart":       "seed=-1 api-key=autostart",
	} {
		parsed, err := new(commands).parse(strings.Fields(line))
		if err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		if got := strings.Join(givenFlags(parsed), " "); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}
