//go:build unix && compatibility

package e2e

// These tests hold this build against the released one, which .ci/checks.d/compatibility.sh builds. All that they
// expect comes from running the release, so nothing here lists flags or fields.

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// build makes a command of one of the two programs.
type build func(t *testing.T, args ...string) *exec.Cmd

func released(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := strata(t, args...)
	cmd.Path = os.Getenv("STRATA_E2E_RELEASE")
	if cmd.Path == "" {
		t.Fatal("there is no released program: run .ci/checks.d/compatibility.sh")
	}
	return cmd
}

// serveFrom starts a server for a user whose home, with the default state folder and config file, is the given one.
func (b build) serveFrom(t *testing.T, home string, flags ...string) *server {
	t.Helper()
	cmd := b(t, append([]string{"serve"}, flags...)...)
	cmd.Env = append(cmd.Env, "HOME="+home, "STRATA_MAX_QUEUE=7",
		"XDG_CACHE_HOME="+filepath.Join(home, "cache"), "XDG_CONFIG_HOME="+filepath.Join(home, "config"))
	return mustServe(t, cmd)
}

// exchange sends a request such as "GET /status", with the key.
func (s *server) exchange(t *testing.T, route, body string) (int, string) {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request := must(http.NewRequestWithContext(t.Context(), method, s.url+path, strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+apiKey)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

// storedRun is what a server shows of its stored data and its settings, after answering one long prompt.
type storedRun struct {
	Choices []struct {
		Tokens   []int `json:"token_ids"`
		Logprobs struct {
			Chosen []float64 `json:"token_logprobs"`
		}
	}
	Usage struct {
		Details struct {
			Cached int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
	Model struct {
		Name    string
		Context int
	} `json:"-"`
	QueueLimit int `json:"-"`
	Table      struct {
		Mode, File string
		Asked      int `json:"rows_asked"`
		Read       int `json:"rows_read"`
	} `json:"-"`
}

// answerOnce starts a server, has it answer the long prompt, and stops it.
func (b build) answerOnce(t *testing.T, home string, flags ...string) storedRun {
	t.Helper()
	s := b.serveFrom(t, home, append(flags, "--device", "cpu")...)
	defer stopServer(t, s)
	prompt := make([]int, 700)
	for i := range prompt {
		prompt[i] = 10 + i*i%199
	}
	code, answer := s.exchange(t, "POST /v1/completions", string(must(json.Marshal(map[string]any{
		"prompt": prompt, "max_tokens": 12, "temperature": 0,
		"logprobs": 0, "return_token_ids": true, "ignore_eos": true,
	}))))
	if code != http.StatusOK {
		t.Fatalf("%d %s", code, answer)
	}
	run := decode[storedRun](t, []byte(answer))
	_, status := s.exchange(t, "GET /status", "")
	var requests struct {
		QueueLimit int `json:"queue_limit"`
	}
	parts := struct{ Model, Table, Requests any }{&run.Model, &run.Table, &requests}
	if err := json.Unmarshal([]byte(status), &parts); err != nil {
		t.Fatal(err)
	}
	run.QueueLimit = requests.QueueLimit
	return run
}

// wantSameAnswer compares the tokens and their log-probabilities exactly, since on the CPU no bit may change.
func wantSameAnswer(t *testing.T, got, want storedRun) {
	t.Helper()
	a, b := got.Choices[0], want.Choices[0]
	if len(b.Tokens) == 0 || len(b.Logprobs.Chosen) == 0 ||
		!slices.Equal(a.Tokens, b.Tokens) || !slices.Equal(a.Logprobs.Chosen, b.Logprobs.Chosen) {
		t.Errorf("answered %v, and the release %v", a, b)
	}
}

// versions gives the size and time of each file with the suffix below a folder, and fails if there is none.
func versions(t *testing.T, folder, suffix string) map[string]string {
	t.Helper()
	found := map[string]string{}
	err := filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, suffix) {
			info := must(entry.Info())
			found[path] = fmt.Sprint(info.Size(), " bytes of ", info.ModTime())
		}
		return err
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("no %s file in %s: %v", suffix, folder, err)
	}
	return found
}

var oldBuild, newBuild build = released, strata

func TestCompatibilityOfSavedPrefixesAndTheLastModel(t *testing.T) {
	for name, c := range map[string]struct {
		model string
		flags []string
	}{
		"Flash-Next":      {fixture, nil},
		"a draft layer":   {fixture, []string{"--kv", "int8", "--mtp", fixtureDir + "mtp-qwen4exp-tiny.gguf"}},
		"Qwen3.5 MoE":     {"../testdata/qwen35moe-tiny/model.gguf", nil},
		"attention alone": {"../testdata/llama-tiny/model.gguf", nil},
	} {
		t.Run(name, func(t *testing.T) {
			home := t.TempDir()
			first := oldBuild.answerOnce(t, home, append(c.flags, "--model", c.model)...)
			// The release's own restart gets a copy, so that both builds start from the same files.
			copied := t.TempDir()
			if err := os.CopyFS(copied, os.DirFS(home)); err != nil {
				t.Fatal(err)
			}
			want := oldBuild.answerOnce(t, copied, c.flags...)
			got := newBuild.answerOnce(t, home, c.flags...)
			cached, wantCached := got.Usage.Details.Cached, want.Usage.Details.Cached
			if wantCached == 0 || cached < wantCached {
				t.Errorf("%d tokens were cached, and %d for the release", cached, wantCached)
			}
			if got.Model != first.Model {
				t.Errorf("the default model is %+v, want %+v", got.Model, first.Model)
			}
			wantSameAnswer(t, got, first)
		})
	}
}

func TestCompatibilityOfRowsAndTheTableCopy(t *testing.T) {
	home := t.TempDir()
	// With no saved prefix the prompt asks for all its rows again, and with no drafts it asks for no others.
	flags := []string{"--model", fixture, "--ple-io", "direct", "--cache-disk-mib", "0", "--spec", "1"}
	want := oldBuild.answerOnce(t, home, flags...)
	got := newBuild.answerOnce(t, home, flags...)
	if want.Table.Read == 0 || got.Table.Asked < want.Table.Read || got.Table.Read != 0 {
		t.Errorf("the table's counts are %+v, after the release's %+v", got.Table, want.Table)
	}
	wantSameAnswer(t, got, want)

	folder := t.TempDir()
	flags = append(flags, "--ple-copy", folder)
	s := oldBuild.serveFrom(t, t.TempDir(), flags...)
	s.reaches(func() bool { return len(must(filepath.Glob(filepath.Join(folder, "*.table")))) > 0 })
	stopServer(t, s)
	copies := versions(t, folder, ".table")
	got = newBuild.answerOnce(t, t.TempDir(), flags...)
	if after := versions(t, folder, ".table"); copies[got.Table.File] == "" || !maps.Equal(after, copies) {
		t.Errorf("rows came from %s; the release left %v, and now there is %v", got.Table.File, copies, after)
	}
	wantSameAnswer(t, got, want)
}

func TestCompatibilityOfImports(t *testing.T) {
	checkpoint := t.TempDir()
	if err := os.CopyFS(checkpoint, os.DirFS("../testdata/qwen35-tiny")); err != nil {
		t.Fatal(err)
	}
	if err := os.Remove(filepath.Join(checkpoint, "model.gguf")); err != nil {
		t.Fatal(err)
	}
	for _, model := range []string{checkpoint, checkpoint + ":Q8_0"} {
		home := t.TempDir()
		want := oldBuild.answerOnce(t, home, "--model", model, "--cache-disk-mib", "0")
		imports := versions(t, home, ".gguf")
		got := newBuild.answerOnce(t, home, "--model", model)
		if after := versions(t, home, ".gguf"); !maps.Equal(after, imports) {
			t.Errorf("the release left %v, and now there is %v", imports, after)
		}
		wantSameAnswer(t, got, want)
	}
}

func TestCompatibilityOfTheConfigFile(t *testing.T) {
	home := t.TempDir()
	config := fmt.Appendf(nil, `{
		"version": 1, // with a comment and a trailing comma
		"model": %q, "max_context": 4321, "kv": "int8", "ple_io": "mmap", "api_key": %q,
		"cors_origin": ["https://app.example"], "max_queue": 9, "state_dir": "~/state",
	}`, must(filepath.Abs(fixture)), apiKey)
	writeFile(t, filepath.Join(home, "config/strata/config.json"), config)
	writeFile(t, filepath.Join(home, "Library/Application Support/strata/config.json"), config)

	want := oldBuild.answerOnce(t, home)
	versions(t, filepath.Join(home, "state"), ".entry")
	got := newBuild.answerOnce(t, home)
	// The queue's limit comes from a variable, which outranks the file.
	if got.Model.Context != 4321 || got.Table.Mode != "mmap" || got.QueueLimit != 7 || got.Usage.Details.Cached == 0 {
		t.Errorf("got %+v", got)
	}
	wantSameAnswer(t, got, want)
	if code, _ := newBuild.serveFrom(t, home).get(t, "/v1/models"); code != http.StatusUnauthorized {
		t.Errorf("a request without the key got %d", code)
	}
}

// features is a set of things that a program shows, such as "--kv=int8" or "usage.total_tokens: number".
type features map[string]bool

func (f features) lacking(want features) (missing []string) {
	for _, feature := range slices.Sorted(maps.Keys(want)) {
		if !f[feature] {
			missing = append(missing, feature)
		}
	}
	return missing
}

func wantFeatures(t *testing.T, subject string, got, want features) {
	t.Helper()
	if len(want) == 0 {
		t.Errorf("%s: nothing was found in the release's output", subject)
	}
	if missing := got.lacking(want); len(missing) > 0 {
		t.Errorf("%s has lost:\n  %s", subject, strings.Join(missing, "\n  "))
	}
	t.Logf("%s: %d compared", subject, len(want))
}

var (
	helpCommand = regexp.MustCompile(`(?m)^  ([a-z][a-z-]*)(?: \(([a-z,-]+)\))?(?: |$)`)
	helpFlag    = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w\[\]-]+)(?:=(\S+))?`)
	choice      = regexp.MustCompile(`^[a-z0-9]+$`)
)

func (b build) help(t *testing.T, command ...string) string {
	t.Helper()
	return finishes(t, b(t, append(command, "--help")...), 0, "Usage: ").stdout.String()
}

// flagsIn finds the flags, their short forms and their named values.
func flagsIn(help string) features {
	found := features{}
	for _, match := range helpFlag.FindAllStringSubmatch(help, -1) {
		short, flag, values := match[1], match[2], match[3]
		found[flag] = true
		if short != "" {
			found[short+" for "+flag] = true
		}
		for value := range strings.SplitSeq(values, "|") {
			if strings.Contains(values, "|") && choice.MatchString(value) {
				found[flag+"="+value] = true
			}
		}
	}
	return found
}

func TestCompatibilityOfCommandsAndFlags(t *testing.T) {
	_, commands, _ := strings.Cut(oldBuild.help(t), "Commands:")
	matches := helpCommand.FindAllStringSubmatch(commands, -1)
	if len(matches) == 0 {
		t.Fatalf("no commands in %q", commands)
	}
	for _, match := range matches {
		want := flagsIn(oldBuild.help(t, match[1]))
		aliases := strings.Fields(strings.ReplaceAll(match[2], ",", " "))
		for _, command := range append(aliases, match[1]) {
			help := newBuild.help(t, command)
			if !strings.Contains(help, "Usage: strata "+match[1]) {
				t.Errorf("strata %s is no longer the command %s", command, match[1])
			}
			wantFeatures(t, "strata "+command, flagsIn(help), want)
		}
	}
}

// addFields adds each field below a JSON value, with its type. A null may become anything. An object's "type" is
// part of its path, so that one kind of block or event can't stand in for another.
func (f features) addFields(path string, value any) {
	f[path] = true
	switch value := value.(type) {
	case nil:
		return
	case []any:
		for _, element := range value {
			f.addFields(path+"[]", element)
		}
	case map[string]any:
		if kind, ok := value["type"].(string); ok {
			path += "(" + kind + ")"
		}
		for name, field := range value {
			f.addFields(path+"."+name, field)
		}
	}
	f[fmt.Sprintf("%s: %T", path, value)] = true
}

// fieldsIn takes a JSON reply or a stream of events. It leaves out keep-alive events, which come only after a silence.
func fieldsIn(t *testing.T, reply string) features {
	t.Helper()
	found := features{}
	if json.Valid([]byte(reply)) {
		found.addFields("", decode[any](t, []byte(reply)))
		return found
	}
	for event := range strings.SplitSeq(strings.TrimSpace(reply), "\n\n") {
		name, data, _ := strings.Cut(event, "data: ")
		if data == "[DONE]" {
			found[data] = true
		} else if !strings.Contains(data, `"progress":`) {
			found.addFields(strings.TrimSpace(name), decode[any](t, []byte(data)))
		}
	}
	return found
}

type sampleRequest struct{ route, name, body string }

// sampleRequests has each route, with each kind of output: text, reasoning, a call and an error, whole and streamed.
func sampleRequests() []sampleRequest {
	const (
		chat      = "POST /v1/chat/completions"
		complete  = "POST /v1/completions"
		responses = "POST /v1/responses"
		messages  = "POST /v1/messages"

		hello    = `"messages": [{"role": "user", "content": "Hello"}], `
		input    = `"input": "Hello", `
		details  = `"return_token_ids": true, `
		streamed = `, "stream": true, "stream_options": {"include_usage": true}`
		noArgs   = `{"type": "object", "additionalProperties": false}`
		function = `"name": "clock", "description": "The time", "parameters": ` + noArgs
		oneCall  = `"tool_choice": "required", "parallel_tool_calls": false, "enable_thinking": false, `
	)
	requests := []sampleRequest{
		{"GET /health", "", ""},
		{"GET /v1/models", "", ""},
		{"GET /v1/models/qwen4exp-tiny", "", ""},
		{"GET /v1/absent", "an error", ""},
		{"POST /v1/messages/count_tokens", "", `{` + hello + `"model": "any"}`},
	}
	for _, route := range []string{chat, complete, responses, messages} {
		requests = append(requests, sampleRequest{route, "an error", `{`})
	}
	for _, r := range []sampleRequest{
		{complete, "text", `"prompt": "Hello", "echo": true, "logprobs": 1, "max_tokens": 4, ` + details},
		{chat, "text", hello + details + `"logprobs": true, "top_logprobs": 1, "enable_thinking": false, ` +
			`"max_tokens": 4, `},
		{chat, "reasoning", hello + `"enable_thinking": true, "max_tokens": 4, `},
		{chat, "a call", hello + oneCall + `"tools": [{"type": "function", "function": {` + function + `}}], ` +
			`"max_tokens": 100, `},
		{responses, "text", input + `"enable_thinking": false, "max_output_tokens": 16, `},
		{responses, "reasoning", input + `"enable_thinking": true, "max_output_tokens": 16, `},
		{responses, "a call", input + oneCall + `"tools": [{"type": "function", ` + function + `}], ` +
			`"max_output_tokens": 100, `},
		{messages, "text", hello + `"max_tokens": 4, `},
		{messages, "reasoning", hello + `"thinking": {"type": "adaptive"}, "max_tokens": 4, `},
		{messages, "a call", hello + `"tools": [{"name": "clock", "input_schema": ` + noArgs + `}], ` +
			`"tool_choice": {"type": "any", "disable_parallel_tool_use": true}, "max_tokens": 100, `},
	} {
		start := `{` + r.body + `"temperature": 0`
		requests = append(requests,
			sampleRequest{r.route, r.name, start + `}`},
			sampleRequest{r.route, r.name + ", streamed", start + streamed + `}`})
	}
	return requests
}

var (
	metricType  = regexp.MustCompile(`(?m)^# TYPE (.*)$`)
	metricLine  = regexp.MustCompile(`(?m)^(\w+)(?:\{(.*)\})? `)
	metricLabel = regexp.MustCompile(`(\w+)="`)
)

// metricsIn finds the metrics, with their types and their labels' names.
func metricsIn(text string) features {
	found := features{}
	for _, match := range metricType.FindAllStringSubmatch(text, -1) {
		found[match[1]] = true
	}
	for _, match := range metricLine.FindAllStringSubmatch(text, -1) {
		for _, label := range metricLabel.FindAllStringSubmatch(match[2], -1) {
			found[match[1]+" by "+label[1]] = true
		}
	}
	return found
}

func TestCompatibilityOfRepliesAndMetrics(t *testing.T) {
	flags := []string{"--model", fixture, "--device", "cpu", "--max-context", "131072", "--ple-io", "direct"}
	before, now := oldBuild.serveFrom(t, t.TempDir(), flags...), newBuild.serveFrom(t, t.TempDir(), flags...)
	for _, r := range sampleRequests() {
		subject := strings.TrimSpace(r.route + " " + r.name)
		wantCode, want := before.exchange(t, r.route, r.body)
		code, got := now.exchange(t, r.route, r.body)
		if code != wantCode || (wantCode == http.StatusOK) == (r.name == "an error") {
			t.Errorf("%s: %d %s, and from the release %d %s", subject, code, got, wantCode, want)
		}
		wantFeatures(t, subject, fieldsIn(t, got), fieldsIn(t, want))
	}

	_, want := before.exchange(t, "GET /metrics", "")
	_, got := now.exchange(t, "GET /metrics", "")
	wantFeatures(t, "GET /metrics", metricsIn(got), metricsIn(want))
	wantFeatures(t, "GET /status", busyStatusFields(t, now), busyStatusFields(t, before))
}

// busyStatusFields looks at /status during an answer, until it lists both a request and a wait.
func busyStatusFields(t *testing.T, s *server) features {
	t.Helper()
	stream := s.endless(t)
	defer stream.Close()
	var found features
	s.reaches(func() bool {
		_, status := s.exchange(t, "GET /status", "")
		found = fieldsIn(t, status)
		return found[".requests.active[]"] && found[".waits[]"]
	})
	return found
}
