package connect

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"
)

var server = Server{URL: "http://127.0.0.1:8080", Key: `k"ey`, Model: "org/qwen3.8", Context: 131072}

func lookUp(t *testing.T, client string, text []byte, path ...string) any {
	t.Helper()
	var value any
	text = []byte(strings.TrimPrefix(string(text), byteOrderMark))
	err := toml.Unmarshal(text, &value)
	if client != "codex" {
		text, err = hujson.Standardize(text)
		if err == nil {
			err = json.Unmarshal(text, &value)
		}
	}
	if err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	for _, key := range path {
		fields, _ := value.(map[string]any)
		value = fields[key]
	}
	return value
}

// In usersFiles, each file's own setting is keep = 1, and each of its comments says "note".
var usersFiles = map[string][]string{
	"opencode": {
		"", "// note", `{"keep":1}`, `{"keep":1,"provider":null,"model":"a","model":"b"}`,
		"// note\n{\n\t\"keep\": 1, // note\n\t/* note */ \"model\": \"x\" // note\n}\n",
		byteOrderMark + "{\r\n  \"provider\": {\"strata\": {\"options\": {\"apiKey\": \"old\", /* note */},},}," +
			"\r\n  \"keep\": 1,\r\n}\r\n",
	},
	"claude": {"", "{\n    \"env\": {\"A\": \"b\"},\n    \"keep\": 1\n}"},
	"codex": {
		"", "# note", "keep = 1", "#:schema note\n[other]\nmodel = 'x'\n",
		"keep = 1 # note\n\"model\"='''\na''' # note\n\n# note\n[model_providers.strata] # note\n" +
			"base_url = \"old\"\n[model_providers.strata.http_headers]\na = 'b'\n[[list]]\nmodel = 1",
		"keep = 1\r\nmodel_providers.other.name = 'a' # note\r\n",
		"keep = 1\nmodel_providers.strata.name = 'a' # note\n[tui]\n",
		"keep = 1\nmodel_providers.strata = { name = 'a', retries = 2 } # note\n",
		"keep = 1\nmodel_providers = { other = { name = 'a' } }\n",
		"keep = 1\n[model_providers]\nstrata = {}\n",
		"keep = 1\n[model_providers.strata.http_headers]\na = 'b'\n",
	},
}

func TestMergeKeepsTheRest(t *testing.T) {
	for client, files := range usersFiles {
		c := Clients[client]
		for _, file := range files {
			merged, err := c.Merge([]byte(file), server)
			if err != nil {
				t.Errorf("%q: %v", file, err)
				continue
			}
			for _, s := range c.settings(server) {
				if got := lookUp(t, client, merged, s.path...); !s.listed && fmt.Sprint(got) != fmt.Sprint(s.value) {
					t.Errorf("%v is %v in\n%s", s.path, got, merged)
				}
			}
			text := string(merged)
			lostSetting := strings.Contains(file, "keep") && lookUp(t, client, merged, "keep") == nil
			lostComment := strings.Count(text, "note") != strings.Count(file, "note")
			mixedEndings := strings.Contains(file, "\r") && strings.Count(text, "\r") != strings.Count(text, "\n")
			if lostSetting || lostComment || mixedEndings {
				t.Errorf("%q became %q", file, merged)
			}
			if again, _ := c.Merge(merged, server); string(again) != text {
				t.Errorf("%q became %q the second time", merged, again)
			}
		}
	}
}

func TestOpenCodeSettings(t *testing.T) {
	merged, _ := Clients["opencode"].Merge([]byte(`{"enabled_providers":["other"]}`), server)
	var want any
	_ = json.Unmarshal([]byte(`{
		"enabled_providers": ["strata", "other"],
		"model": "strata/org/qwen3.8",
		"provider": {"strata": {
			"npm": "@ai-sdk/openai-compatible",
			"options": {"baseURL": "http://127.0.0.1:8080/v1", "apiKey": "k\"ey"},
			"models": {"org/qwen3.8": {"limit": {"context": 131072, "output": 32000}}}
		}}
	}`), &want)
	if !reflect.DeepEqual(lookUp(t, "opencode", merged), want) {
		t.Errorf("got %s", merged)
	}
}

func TestWrite(t *testing.T) {
	c, path := Clients["claude"], filepath.Join(t.TempDir(), "new", "settings.json")
	if changed, backup, err := c.Write(path, server, ""); !changed || backup != "" || err != nil {
		t.Fatalf("a new file: %v %q %v", changed, backup, err)
	}
	if changed, _, err := c.Write(path, server, ""); changed || err != nil {
		t.Errorf("the same again: %v %v", changed, err)
	}
	for i, suffix := range []string{".bak", ".bak2"} {
		old, _ := os.ReadFile(path)
		_, backup, err := c.Write(path, Server{Context: i + 1}, "")
		kept, _ := os.ReadFile(backup)
		if err != nil || !strings.HasSuffix(backup, suffix) || string(kept) != string(old) {
			t.Errorf("the backup %q holds %s: %v", backup, kept, err)
		}
	}
}

func TestBadFilesAreLeftAlone(t *testing.T) {
	for _, c := range []struct{ client, text, want string }{
		{"claude", "{\n\"a\" 1}", "not JSON: line 2"},
		{"claude", "[]", "its content is not a JSON object"},
		{"opencode", `{"provider":{"strata":5}}`, "provider.strata is not a JSON object"},
		{"codex", "\na = ", "not TOML: line 2"},
		{"codex", "model_providers = 5", "no place for model_providers.strata.name"},
		{"codex", "\xff\xfea\x00", "save it as UTF-8"},
	} {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, []byte(c.text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, _, err := Clients[c.client].Write(path, server, "")
		after, _ := os.ReadFile(path)
		if err == nil || !strings.Contains(err.Error(), c.want) || string(after) != c.text {
			t.Errorf("%q became %q, with the error %v", c.text, after, err)
		}
	}
}

func TestOpenCodeIsToldOfPictures(t *testing.T) {
	seeing := server
	seeing.Pictures = true
	path := []string{"provider", "strata", "models", server.Model, "modalities", "input"}
	merged, _ := Clients["opencode"].Merge(nil, seeing)
	if got := fmt.Sprint(lookUp(t, "opencode", merged, path...)); got != "[text image]" {
		t.Errorf("got %s", merged)
	}
}
