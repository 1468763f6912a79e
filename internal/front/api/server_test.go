package api_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"strata/internal/contract"
	"strata/internal/front/api"
	"strata/internal/front/api/apitest"
	"strata/internal/front/generate"
	"strata/internal/front/models"
	"strata/internal/sys/progress"
)

// plain is the smallest protocol: POST /say streams a completion's token ids as named events.
type plain struct{}

func (plain) ErrorBody(e *api.Error) any            { return e }
func (plain) Fail(e *api.Error) []api.Event         { return []api.Event{{Name: "error", Data: e}} }
func (plain) KeepAlive(p *api.Progress) []api.Event { return []api.Event{{Name: "wait", Data: p}} }

type relay struct{ *api.Stream }

func (r relay) Step(s generate.Step) error { return r.Send(api.Event{Name: "token", Data: s.Token.ID}) }
func (r relay) End(generate.Outcome) error {
	return r.Finish(func() []api.Event { return []api.Event{{Name: "end", Data: api.Literal("bye")}} })
}

func sayHandler(x *api.Exchange) error {
	var request struct{ Panic bool }
	if err := x.Decode(&request); err != nil {
		return err
	}
	m, err := x.Model()
	if err != nil {
		return err
	}
	job, err := m.Complete([]int32{1, 2, 3}, generate.Options{})
	if err != nil {
		return err
	}
	stream := x.Stream(plain{})
	_, err = x.Run([]*generate.Job{job}, func(int) api.Listener {
		if request.Panic {
			panic("a bug")
		}
		return relay{stream}
	})
	return err
}

type fixture struct {
	*apitest.Client
	server *api.Server
	slot   models.Slot
	model  *generate.Model
	engine *apitest.Engine
	log    bytes.Buffer // to be read after Shutdown
}

func startWithoutModel(t *testing.T, o api.Options, script apitest.Script) *fixture {
	t.Helper()
	f := new(fixture)
	o.Protocol = plain{}
	o.Log = slog.New(slog.NewTextHandler(&f.log, nil))
	o.Models = &f.slot
	f.server = api.NewServer(o)
	f.server.Handle(http.MethodPost, "/say", plain{}, sayHandler)
	f.model, f.engine = apitest.NewModel(t, script, nil)
	f.Client = apitest.Serve(t, f.server)
	return f
}

func start(t *testing.T, o api.Options, script apitest.Script) *fixture {
	t.Helper()
	f := startWithoutModel(t, o, script)
	f.slot.Set(f.model)
	return f
}

func wantStatus(t *testing.T, r *apitest.Response, status int) string {
	t.Helper()
	body := r.Body()
	if r.Status != status {
		t.Errorf("got status %d, want %d: %s", r.Status, status, body)
	}
	return body
}

func last(events []apitest.Event) apitest.Event { return events[len(events)-1] }

func TestLifeCycle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startWithoutModel(t, api.Options{}, apitest.Script{Text: "ab"})
		wantStatus(t, f.Do("GET /health", ""), 503)
		apitest.MatchJSON(t, wantStatus(t, f.Do("GET /status", ""), 200), `{"status":"loading","device":"cpu"}`)
		early := f.Do("POST /say", "{}")
		wantStatus(t, early, 503)
		if early.Header.Get("Retry-After") == "" {
			t.Error("a 503 has no Retry-After")
		}

		f.engine.Loading.Store(true)
		time.AfterFunc(time.Second, func() { f.slot.Set(f.model) })
		if e := last(f.Do("POST /say", "{}").Events()); e.Name != "end" || e.Data != "bye" {
			t.Errorf("a request just ahead of the model ended with %+v", e)
		}
		wantStatus(t, f.Do("GET /health", ""), 503)

		f.engine.Loading.Store(false)
		wantStatus(t, f.Do("GET /health", ""), 200)
		wantStatus(t, f.Do("HEAD /health", ""), 200)
		apitest.MatchJSON(t, wantStatus(t, f.Do("GET /status", ""), 200), fmt.Sprintf(`{
			"status":"ok", "device":"cpu (scripted)", "model":{"name":"scripted","context":4096},
			"engine":{"pid":0,"restarts":0}, "tokens":{"generated":%d},
			"experts":{"vram_hits":0,"vram_misses":0}, "speculation":{"drafted":0,"accepted":0}}`,
			len(f.model.Text.Tokenizer.Encode("ab"))+1))
	})
}

func TestAccess(t *testing.T) {
	for _, c := range []struct {
		key, route string
		headers    []string
		want       int
	}{
		{"secret", "POST /say", nil, 401},
		{"secret", "POST /say", []string{"Authorization: Bearer secre"}, 401},
		{"secret", "POST /say", []string{"Authorization: Basic secret"}, 401},
		{"secret", "POST /say", []string{"Authorization: Bearer secret"}, 200},
		{"secret", "POST /say", []string{"Authorization: bearer secret"}, 200},
		{"secret", "POST /say", []string{"Authorization: Bearer dummy", "x-api-key: secret"}, 200},
		{
			"secret", "POST /say", []string{"x-api-key: secret", "Host: desk.example", "Origin: https://app.example"},
			200,
		},
		{"secret", "GET /status", nil, 401},
		{"secret", "GET /nowhere", nil, 401},
		{"secret", "GET /health", nil, 200},
		{"", "POST /say", []string{"Authorization: Bearer dummy"}, 200},
		{"", "POST /say", []string{"Host: localhost:8080"}, 200},
		{"", "POST /say", []string{"Host: [::1]:8080"}, 200},
		{"", "POST /say", []string{"Host: host.docker.internal:8080"}, 200},
		{"", "POST /say", []string{"Host: Desk:8080"}, 200},
		{"", "POST /say", []string{"Origin: http://127.0.0.1:8080"}, 200},
		{"", "POST /say", []string{"Origin: https://page.example", "Content-Type: text/plain"}, 403},
		{"", "POST /say", []string{"Origin: http://127.0.0.1:3000"}, 403},
		{"", "POST /say", []string{"Origin: null"}, 403},
		{"", "POST /say", []string{"Sec-Fetch-Site: cross-site"}, 403},
		{
			"", "POST /say",
			[]string{"Host: page.example:8080", "Origin: http://page.example:8080", "Sec-Fetch-Site: same-origin"}, 403,
		},
		{"", "GET /status", []string{"Host: localhost.page.example"}, 403},
	} {
		t.Run(fmt.Sprint(c.key, c.route, c.headers), func(t *testing.T) {
			f := start(t, api.Options{APIKey: c.key, Host: "desk"}, apitest.Script{})
			wantStatus(t, f.Do(c.route, "{}", c.headers...), c.want)
			if c.want != 200 && len(f.engine.Requests()) > 0 {
				t.Error("a refused request reached the engine")
			}
			f.Shutdown()
			if strings.Contains(f.log.String(), "secre") {
				t.Errorf("the key is in the log: %s", &f.log)
			}
		})
	}
}

func TestBadRequests(t *testing.T) {
	huge := strings.Repeat(" ", api.MaxBodyBytes) + "{}"
	for _, c := range []struct {
		route, body string
		headers     []string
		status      int
		message     string
	}{
		{"GET /nowhere", "", nil, 404, "/say"},
		{"GET /say", "", nil, 405, "takes POST"},
		{"POST /health", "", nil, 405, "takes GET"},
		{"POST /say", "", nil, 400, "must be a JSON object"},
		{"POST /say", "null", nil, 400, "must be a JSON object"},
		{"POST /say", `{"a":`, nil, 400, "not valid JSON"},
		{"POST /say", `{} {}`, nil, 400, "not valid JSON"},
		{"POST /say", `{"a":` + strings.Repeat("[", 100000), nil, 400, "not valid JSON"},
		{"POST /say", "{}", []string{"Content-Encoding: gzip"}, 415, "compressed"},
		{"POST /say", huge, nil, 413, "32 MiB"},
		{"POST /say", huge, []string{"Transfer-Encoding: chunked"}, 413, "32 MiB"},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := start(t, api.Options{}, apitest.Script{})
			body := wantStatus(t, f.Do(c.route, c.body, c.headers...), c.status)
			if !strings.Contains(body, c.message) {
				t.Errorf("%s %.20q: got %s, want it to say %q", c.route, c.body, body, c.message)
			}
			time.Sleep(time.Second) // net/http lingers before it closes on an unread body
		})
	}
}

func TestSlowStreamIsNeverSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, api.Options{}, apitest.Script{Text: "a", Delay: 10 * time.Minute})
		asked := time.Now()
		response := f.Do("POST /say", "{}")
		if waited := time.Since(asked); waited > 0 {
			t.Errorf("the headers took %v", waited)
		}
		events := response.Events()
		for _, e := range events {
			if e.Waited > 5*time.Second {
				t.Fatalf("silent for %v before %+v", e.Waited, e)
			}
		}
		if last(events).Name != "end" {
			t.Errorf("the stream ended with %+v", last(events))
		}
	})
}

func TestLostClientStopsTheWork(t *testing.T) {
	for name, leave := range map[string]func(*apitest.Response){
		"hangs up":      (*apitest.Response).HangUp,
		"stops reading": func(*apitest.Response) { time.Sleep(2 * time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := start(t, api.Options{}, apitest.Script{Text: "a", Delay: time.Hour})
				response := f.Do("POST /say", "{}")
				synctest.Wait()
				if f.engine.Status().Running != 1 {
					t.Fatal("the request is not running")
				}
				leave(response)
				synctest.Wait()
				if f.engine.Status().Running != 0 {
					t.Error("the request is still running")
				}
				f.Shutdown()
				if !strings.Contains(f.log.String(), "status=499") {
					t.Errorf("the log has no hang-up: %s", &f.log)
				}
			})
		})
	}
}

func TestStreamsEndWithTheirError(t *testing.T) {
	t.Run("engine", func(t *testing.T) {
		f := start(t, api.Options{}, apitest.Script{Text: "a", Err: errors.New("the logits are not finite")})
		apitest.MatchJSON(t, last(f.Do("POST /say", "{}").Events()).Data,
			`{"Status":500,"Message":"the logits are not finite"}`)
	})
	t.Run("panic", func(t *testing.T) {
		f := start(t, api.Options{}, apitest.Script{})
		apitest.MatchJSON(t, last(f.Do("POST /say", `{"panic":true}`).Events()).Data,
			`{"Status":500,"Message":"internal error: a bug"}`)
		wantStatus(t, f.Do("POST /say", "{}"), 200)
	})
	t.Run("shutdown", func(t *testing.T) {
		f := start(t, api.Options{}, apitest.Script{Delay: time.Hour})
		response := f.Do("POST /say", "{}")
		go f.Shutdown()
		apitest.MatchJSON(t, last(response.Events()).Data, `{"Status":503,"Message":"the engine is shutting down"}`)
	})
}

func TestOneLogLineForEachRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, api.Options{}, apitest.Script{Text: "123", Delay: time.Second / 4})
		f.Do("GET /health", "").Body()
		f.Do("POST /say", "{}").Events()
		f.Shutdown()
		// Two uncached prompt tokens in a quarter of a second, then a token every quarter.
		want := `msg="POST /say" status=200 took=1s ` +
			"prompt=3 cached=1 generated=4 prompt_tok/s=8.0 decode_tok/s=4.0\n"
		if got := f.log.String(); strings.Count(got, "\n") != 1 || !strings.HasSuffix(got, want) {
			t.Errorf("got  %swant %s", got, want)
		}
	})
}

func TestStatusAndMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, api.Options{}, apitest.Script{Text: "123", Delay: time.Second / 4})
		f.Do("POST /say", "{}").Events()
		f.engine.Report(func(s *contract.Status) {
			s.PID, s.Restarts = 77, 2
			s.Queued = 3
			s.Drafted, s.Accepted = 10, 6
			s.Table.Reads = 430
			s.Requests = []contract.Progress{{ID: 9, Stage: contract.Decode, Generated: 4}}
			s.Waits = []progress.State{{Kind: progress.Drive, Stage: "reading", Unit: "rows", Done: 1, Total: 2}}
		})
		synctest.Wait()
		apitest.MatchJSON(t, f.Do("GET /status", "").Body(), `{
			"engine":{"pid":77,"restarts":2}, "speculation":{"drafted":10,"accepted":6},
			"table":{"reads":430}, "plan":[],
			"waits":[{"kind":"drive","stage":"reading","unit":"rows","done":1,"total":2}],
			"requests":{"queued":3, "active":[{"id":9,"stage":"answering","generated":4}],
				"recent":[{"api":"/say","status":200,"prompt_tokens":3,"cached_tokens":1,"generated_tokens":4,
					"first_token_s":0.25,"prompt_tps":8,"decode_tps":4}]}}`)
		metrics := wantStatus(t, f.Do("GET /metrics", ""), 200)
		for _, line := range []string{
			`requests_total{route="/say",status="200"} 1`, "requests_queued 3", "engine_restarts_total 2",
			"table_reads_total 430",
			"accepted_tokens_total 6", "time_to_first_token_seconds_sum 0.25", "decode_tokens_per_second_sum 4",
		} {
			if !strings.Contains(metrics, "\nstrata_"+line+"\n") {
				t.Errorf("/metrics lacks %s", line)
			}
		}
	})
}

func TestCORSIsOptIn(t *testing.T) {
	const trusted, allow = "https://app.example", "Access-Control-Allow-Origin"
	for _, key := range []string{"", "secret"} {
		f := start(t, api.Options{APIKey: key, Origins: []string{trusted}}, apitest.Script{})
		for origin, want := range map[string]string{trusted: trusted, "https://page.example": ""} {
			preflight := f.Do("OPTIONS /say", "", "Origin: "+origin, "Access-Control-Request-Method: POST")
			post := f.Do("POST /say", "{}", "Origin: "+origin, "x-api-key: "+key)
			if preflight.Header.Get(allow) != want || post.Header.Get(allow) != want ||
				want != "" && (preflight.Status != 204 || post.Status != 200) {
				t.Errorf("%s got %d %v, then %d %v",
					origin, preflight.Status, preflight.Header, post.Status, post.Header)
			}
			preflight.Body()
			post.Body()
		}
	}
}

func TestPageNeedsNoKey(t *testing.T) {
	page := http.NewServeMux()
	page.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "the page") })
	f := start(t, api.Options{APIKey: "secret", Page: page}, apitest.Script{})
	if body := wantStatus(t, f.Do("GET /", ""), 200); body != "the page" {
		t.Errorf("got %q", body)
	}
	wantStatus(t, f.Do("GET /metrics", ""), 401)
	apitest.MatchJSON(t, wantStatus(t, f.Do("GET /nowhere", "", "x-api-key: secret"), 404), `{"Code":"unknown_url"}`)
}

func TestDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, api.Options{}, apitest.Script{Text: "1", Delay: time.Second})
		inFlight := f.Do("POST /say", "{}")
		var drained atomic.Bool
		go func() {
			f.server.Drain(t.Context())
			drained.Store(true)
		}()
		synctest.Wait()
		apitest.MatchJSON(t, wantStatus(t, f.Do("GET /health", ""), 503), `{"status":"draining"}`)
		wantStatus(t, f.Do("POST /say", ""), 503)
		if drained.Load() || last(inFlight.Events()).Name != "end" {
			t.Error("the request in flight was not waited for")
		}
		synctest.Wait()
		if !drained.Load() {
			t.Error("draining did not end")
		}
	})
}
