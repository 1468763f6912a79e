//go:build unix

package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// otherFixture has another architecture and vocabulary, and no place for tools.
var otherFixture = must(filepath.Abs("../testdata/llama-tiny/model.gguf"))

// send makes a request such as "POST /load", with headers such as "Origin: null". Any goroutine may call it.
func (s *server) send(ctx context.Context, route, body string, headers ...string) (*http.Response, error) {
	method, path, _ := strings.Cut(route, " ")
	request := must(http.NewRequestWithContext(ctx, method, s.url+path, strings.NewReader(body)))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
		if name == "Host" {
			request.Host = value
		}
	}
	return http.DefaultClient.Do(request)
}

// wantReply checks a response's status, and that its body has a text. Any goroutine may call it.
func (s *server) wantReply(t *testing.T, route, body string, status int, text string, headers ...string) []byte {
	t.Helper()
	response, err := s.send(t.Context(), route, body, headers...)
	if err != nil {
		t.Errorf("%s: %v", route, err)
		return nil
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status || !strings.Contains(string(reply), text) {
		t.Errorf("%s %.200s %q: got %d %.900s %v, want %d with %q",
			route, body, headers, response.StatusCode, reply, err, status, text)
	}
	return reply
}

func naming(model string) string {
	return string(must(json.Marshal(map[string]string{"model": model})))
}

func (s *server) unload(t *testing.T) {
	t.Helper()
	s.wantReply(t, "POST /unload", "", http.StatusOK, `"status":"unloaded"`)
}

func (s *server) load(t *testing.T, model string) {
	t.Helper()
	s.wantReply(t, "POST /load", naming(model), http.StatusOK, `"status":"ok"`)
}

// lifeStatus is what /status says of loading and unloading.
type lifeStatus struct {
	Status string
	Idle   float64 `json:"idle_unload_s"`
	Model  struct {
		Name, Path string
		Context    int
		Tools      bool
		Loaded     int `json:"loaded_bytes"`
	}
	Engine      struct{ PID, Restarts int }
	Requests    struct{ Running, Queued int }
	Tokens      struct{ Prompt, Cached, Generated int }
	Speculation struct{ Drafted int }
}

func (s *server) life(t *testing.T) lifeStatus {
	t.Helper()
	return decode[lifeStatus](t, s.wantReply(t, "GET /status", "", http.StatusOK, ""))
}

func (s *server) wantState(t *testing.T, status, model string) lifeStatus {
	t.Helper()
	got := s.life(t)
	if got.Status != status || got.Model.Name != model {
		t.Fatalf("got %+v, want %s to be %s", got, model, status)
	}
	return got
}

// said waits until the log has had a text so many times.
func (s *server) said(t *testing.T, text string, times int) {
	t.Helper()
	if !s.reaches(func() bool { return strings.Count(s.stderr.String(), text) >= times }) {
		t.Fatalf("the server never said %q", text)
	}
}

// inBackground returns a function that waits for the work, as the end of the test does too.
func inBackground(t *testing.T, work func()) (wait func()) {
	t.Helper()
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	t.Cleanup(func() { <-done })
	return func() { <-done }
}

// eventLines reads a streamed response.
type eventLines struct{ *bufio.Scanner }

func (s *server) openStream(t *testing.T, body string) eventLines {
	t.Helper()
	const route = "POST /v1/completions"
	response := must(s.send(t.Context(), route, body)) //nolint:bodyclose // when the test ends
	t.Cleanup(func() { response.Body.Close() })
	if response.StatusCode != http.StatusOK || response.Header.Get("Content-Type") != "text/event-stream" {
		t.Fatalf("%s: got %s, %v", route, response.Status, response.Header)
	}
	return eventLines{bufio.NewScanner(response.Body)}
}

// until returns the next line that has a text.
func (l eventLines) until(t *testing.T, text string) string {
	t.Helper()
	var last string
	for l.Scan() {
		if strings.Contains(l.Text(), text) {
			return l.Text()
		}
		if l.Text() != "" {
			last = l.Text()
		}
	}
	t.Fatalf("the stream has no %q, and ends with %q", text, last)
	return ""
}

const (
	shortCompletion = `{"prompt": "a", "max_tokens": 2, "ignore_eos": true}`
	shortStream     = `{"prompt": "a", "max_tokens": 2, "ignore_eos": true, "stream": true}`
	greeting        = `"messages": [{"role": "user", "content": "Hello"}]`
)

func TestAnUnloadedModelIsDescribedAndLoadedByTheNextRequest(t *testing.T) {
	s := serve(t, fixture, "-c", "777")
	long := fmt.Sprintf(`{"prompt": %q, "max_tokens": 5, "temperature": 0, "ignore_eos": true, "logprobs": 1}`,
		strings.Repeat("one two three ", 30))
	type reply struct {
		Choices json.RawMessage
		Usage   struct {
			Prompt  int `json:"prompt_tokens"`
			Details struct {
				Cached int `json:"cached_tokens"`
			} `json:"prompt_tokens_details"`
		}
	}
	first := decode[reply](t, s.wantReply(t, "POST /v1/completions", long, http.StatusOK, ""))
	count := s.wantReply(t, "POST /v1/messages/count_tokens", "{"+greeting+"}", http.StatusOK, "input_tokens")
	s.unload(t)
	s.wantReply(t, "POST /unload", "{}", http.StatusOK, `{"model":"qwen4exp-tiny","status":"unloaded"}`)

	s.wantReply(t, "GET /health", "", http.StatusOK, "unloaded")
	s.wantReply(t, "GET /v1/models", "", http.StatusOK, `"max_model_len":777`)
	s.wantReply(t, "GET /metrics", "", http.StatusOK, "strata_ready 0\n")
	s.wantReply(t, "GET /metrics", "", http.StatusOK, "strata_generated_tokens_total 5\n")
	s.wantReply(t, "POST /v1/messages/count_tokens", "{"+greeting+"}", http.StatusOK, string(count))
	s.wantReply(t, "POST /v1/completions", `{"prompt": ""}`, http.StatusBadRequest, "prompt")
	got := s.wantState(t, "unloaded", "qwen4exp-tiny")
	if m := got.Model; m.Context != 777 || m.Loaded != 0 || !m.Tools || m.Path != must(filepath.Abs(fixture)) {
		t.Errorf("got %+v", got)
	}

	second := decode[reply](t, s.wantReply(t, "POST /v1/completions", long, http.StatusOK, ""))
	if string(second.Choices) != string(first.Choices) || second.Usage.Details.Cached < first.Usage.Prompt-8 {
		t.Errorf("got %+v %s, after %+v %s", second.Usage, second.Choices, first.Usage, first.Choices)
	}
	got = s.wantState(t, "ok", "qwen4exp-tiny")
	if got.Tokens.Generated != 10 || got.Tokens.Prompt != 2*first.Usage.Prompt || got.Engine.Restarts != 0 {
		t.Errorf("got %+v", got)
	}
	s.unload(t)
	s.wantReply(t, "POST /load", "", http.StatusOK, `{"model":"qwen4exp-tiny","status":"ok"}`)
	s.wantState(t, "ok", "qwen4exp-tiny")
}

func TestUnloadWaitsForAnswersAndRequestsWaitForIt(t *testing.T) {
	s := serve(t, fixture, "-c", "131072", "--threads", "1", "--parallel", "1", "--max-queue", "1")
	inFlight := s.endless(t)
	first := s.life(t).Engine.PID
	unloaded := inBackground(t, func() { s.unload(t) })
	s.said(t, "finishing the requests in flight first", 1)

	late := []eventLines{
		s.openStream(t, shortStream), s.openStream(t, shortStream),
	}
	for _, stream := range late {
		stream.until(t, `"stage":"queued"`)
	}
	s.wantReply(t, "POST /v1/completions", shortCompletion, http.StatusServiceUnavailable, "too many requests")
	before := s.wantState(t, "ok", "qwen4exp-tiny")
	if before.Requests.Running != 1 || before.Requests.Queued != 2 {
		t.Errorf("got %+v", before.Requests)
	}
	for s.life(t).Tokens.Generated < before.Tokens.Generated+5 {
		if !inFlight.Next() {
			t.Fatalf("the answer in flight ended: %v", inFlight.Err())
		}
	}

	inFlight.Close()
	unloaded()
	for _, stream := range late {
		stream.until(t, `"finish_reason":"length"`)
	}
	if second := s.wantState(t, "ok", "qwen4exp-tiny").Engine.PID; second == first {
		t.Error("the first engine is still there")
	}
}

func TestIdleUnload(t *testing.T) {
	upstream := fmt.Sprintf(`{"args": ["--native", %q], "idle_unload_s": 0.3}`, must(filepath.Abs(fixture)))
	s := serve(t, "--config", writeFile(t, filepath.Join(t.TempDir(), "c.json"), []byte(upstream)), "-c", "131072")
	isUnloaded := func() bool { // none of these counts as a use
		s.get(t, "/health")
		s.get(t, "/metrics")
		s.get(t, "/v1/models")
		return s.life(t).Status == "unloaded"
	}
	for range 2 {
		if !s.reaches(isUnloaded) {
			t.Fatal("the server ended")
		}
		wantReferenceTokens(t, s)
	}
	if got := s.life(t).Idle; got != 0.3 {
		t.Errorf("idle_unload_s is %v", got)
	}
}

// copyFixture puts the fixture's shards in a folder of their own, and returns the first.
func copyFixture(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, tableShard), must(os.ReadFile(fixtureDir+tableShard)))
	return writeFile(t, filepath.Join(dir, firstShard), must(os.ReadFile(fixture)))
}

// withUnknownArchitecture returns a model whose header the server accepts, and the engine refuses.
func withUnknownArchitecture(model []byte) []byte {
	return []byte(strings.Replace(string(model), "qwen4exp", "mamba9xl", 1))
}

func TestAFailedReloadFailsItsRequestsOnly(t *testing.T) {
	path, good := copyFixture(t), must(os.ReadFile(fixture))
	s := serve(t, path, "-c", "777")
	s.unload(t)
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	s.wantReply(t, "POST /v1/completions", shortCompletion, http.StatusServiceUnavailable, firstShard)
	s.openStream(t, shortStream).until(t, "the model could not be loaded")
	writeFile(t, path, withUnknownArchitecture(good))
	s.wantReply(t, "POST /load", "", http.StatusServiceUnavailable, "mamba9xl")
	if got := s.wantState(t, "unloaded", "qwen4exp-tiny"); got.Model.Context != 777 {
		t.Errorf("got %+v", got)
	}
	writeFile(t, path, good)
	wantReferenceTokens(t, s)
}

func TestAModelThatWasReplacedGetsNoTokensOfTheOld(t *testing.T) {
	path := writeFile(t, filepath.Join(t.TempDir(), "model.gguf"), must(os.ReadFile(otherFixture)))
	s := serve(t, path)
	s.unload(t)
	writeFile(t, path, must(os.ReadFile("../testdata/qwen35-tiny/model.gguf")))
	s.wantReply(t, "POST /v1/completions", shortCompletion, http.StatusServiceUnavailable, "its file has changed")
	if got := s.life(t); got.Tokens.Prompt != 0 {
		t.Errorf("got %+v", got)
	}
	const route, fields = "POST /v1/completions", `"prompt": "Hello there", "temperature": 0, "logprobs": 1`
	if got, want := s.steadyReply(t, route, fields), serve(t, path).steadyReply(t, route, fields); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestStopLetsAnswersFinish(t *testing.T) {
	s := serve(t, fixture, "-c", "131072", "--threads", "1", "--drain-s", "300")
	inFlight := s.endless(t)
	s.wantReply(t, "POST /stop", "", http.StatusOK, fmt.Sprintf(`{"pid":%d,"status":"stopping"}`, s.cmd.Process.Pid))
	s.said(t, "finishing the requests in flight", 1)
	s.wantReply(t, "GET /health", "", http.StatusServiceUnavailable, "draining")
	for before := s.life(t).Tokens.Generated; s.life(t).Tokens.Generated < before+5; {
		if !inFlight.Next() {
			t.Fatalf("the answer in flight ended: %v", inFlight.Err())
		}
	}
	inFlight.Close()
	if code := s.wait(); code != 0 {
		t.Errorf("exit status %d", code)
	}
}
