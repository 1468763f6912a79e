package config

import (
	"flag"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

var schema = Schema{
	"model": PathOrName, "mtp": Path, "mmproj": Path, "ple-gguf": Path, "allow-no-key": Switch,
	"port": Plain, "host": Plain, "api-key": Plain, "gpu": Plain, "parallel": Plain,
	"max-context": Plain, "kv": Plain, "prefill": Plain, "spec": Plain, "watchdog-s": Plain,
}

// readText reads a config file with this text. In the values that it returns, DIR stands for the file's folder.
func readText(t *testing.T, text string) (values map[string]string, notes []Note, err error) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "我的 模型")
	path := filepath.Join(dir, "strata.json")
	if os.MkdirAll(filepath.Join(dir, "own"), 0o700) != nil || os.WriteFile(path, []byte(text), 0o600) != nil {
		t.Fatal("the file can't be written")
	}
	layer, err := schema.FromFile(path)
	values = map[string]string{}
	for name, s := range layer.Settings {
		values[name] = filepath.ToSlash(strings.Replace(s.Value, dir, "DIR", 1))
	}
	return values, layer.Notes, err
}

func TestAnyEditorsFileReadsTheSame(t *testing.T) {
	const text = "{\n  \"port\": 81,\n  \"mtp\": \"草稿 层/rt\",\n  \"allow_no_key\": true\n}\n"
	want := map[string]string{"port": "81", "mtp": "DIR/草稿 层/rt", "allow-no-key": "true"}
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	utf16 := func(order unicode.Endianness) string {
		encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(crlf)
		return encoded
	}
	for name, text := range map[string]string{
		"plain": text, "CRLF": crlf, "BOM": "\ufeff" + crlf,
		"UTF-16": utf16(unicode.LittleEndian), "UTF-16 BE": utf16(unicode.BigEndian),
		"by hand": `{"version": 1, /* was 80 */ "Port": 81.0, "--mtp": "草稿 层/rt ", "allow-no-key": "true",
			"kv": null, "host": "",} // the end`,
	} {
		if got, _, err := readText(t, text); err != nil || !maps.Equal(got, want) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestModelIsAPathIfThereIsOne(t *testing.T) {
	for model, want := range map[string]string{
		"own": "DIR/own", "own:Q8_0": "DIR/own:Q8_0", "absent.gguf": "DIR/absent.gguf", "/abs/m.gguf": "/abs/m.gguf",
		"org/repo:m.gguf": "org/repo:m.gguf", "smollm2-135m": "smollm2-135m",
	} {
		if got, _, err := readText(t, `{"model": "`+model+`"}`); err != nil || got["model"] != want {
			t.Errorf("%s: got %v, %v", model, got, err)
		}
	}
}

func TestBadFilesGetOneLine(t *testing.T) {
	cases := map[string]string{
		`{"max_contxt": 1}`:                          `there is no setting "max_contxt"; did you mean max_context?`,
		`{"port": 1, "PORT": 2}`:                     `"PORT" is given twice`,
		`{"port": {"number": 1}}`:                    `"port" must be text, a number`,
		"{\n\"mtp\": \"C:\\models\"}":                `line 2: write each \ of a path as \\`,
		`{"mtp": "D:\temp\new"}`:                     `"mtp" has a control character in it; write each \`,
		`{“port”: 1}`:                                "straight quotes",
		`{"api_key": secret}`:                        "line 1: this is not JSON",
		"{\"port\": 1\n\"kv\": 2}":                   "line 2: ",
		`["--port", 1]`:                              "one JSON object",
		`{"version": 2}`:                             "version 2 of the format",
		`{"args": ["--max-context"]}`:                "--max-context has no value",
		`{"args": "--native a b", "port": [[1]]}`:    `"port" must be text`,
		`{"args": ["--pack", "p", "--kv", "int8"]}`:  "--pack alone is not a model",
		strings.Repeat(" ", maxFileBytes+1):          "too large",
		"{\x00}\x00":                                 "save it again as UTF-8",
		"\xff\xfe\x00\x00{\x00\x00\x00}\x00\x00\x00": "save it again as UTF-8",
	}
	if runtime.GOOS != "windows" {
		cases["{\"mtp\": \"\xc4\xa3\xd0\xcd\"}"] = "save it again as UTF-8"
	}
	for text, want := range cases {
		_, _, err := readText(t, text)
		if err == nil || !strings.Contains(err.Error(), "strata.json: ") || !strings.Contains(err.Error(), want) ||
			strings.Contains(err.Error(), "\n") || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.60s: got %v, want %q", text, err, want)
		}
	}
}

func TestNoTextPanics(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	pieces := []string{
		"{", "}", "[", "]", ":", ",", `"args"`, `"cwd"`, `"env"`, `"mtp"`, `"--"`, `""`, "null", "1e999", "\\", "\x00",
		"\xff\xfe", "\n", "//",
	}
	rapid.Check(t, func(r *rapid.T) {
		text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 8).Draw(r, "pieces"), "")
		start := rapid.SampledFrom([]string{"", `{"args":`, `{"exe":1,`}).Draw(r, "start")
		if _, _, err := readText(t, start+text+"}"); err != nil && strings.Contains(err.Error(), "\n") {
			r.Errorf("the error has several lines: %v", err)
		}
	})
}

func wantNotes(t *testing.T, notes []Note, want ...string) {
	t.Helper()
	var lines []string
	for _, note := range Summarise(notes) {
		if note.Warning {
			note.Text = "WARN " + note.Text
		}
		lines = append(lines, note.Text)
	}
	if !slices.EqualFunc(lines, want, strings.Contains) {
		t.Errorf("got the notes %q, want %q", lines, want)
	}
}

func TestUpstreamsFile(t *testing.T) {
	got, notes, err := readText(t, `{
		"exe": "engine/strata.exe", "user_args": ["--max-context", 4096],
		"args": ["--pack", "p", "--native", "m-00001-of-00002.gguf", "--max-context", "131072", "--resident-experts",
			"--mtp", "mtp/rt", "--kv", "q4_0"],
		"cwd": "own", "port": 8095, "gpu": [0, 1], "api_key": "", "parallle": 2,
		"sampling": {"top_k": 20, "temperature": 0.0, "repeat_penalty": 1.1, "typical_p": 0.9},
		"env": {"STRATA_WATCHDOG_S": "0", "STRATA_PAR_COUNTERS": "1"}
	}`)
	want := map[string]string{
		"model": "DIR/own/m-00001-of-00002.gguf", "max-context": "4096", "mtp": "DIR/own/mtp/rt", "kv": "int8",
		"port": "8095", "watchdog-s": "0", "top-k": "20", "temperature": "0", "repetition-penalty": "1.1",
	}
	if err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	wantNotes(t, notes, `ignoring --pack, --resident-experts, "exe", "STRATA_PAR_COUNTERS": not needed`,
		"int8 in place of q4_0", `"gpu": Vulkan may number`,
		`"parallle": strata has no such setting; did you mean parallel?`,
		`"sampling.typical_p": the answers may differ`)
}

func TestWhatChangesTheAnswersIsAWarningOfItsOwn(t *testing.T) {
	_, notes, err := readText(t, `{
		"args": ["--native", "m", "--lora", "a.gguf", "--rope-scaling", "yarn", "--stats", "--yarn-orig-ctx", "9",
			"--control-vector-scaled", "v.gguf:1.0", "--control-vector-layer-range", "4", "44", "--native-rope"],
		"loras": [{"path": "b.gguf"}], "cvec": false, "control_vectors": [ ], "rope_scaling": "none", "sort": 1
	}`)
	if err != nil {
		t.Fatal(err)
	}
	wantNotes(t, notes, `ignoring --stats, --native-rope, "cvec", "control_vectors", "rope_scaling": not needed`,
		"did you mean port?",
		`WARN ignoring --lora, "loras": the answers will differ from upstream's, since strata applies no LoRA`,
		"WARN ignoring --rope-scaling, --yarn-orig-ctx: the answers will differ",
		"WARN ignoring --control-vector-scaled, --control-vector-layer-range: the answers will differ")
	wantNotes(t, schema.FromEnvironment([]string{"STRATA_LORA=a", "STRATA_ROPE_TABLE=1", "STRATA_CORE=1"}).Notes,
		"WARN ignoring STRATA_LORA: the answers will differ")
}

func TestUpstreamsCommandLine(t *testing.T) {
	for line, want := range map[string][]string{
		"--serve --pack p --native a --spec 2 --spec=4": {"serve --model=a --spec=4", "--pack"},
		"serve --native a --allow-no-key --prefill auto:8192 --batch 2": {
			"serve --model=a --allow-no-key=true --prefill=auto --parallel=2", "auto:8192",
		},
		"--pack p --ple-gguf b --serve": {"serve --model=b", "--pack"},
		"--serve --model a --mtp 3 --rope-scale 2 --max-contxt 5 --lanes": {
			"serve --model=a", "--mtp 3", "did you mean --max-context?", "--lanes", "WARN ignoring --rope-scale",
		},
	} {
		args, notes, err := schema.Translate(strings.Fields(line))
		if got := strings.Join(args, " "); got != want[0] || err != nil || !IsUpstreamLine(strings.Fields(line)) {
			t.Errorf("%s: got %q, %v", line, got, err)
		}
		wantNotes(t, notes, want[1:]...)
	}
	for _, line := range []string{"serve --model a", "run m -- --serve", "--serve --help"} {
		if IsUpstreamLine(strings.Fields(line)) {
			t.Errorf("%s was taken for upstream's", line)
		}
	}
}

func TestVariables(t *testing.T) {
	layer := schema.FromEnvironment([]string{
		"STRATA_PORT=81 ", `strata_mtp="a b"`, "STRATA_KV=", "STRATA_MAX_CONTXT=1", "STRATA_PAR_COUNTERS=1", "PORT=2",
	})
	want := map[string]Setting{"port": {"81", "STRATA_PORT"}, "mtp": {"a b", "strata_mtp"}}
	if !maps.Equal(layer.Settings, want) {
		t.Errorf("got %v", layer.Settings)
	}
	wantNotes(t, layer.Notes, "ignoring STRATA_MAX_CONTXT; did you mean STRATA_MAX_CONTEXT?")
}
