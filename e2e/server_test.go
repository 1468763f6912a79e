//go:build unix

package e2e

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/ssestream"
)

const apiKey = "test-key"

type server struct {
	*process
	url    string // without /v1
	client openai.Client
}

var announcement = regexp.MustCompile(`at (http://127\.0\.0\.1:\d+)/v1\n`)

// tryServe runs a serve command on a free port, and returns false if it ends without becoming ready.
func tryServe(t *testing.T, cmd *exec.Cmd) (*server, bool) {
	t.Helper()
	cmd.Args = append(cmd.Args, "--port", "0")
	s := &server{process: launch(t, cmd)}
	if !s.reaches(func() bool { return announcement.MatchString(s.stdout.String()) }) {
		return s, false
	}
	s.url = announcement.FindStringSubmatch(s.stdout.String())[1]
	s.client = openai.NewClient(option.WithBaseURL(s.url+"/v1"), option.WithAPIKey(apiKey), option.WithMaxRetries(0))
	return s, true
}

func serve(t *testing.T, flags ...string) *server {
	t.Helper()
	s, ok := tryServe(t, strata(t, append([]string{"serve"}, flags...)...))
	if !ok {
		t.Fatal("the server did not start")
	}
	return s
}

func (s *server) get(t *testing.T, path string) (int, []byte) {
	t.Helper()
	request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, s.url+path, nil))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode, must(io.ReadAll(response.Body))
}

type status struct {
	Device   string
	Engine   struct{ PID, Restarts int }
	Requests struct{ Running, Queued int }
	Tokens   struct{ Generated int }
}

func (s *server) status(t *testing.T) status {
	t.Helper()
	_, body := s.get(t, "/status")
	return decode[status](t, body)
}

// endlessTokens would take the fixture minutes.
const endlessTokens = 100000

// endless returns a stream that has begun to give tokens.
func (s *server) endless(t *testing.T) *ssestream.Stream[openai.Completion] {
	t.Helper()
	params := openai.CompletionNewParams{MaxTokens: openai.Int(endlessTokens)}
	stream := s.client.Completions.NewStreaming(t.Context(), params,
		option.WithJSONSet("prompt", "a"), option.WithJSONSet("ignore_eos", true))
	if !stream.Next() {
		t.Fatal(stream.Err())
	}
	return stream
}

func TestHealthStatusAndModels(t *testing.T) {
	s := serve(t, "--model", fixture, "--max-context", "777")
	if code, body := s.get(t, "/health"); code != http.StatusOK {
		t.Errorf("/health: %d %s", code, body)
	}
	got := s.status(t)
	if !strings.HasPrefix(got.Device, "cpu") || got.Engine.PID <= 0 || got.Engine.PID == s.cmd.Process.Pid {
		t.Errorf("/status: %+v", got)
	}
	models := must(s.client.Models.List(t.Context())).Data
	if len(models) != 1 || models[0].ID != "qwen4exp-tiny" ||
		models[0].JSON.ExtraFields["max_model_len"].Raw() != "777" {
		t.Errorf("/v1/models: %+v", models)
	}
}

func TestClientUnderstandsRefusals(t *testing.T) {
	s := serve(t, "--model", fixture, "--max-context", "64", "--api-key", apiKey)
	for _, c := range []struct {
		key, code, message string
		status             int
	}{
		{apiKey, "context_length_exceeded", "prompt is too long: 65 tokens > 64 maximum", http.StatusBadRequest},
		{"wrong", "invalid_api_key", "API key", http.StatusUnauthorized},
	} {
		_, err := s.client.Completions.New(t.Context(), openai.CompletionNewParams{},
			option.WithJSONSet("prompt", make([]int, 65)), option.WithAPIKey(c.key))
		e, ok := errors.AsType[*openai.Error](err)
		if !ok || e.StatusCode != c.status || e.Code != c.code || !strings.Contains(e.Message, c.message) {
			t.Errorf("got %v, want %+v", err, c)
		}
	}
}

func TestHangUpStopsTheWork(t *testing.T) {
	s := serve(t, "--model", fixture, "--max-context", "131072")
	stream := s.endless(t)
	if got := s.status(t); got.Requests.Running != 1 {
		t.Fatalf("while streaming: %+v", got)
	}
	stream.Close()
	stopped := s.reaches(func() bool { return s.status(t).Requests.Running == 0 })
	if !stopped || s.status(t).Tokens.Generated >= endlessTokens {
		t.Error("the engine finished an answer that nobody was waiting for")
	}
}

func TestSignalsShutDownCleanly(t *testing.T) {
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		s := serve(t, "--model", fixture, "--max-context", "131072", "--drain-s", "0.2")
		stream := s.endless(t)
		if err := s.cmd.Process.Signal(signal); err != nil {
			t.Fatal(err)
		}
		for stream.Next() {
			if reason := stream.Current().Choices[0].FinishReason; reason != "" {
				t.Errorf("%v: the answer finished with %q", signal, reason)
			}
		}
		if err := stream.Err(); err == nil || !strings.Contains(err.Error(), "server_error") {
			t.Errorf("%v: the stream ended with %v, want a server_error event", signal, err)
		}
		if code := s.wait(); code != 0 {
			t.Errorf("%v: exit status %d", signal, code)
		}
	}
}

func TestLastGoodModelIsTheDefault(t *testing.T) {
	state := t.TempDir()
	serve(t, "--state-dir", state, "--model", fixture)
	alone := writeFile(t, filepath.Join(t.TempDir(), firstShard), must(os.ReadFile(fixture)))
	wantFailure(t, tableShard, "serve", "--port", "0", "--state-dir", state, "--model", alone)
	if s := serve(t, "--state-dir", state); !strings.Contains(s.stdout.String(), "qwen4exp-tiny") {
		t.Errorf("got %s", &s.stdout)
	}
}

// wantFailure checks that a command fails with one line, which has the given text.
func wantFailure(t *testing.T, want string, args ...string) {
	t.Helper()
	p := launch(t, strata(t, args...))
	code, message := p.wait(), p.stderr.String()
	if code <= 0 || strings.Count(message, "\n") != 1 || !strings.Contains(message, want) || p.stdout.String() != "" {
		t.Errorf("got status %d and %q, want a failure and one line with %q", code, message, want)
	}
}

func TestBadModels(t *testing.T) {
	good, table := must(os.ReadFile(fixture)), must(os.ReadFile(fixtureDir+tableShard))
	absurd := slices.Concat(good[:8], []byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f}, good[16:])
	pointer := "version https://git-lfs.github.com/spec/v1\noid sha256:" + strings.Repeat("0", 64) + "\nsize 123\n"
	for name, c := range map[string]struct {
		content []byte
		cause   string
	}{
		"empty":        {nil, ""},
		"not GGUF":     {[]byte(strings.Repeat("hello ", 99)), "GGUF"},
		"cut header":   {good[:999], ""},
		"cut tensors":  {good[:len(good)/2], ""},
		"LFS pointer":  {[]byte(pointer), "LFS"},
		"absurd count": {absurd, "tensors"},
		"architecture": {[]byte(strings.Replace(string(good), "qwen4exp", "mamba9xl", 1)), "mamba9xl"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			writeFile(t, filepath.Join(dir, tableShard), table)
			path := writeFile(t, filepath.Join(dir, firstShard), c.content)
			wantFailure(t, firstShard, "serve", "--port", "0", "--model", path)
			wantFailure(t, c.cause, "run", "--local", path, "Hello")
		})
	}
	wantFailure(t, "absent.gguf", "serve", "--port", "0", "--model", "absent.gguf")
	wantFailure(t, "absent.gguf", "serve", "--port", "0", "--model", fixture, "--ple-gguf", "absent.gguf")
}

func TestBadCommandLines(t *testing.T) {
	wantFailure(t, "--frobnicate", "serve", "--frobnicate")
	wantFailure(t, "--device must be", "serve", "--device", "cuda")
	wantFailure(t, "is for `strata serve` to run", "engine")
	wantFailure(t, "nothing to answer", "run", "--local", fixture)
}

func listen(t *testing.T) (l net.Listener, port string) {
	t.Helper()
	l = must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	return l, strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}

func TestPortInUseIsFoundBeforeTheModel(t *testing.T) {
	taken, port := listen(t)
	defer taken.Close()
	wantFailure(t, "port "+port+" is already in use", "serve", "--port", port, "--model", "absent.gguf")
}

func TestAnswersAndStopsDuringADownload(t *testing.T) {
	var asked atomic.Bool
	silentHub := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		asked.Store(true)
		<-r.Context().Done()
	}))
	t.Cleanup(silentHub.Close)
	free, port := listen(t)
	free.Close()
	cmd := strata(t, "serve", "--port", port, "--model", "some/model")
	cmd.Env = append(cmd.Env, "HF_HUB_OFFLINE=0", "HF_ENDPOINT="+silentHub.URL)
	s := &server{process: launch(t, cmd), url: "http://127.0.0.1:" + port}
	if !s.reaches(asked.Load) {
		t.Fatal("the server did not ask the hub")
	}
	if code, body := s.get(t, "/health"); code != http.StatusServiceUnavailable {
		t.Errorf("/health: %d %s", code, body)
	}
	if err := cmd.Process.Signal(os.Interrupt); err != nil || s.wait() != 0 {
		t.Errorf("Ctrl-C: %v, exit status %d", err, s.wait())
	}
}
