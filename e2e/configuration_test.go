//go:build unix

package e2e

import (
	"encoding/binary"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"strata/internal/files/gguf/gguftest"
	"strata/internal/hub/convert/converttest"
)

func mustServe(t *testing.T, cmd *exec.Cmd) *server {
	t.Helper()
	s, ok := tryServe(t, cmd)
	if !ok {
		t.Fatal("the server did not start")
	}
	return s
}

func stopServer(t *testing.T, s *server) {
	t.Helper()
	if err := s.cmd.Process.Signal(syscall.SIGTERM); err != nil || s.wait() != 0 {
		t.Fatalf("the server did not stop cleanly: %v", err)
	}
}

// wantReferenceTokens checks the start of transformers' answer, which an int8 cache does not change either.
func wantReferenceTokens(t *testing.T, s *server) {
	t.Helper()
	const tokens = 8
	c := decode[struct {
		Cases map[string]struct{ Tokens, Greedy []int }
	}](t, must(os.ReadFile(fixtureDir+"expected.json"))).Cases["short"]
	params := openai.CompletionNewParams{MaxTokens: openai.Int(tokens), Temperature: openai.Float(0)}
	answer, err := s.client.Completions.New(t.Context(), params,
		option.WithJSONSet("prompt", c.Tokens), option.WithJSONSet("return_token_ids", true))
	if err != nil {
		t.Fatal(err)
	}
	got := decode[[]int](t, []byte(answer.Choices[0].JSON.ExtraFields["token_ids"].Raw()))
	if !slices.Equal(got, c.Greedy[:tokens]) {
		t.Errorf("got %v, want %v", got, c.Greedy[:tokens])
	}
}

// upstreamInstallation lays out the fixture as upstream's setup would, and returns upstream's flags for it.
func upstreamInstallation(t *testing.T) (dir string, args []string) {
	t.Helper()
	dir = filepath.Join(t.TempDir(), "Strata 数据")
	draft := converttest.UpstreamDraft(t, gguftest.Load(t, fixtureDir+"mtp-qwen4exp-tiny.gguf"))
	if os.CopyFS(filepath.Join(dir, "models"), os.DirFS(fixtureDir)) != nil ||
		os.CopyFS(filepath.Join(dir, "mtp/rt"), os.DirFS(draft)) != nil {
		t.Fatal("the files can't be copied")
	}
	const layers, experts = 8, 14
	header := []uint32{1, layers, experts, layers * experts, layers * experts}
	profile := must(binary.Append([]byte("STRP"), binary.LittleEndian, header))
	for i := range uint16(layers * experts) {
		profile = must(binary.Append(profile, binary.LittleEndian, []uint16{i / experts, i % experts}))
	}
	for rank := range uint32(layers * experts) {
		profile = binary.LittleEndian.AppendUint32(profile, rank)
	}
	writeFile(t, filepath.Join(dir, "expert-profile.bin"), profile)
	return dir, strings.Fields("--pack packs/iq2_xs --native models/" + firstShard +
		" --ple-gguf models/" + tableShard + " --expert-profile expert-profile.bin --expert-cache auto" +
		" --prefill auto --spec 4 --spec-min-p 0.5 --mtp mtp/rt" +
		" --max-context 131072 --kv int8 --kv-resident 32768 --pool-workers 15 --vram-reserve-mib 1500")
}

func wantSaidOnce(t *testing.T, p *process, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if n := strings.Count(p.stderr.String()+p.stdout.String(), line); n != 1 {
			t.Errorf("%q was said %d times", line, n)
		}
	}
}

func TestUpstreamsCommandLineServes(t *testing.T) {
	dir, args := upstreamInstallation(t)
	cmd := strata(t, append([]string{"--serve"}, args...)...)
	cmd.Dir = dir
	s := mustServe(t, cmd)
	wantReferenceTokens(t, s)
	wantSaidOnce(t, s.process, "ignoring --pack: not needed", "importing mtp/rt", "a context of 131072 tokens")
}

func TestUpstreamsConfigFileServes(t *testing.T) {
	dir, args := upstreamInstallation(t)
	text := must(json.MarshalIndent(map[string]any{
		"exe": `C:\Strata\engine\strata.exe`, "args": args, "user_args": []string{"--pool-workers", "1"},
		"cwd": dir, "tokenizer": "packs/iq2_xs/tokenizer", "model_name": "qwen3.8-flash-next-iq2_xs",
		"log": "engine.log", "lib_dirs": []string{}, "port": 1, "gpu": 0, "api_key": "overridden",
	}, "\r", " "))
	saved := must(binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+string(text)))))
	config := writeFile(t, filepath.Join(t.TempDir(), "strata-iq2_xs.json"), saved)
	cmd := strata(t, "serve", "--config", config, "--max-context", "999")
	cmd.Env = append(cmd.Env, "STRATA_API_KEY="+apiKey, "STRATA_MAX_CONTEXT=888")
	s := mustServe(t, cmd)
	wantReferenceTokens(t, s)
	wantSaidOnce(t, s.process, `"exe"`, `ignoring "gpu"`, `"tokenizer"`, "not needed", "a context of 999 tokens")
	if code, _ := s.get(t, "/v1/models"); code != http.StatusUnauthorized {
		t.Errorf("a request without the key got %d", code)
	}
}

func TestLostFeaturesAreWarnings(t *testing.T) {
	args := []string{
		"--native", must(filepath.Abs(fixture)), "--lora", "a.gguf", "--rope-scaling", "yarn", "--rope-scale", "4",
		"--control-vector-scaled", "v.gguf:1.0", "--cvec-mode", "project", "--stats", "--kv-grow", "--short-read", "0",
	}
	file := writeFile(t, filepath.Join(t.TempDir(), "c.json"), must(json.Marshal(map[string]any{"args": args})))
	for _, line := range [][]string{append([]string{"--serve"}, args...), {"serve", "--config", file}} {
		s := mustServe(t, strata(t, line...))
		wantSaidOnce(t, s.process, "WARN ignoring --lora: the answers will differ",
			"WARN ignoring --rope-scaling, --rope-scale: ", "WARN ignoring --control-vector-scaled, --cvec-mode: ",
			"INFO ignoring --stats, --kv-grow, --short-read: not needed")
		if strings.Contains(s.stderr.String(), "did you mean") {
			t.Error("another flag was suggested")
		}
	}
	finishes(t, strata(t, "serve", "--lora", "a"), 2, "^strata: there is no --lora: strata applies no LoRA adapter\n$")
	own := writeFile(t, file, []byte(`{"lora": "a"}`))
	finishes(t, strata(t, "serve", "--config", own), 2, `no setting "lora": strata applies no LoRA adapter\n$`)
}

func TestMisspeltSettingIsNamed(t *testing.T) {
	cmd := strata(t, "serve")
	config := writeFile(t, filepath.Join(t.TempDir(), "c.json"), []byte(`{"max_contxt": 9}`))
	cmd.Env = append(cmd.Env, "STRATA_CONFIG="+config)
	finishes(t, cmd, 2, `^strata: \S+c.json: there is no setting "max_contxt"; did you mean max_context\?\n$`)
}

func TestDoctorsReportHasNoSecrets(t *testing.T) {
	home := t.TempDir()
	config := writeFile(t, filepath.Join(home, "c.json"), []byte(`{"api_key": "secret-1", "kv": "int8"}`))
	cmd := strata(t, "doctor", "--json", "--model", fixture, "--config", config)
	cmd.Env = append(cmd.Env, "HOME="+home, "HF_TOKEN=secret-2", "HF_ENDPOINT=https://me:secret-3@localhost")
	text := finishes(t, cmd, 0, `"path": "~/`).stdout.String()
	report := decode[struct {
		CPU   struct{ Cores int }
		Model struct {
			Architecture string
			Plan         []any
			Drive        map[string]any
		}
		Settings []struct{ Name string }
	}](t, []byte(text))
	leaks := strings.Contains(text, "secret") || strings.Contains(text, home)
	m := report.Model
	if leaks || report.CPU.Cores < 1 || len(report.Settings) != 2 ||
		m.Architecture != "qwen4exp" || len(m.Plan) == 0 || m.Drive["random_reads_per_s"] == nil {
		t.Errorf("got %+v", report)
	}
	absent := strata(t, "doctor", "--model", "org/repo")
	finishes(t, absent, 1, "fault: the model can't be used: .*has not been downloaded")
}
