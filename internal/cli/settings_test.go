package cli

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"strata/internal/contract"
)

// withConfig parses a command line in the presence of a config file and of variables, which are written NAME=value.
func withConfig(t *testing.T, file, variables, line string) (*commands, error) {
	t.Helper()
	c := &commands{Configuration: configuration{usualFile: filepath.Join(t.TempDir(), "config.json")}}
	if file != "" {
		if err := os.WriteFile(c.Configuration.usualFile, []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for variable := range strings.FieldsSeq(variables) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	_, err := c.parse(strings.Fields(line))
	return c, err
}

func TestFlagsBeatVariablesBeatTheFile(t *testing.T) {
	const file = `{"port": 1, "max_context": 10, "api_key": "a", "watchdog_s": 5, "pool_workers": 7,
		"allow_no_key": true, "cors_origin": ["https://a.example", "https://b.example"]}`
	const variables = "STRATA_PORT=2 STRATA_MAX_CONTEXT=20 STRATA_API_KEY=b STRATA_WATCHDOG_S= STRATA_THREADS=3"
	c, err := withConfig(t, file, variables, "serve --max-context 30")
	if err != nil {
		t.Fatal(err)
	}
	s := &c.Serve
	if s.Port != 2 || *s.MaxContext != 30 || s.APIKey != "b" || s.WatchdogS != 5 || *s.Threads != 3 ||
		s.PoolWorkers != nil || !s.AllowNoKey || len(s.CORSOrigin) != 2 {
		t.Errorf("got %+v", s)
	}
}

func TestOtherCommandsShareTheSettings(t *testing.T) {
	c, err := withConfig(t, `{"port": 1, "model": "org/repo", "kv": "int8"}`, "", "run other")
	if err != nil || c.Run.KV != "int8" || c.Run.First != "other" {
		t.Errorf("got %+v, %v", c.Run, err)
	}
	if _, err := withConfig(t, "damaged", "", "version"); err != nil {
		t.Errorf("a command without settings read the file: %v", err)
	}
}

func TestOwnTypesOfValuesComeFromAnySource(t *testing.T) {
	const file = `{"kv": "fp16", "gpu": 0, "prefill": 64, "ram_mib": 9, "ple_io": "mmap"}`
	c, err := withConfig(t, file, "STRATA_PREFILL=auto STRATA_EXPERT_CACHE=5 STRATA_DEVICE=cpu", "serve")
	if err != nil {
		t.Fatal(err)
	}
	got, err := c.Serve.settings()
	want := contract.Settings{
		GPU: contract.Some(0), ExpertCache: contract.Some(5), RAM: 9 << 20,
		Device: contract.DeviceCPU, GPUFeatures: contract.GPUAll, TableMode: contract.TableMmap,
		StateDir: got.StateDir, ReadLimit: got.ReadLimit, VRAMReserve: got.VRAMReserve,
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBadSettingsNameTheirSource(t *testing.T) {
	for _, c := range [][4]string{
		{`{"port": "many"}`, "", "--port: expected", `(set by "port" in `},
		{`{"kv": "int4"}`, "", `--kv must be one of "f16","int8"`, `(set by "kv" in `},
		{`{"gpu": "first"}`, "", "--gpu: must be auto or a number", `(set by "gpu" in `},
		{`{"args": ["--spec", "0"]}`, "", "--spec must be at least 1", `(set by "args" in `},
		{`{"threads": 1, "pool_workers": 1}`, "", "can't be used together", "config.json)"},
		{"", "STRATA_PARALLEL=0", "--parallel must be at least 1", "(set by STRATA_PARALLEL)"},
		{"", "STRATA_WATCHDOG_S=soon", "--watchdog-s", "(set by STRATA_WATCHDOG_S)"},
		{"", "STRATA_CONFIG=absent.json", "absent.json: ", ""},
	} {
		t.Run(c[2], func(t *testing.T) {
			_, err := withConfig(t, c[0], c[1], "serve")
			if err == nil || !strings.Contains(err.Error(), c[2]) || !strings.Contains(err.Error(), c[3]) {
				t.Errorf("got %v, want %q and %q", err, c[2], c[3])
			}
		})
	}
}

func TestCompletions(t *testing.T) {
	root := newParser(new(commands)).Model.Node
	for line, want := range map[string][]string{
		"strata com":                           {"completion"},
		"strata serve --port 1 --ple-":         {"--ple-gguf", "--ple-io", "--ple-copy"},
		"strata serve --ple-io ":               {"auto", "direct", "mmap", "ram"},
		"strata serve --kv ":                   {"f16", "int8"},
		"strata serve --prefill ":              {"auto"},
		"strata serve --model smol":            {"smollm2-135m"},
		"strata serve --mtp ":                  nil,
		"strata pull a qwen3.8-flash-next:iq3": {"qwen3.8-flash-next:iq3_xxs", "qwen3.8-flash-next:iq3_s"},
		"strata run --kv int8 m smol":          nil,
		"strata unl":                           {"unload"},
		"strata ps --w":                        {"--watch"},
		"strata launch c":                      {"claude", "codex"},
		"strata launch codex -- --":            nil,
		"strata load smol":                     {"smollm2-135m"},
		"strata completion p":                  {"powershell"},
	} {
		if got := completions(root, line); !slices.Equal(got, want) {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}

func TestFirstModelQuestion(t *testing.T) {
	for typed, want := range map[string]string{
		"\n":                     "offer",
		"YES\r\n":                "offer",
		"s\n":                    "",
		"what?\nsmollm2-135m\n":  "smollm2-135m",
		`"D:\a b\m.gguf"` + "\n": `D:\a b\m.gguf`,
		"n\n":                    "stop",
		"":                       "stop",
	} {
		got, err := askForModel(strings.NewReader(typed), new(strings.Builder), "Serve it?", "offer")
		if err != nil {
			got = "stop"
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", strconv.Quote(typed), got, want)
		}
	}
}
