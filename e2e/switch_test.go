//go:build unix

package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestSwitchChoosesAmongWhatIsHere(t *testing.T) {
	h := newCatalogueHub(t)
	finishes(t, h.command("pull", catalogued), 0, "ready")
	// Without its draft layer, a start of this release would ask the hub.
	drafts := must(filepath.Glob(filepath.Join(h.home, ".cache/huggingface/hub/*/snapshots/*/MTP/*.gguf")))
	if len(drafts) != 1 || os.Remove(drafts[0]) != nil {
		t.Fatalf("the draft layers are %v", drafts)
	}
	h.mu.Lock()
	clear(h.commits)
	h.mu.Unlock()

	s := mustServe(t, h.command("serve", otherFixture))
	type local struct {
		Name    string
		Bytes   int64
		Current bool
	}
	wantLocal := func(current string) {
		t.Helper()
		got := decode[struct{ Models []local }](t, s.wantReply(t, "GET /models/local", "", http.StatusOK, "")).Models
		isRight := func(m local, name string) bool {
			return m.Name == name && m.Bytes > 0 && m.Current == (name == current)
		}
		if !slices.EqualFunc(got, []string{catalogued, "model"}, isRight) {
			t.Errorf("got %+v, want %s as the current one", got, current)
		}
	}
	wantLocal("model")
	for _, absent := range []string{"qwen3.8-flash-next:iq3_xxs", "some/repository", fixture, "/absent.gguf"} {
		s.wantReply(t, "POST /load", naming(absent), http.StatusNotFound, "model_not_found")
	}
	s.wantReply(t, "POST /load", `{"model": 1}`, http.StatusBadRequest, "model holds a JSON number")
	s.wantState(t, "ok", "model")

	s.load(t, "Qwen3.8-Flash-Next")
	wantLocal(catalogued)
	wantReferenceTokens(t, s)
	s.wantReply(t, "POST /v1/completions", `{"model": "model", "prompt": "a"}`, http.StatusOK, catalogued)
	s.load(t, "model")
	wantLocal("model")
	s.load(t, catalogued)
	stopServer(t, s)
	h.mu.Lock()
	if len(h.commits) > 0 {
		t.Errorf("the hub was asked for %v", h.commits)
	}
	h.mu.Unlock()

	offline := func(args ...string) *server {
		cmd := h.command(args...)
		cmd.Env = append(cmd.Env, "HF_HUB_OFFLINE=1")
		return mustServe(t, cmd)
	}
	finishes(t, h.command("run", "--local", otherFixture, "Hello", "--max-tokens", "1"), 0, "")
	offline("serve").wantState(t, "ok", catalogued)
}

func TestAModelKeepsItsOwnFiles(t *testing.T) {
	s := serve(t, fixture, "--mtp", fixtureDir+"mtp-qwen4exp-tiny.gguf", "--ple-gguf", fixtureDir+tableShard)
	weights := func() int { return s.life(t).Model.Loaded }
	withDraft := weights()
	s.load(t, otherFixture) // which would refuse either file
	s.wantReply(t, "POST /v1/completions", shortCompletion, http.StatusOK, `"model":"model"`)
	s.load(t, copyFixture(t))
	if got := weights(); got >= withDraft {
		t.Errorf("a copy has %d bytes of weights, and the model with its draft layer %d", got, withDraft)
	}
	s.wantReply(t, "GET /models/local", "", http.StatusOK, `"current":true,"name":"qwen4exp-tiny (2)"`)
	for _, name := range []string{"qwen4exp-tiny", must(filepath.Abs(fixtureDir + tableShard))} {
		s.load(t, name)
		if got := weights(); got != withDraft {
			t.Errorf("%s came back with %d bytes of weights, not %d", name, got, withDraft)
		}
		s.load(t, "model")
	}
}

func TestARemovedModelIsNoLongerOffered(t *testing.T) {
	removed := copyFixture(t)
	s := serve(t, removed)
	s.load(t, otherFixture)
	s.wantReply(t, "GET /models/local", "", http.StatusOK, "qwen4exp-tiny")
	if err := os.Remove(removed); err != nil {
		t.Fatal(err)
	}
	if list := s.wantReply(t, "GET /models/local", "", http.StatusOK, "model"); bytes.Contains(list, []byte("tiny")) {
		t.Errorf("got %s", list)
	}
}

func TestASwitchDoesNotSpoilTheNextStart(t *testing.T) {
	flags := []string{"--state-dir", t.TempDir(), "--mtp", fixtureDir + "mtp-qwen4exp-tiny.gguf"}
	stopServer(t, serve(t, append(flags, fixture)...))
	s := serve(t, flags...)
	s.load(t, otherFixture)
	stopServer(t, s)
	serve(t, flags...).wantState(t, "ok", "qwen4exp-tiny")
}

func TestAFailedSwitchGoesBack(t *testing.T) {
	state, refused := t.TempDir(), copyFixture(t)
	writeFile(t, refused, withUnknownArchitecture(must(os.ReadFile(fixture))))
	s := serve(t, fixture, "--state-dir", state)
	engine := s.life(t).Engine.PID
	text := writeFile(t, filepath.Join(t.TempDir(), "text.gguf"), []byte(strings.Repeat("hello ", 99)))
	s.wantReply(t, "POST /load", naming(text), http.StatusServiceUnavailable, "so qwen4exp-tiny stays")
	if s.life(t).Engine.PID != engine {
		t.Error("the engine was stopped for a file that is no model")
	}
	s.wantReply(t, "POST /load", naming(refused), http.StatusServiceUnavailable, "mamba9xl")
	s.wantState(t, "ok", "qwen4exp-tiny")
	wantReferenceTokens(t, s)

	s.unload(t)
	s.wantReply(t, "POST /load", naming(refused), http.StatusServiceUnavailable, "mamba9xl")
	s.wantState(t, "unloaded", "qwen4exp-tiny")
	wantReferenceTokens(t, s)
	stopServer(t, s)
	wantReferenceTokens(t, serve(t, "--state-dir", state))
}

func TestRequestsDuringASwitchGoToTheModelThatComesOfIt(t *testing.T) {
	refused := copyFixture(t)
	writeFile(t, refused, withUnknownArchitecture(must(os.ReadFile(fixture))))
	s := serve(t, fixture, "-c", "131072", "--threads", "1", "--temperature", "0")
	asks := []func(*testing.T, *server, sdkRequest) (sdkAnswer, error){askChat, askResponses, askMessages}
	request := sdkRequest{prompt: "Hello", key: apiKey, limit: 16, streamed: true}

	for round, c := range []struct {
		target, served string
		status         int
	}{
		{refused, "qwen4exp-tiny", http.StatusServiceUnavailable},
		{must(filepath.Abs("../testdata/qwen3-tiny/model.gguf")), "model", http.StatusOK},
	} {
		inFlight := s.endless(t)
		waits := []func(){inBackground(t, func() { s.wantReply(t, "POST /load", naming(c.target), c.status, "") })}
		s.said(t, "finishing the requests in flight first", round+1)
		answers := make([]sdkAnswer, len(asks))
		for i, ask := range asks {
			waits = append(waits, inBackground(t, func() {
				var err error
				if answers[i], err = ask(t, s, request); err != nil {
					t.Errorf("API %d: %v", i, err)
				}
			}))
		}
		s.reaches(func() bool { return s.life(t).Requests.Queued == len(asks) || t.Failed() })
		good := s.openStream(t, shortStream)
		bad := s.openStream(t, `{"prompt": [999999], "stream": true}`)
		if line := good.until(t, `"stage":"queued"`); !strings.HasPrefix(line, ": ") {
			t.Errorf("the keep-alive is %q", line)
		}
		s.wantReply(t, "POST /v1/messages/count_tokens", "{"+greeting+"}", http.StatusOK, "input_tokens")
		s.wantReply(t, "GET /v1/models", "", http.StatusOK, "qwen4exp-tiny")

		inFlight.Close()
		for _, wait := range waits {
			wait()
		}
		good.until(t, fmt.Sprintf(`"model":%q`, c.served))
		good.until(t, "[DONE]")
		bad.until(t, `data: {"error":{"message":"prompt holds the token id 999999`)
		for i, ask := range asks {
			if want := must(ask(t, s, request)); answers[i] != want {
				t.Errorf("API %d: got %+v, and afterwards %+v", i, answers[i], want)
			}
		}
	}
}

func TestTheCommandsAreGuarded(t *testing.T) {
	routes := []string{"POST /unload", "POST /load", "POST /stop", "GET /models/local"}
	keyed := serve(t, otherFixture, "--api-key", apiKey)
	open := serve(t, otherFixture, "--cors-origin", "https://a.test")
	for _, route := range routes {
		keyed.wantReply(t, route, "", http.StatusUnauthorized, "API key")
		open.wantReply(t, route, "", http.StatusForbidden, "the host", "Host: rebound.test")
	}
	for _, route := range routes[:3] {
		open.wantReply(t, route, "{}", http.StatusForbidden, "other sites", "Origin: https://b.test")
		open.wantReply(t, strings.Replace(route, "POST", "GET", 1), "", http.StatusMethodNotAllowed, "takes POST")
	}
	const key = "X-Api-Key: " + apiKey
	path := naming(must(filepath.Abs(fixture)))
	for _, mark := range []string{
		"X-Forwarded-For: 192.0.2.1", "Forwarded: for=192.0.2.1", "Host: desk.lan", "Origin: https://a.test",
	} {
		keyed.wantReply(t, "POST /load", path, http.StatusForbidden, "own PC", key, mark)
		keyed.wantReply(t, "POST /stop", "", http.StatusForbidden, "own PC", key, mark)
		keyed.wantReply(t, "POST /load", naming("model"), http.StatusOK, "ok", key, mark)
	}
	open.wantReply(t, "POST /load", naming("/"+otherFixture), http.StatusForbidden, "own PC") // a share, on Windows
	open.wantReply(t, "POST /load", strings.Repeat(" ", 1<<20), http.StatusBadRequest, "larger than the 64 KiB")
	open.wantState(t, "ok", "model")
	open.wantReply(t, "POST /unload", "", http.StatusOK, "unloaded", "Origin: "+open.url)
}
