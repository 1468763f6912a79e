package api_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"strata/internal/contract"
	"strata/internal/front/api"
	"strata/internal/front/api/apitest"
	"strata/internal/front/chat"
)

const mib = 1 << 20

// allocated returns the bytes that the process allocates while f runs.
func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func repeated(item string, n int) string { return "[" + strings.Repeat(item+",", n-1) + item + "]" }

func TestWhatCannotFitIsRefusedCheaply(t *testing.T) {
	const (
		user       = `{"messages":[{"role":"user","content":"%s"}]}`
		estimate   = "4096 maximum (an estimate"
		bodyValues = "JSON values; the limit is 1048576"
		callValues = "JSON values > 262144 maximum"
	)
	spaces := "a" + strings.Repeat(" ", mib) + "a"
	numbers, objects := `{"a":`+repeated("0", 300_000)+"}", repeated("{}", mib+1)
	for _, c := range []struct{ route, form, filling, want string }{
		{"chat/completions", user, spaces, estimate},
		{"messages", user, spaces, estimate},
		{"responses", `{"input":"%s"}`, spaces, estimate},
		{"completions", `{"prompt":["a","%s"]}`, spaces, estimate},
		{"responses/input_tokens", `{"input":"a","instructions":"%s"}`, strings.Repeat(spaces, 8), estimate},
		{"messages/count_tokens", user, strings.Repeat(spaces, 8), estimate},

		{"chat/completions", `{"messages":%s}`, objects, bodyValues},
		{"messages", `{"messages":[{"role":"user","content":%s}]}`, objects, bodyValues},
		{"responses", `{"input":%s}`, objects, bodyValues},
		{"completions", `{"prompt":%s}`, repeated("0", mib+1), bodyValues},

		{
			"chat/completions", `{"messages":[{"role":"assistant","tool_calls":[{"function":{"arguments":%q}}]}]}`,
			numbers, callValues,
		},
		{
			"messages/count_tokens", `{"messages":[{"role":"assistant","content":[{"type":"tool_use","input":%s}]}]}`,
			numbers, callValues,
		},
		{"responses", `{"input":[{"type":"function_call","arguments":%q}]}`, numbers, callValues},
		{"responses", `{"input":"a","tools":[{"name":"f","parameters":%s}]}`, numbers, callValues},
		{"responses", `{"input":"a","chat_template_kwargs":%s}`, numbers, callValues},
	} {
		client, body := scripted(t, chatWire, apitest.Script{}), fmt.Sprintf(c.form, c.filling)
		var got string
		bytes := allocated(func() { got = wantStatus(t, client.Do("POST /v1/"+c.route, body), 400) })
		apitest.MatchJSON(t, got, `{"error":{"code":"context_length_exceeded"}}`)
		if !strings.Contains(got, "prompt is too long: ") || !strings.Contains(got, c.want) {
			t.Errorf("%s %s: got %s", c.route, c.form, got)
		}
		if most := uint64(8*mib + 16*len(body)); bytes > most {
			t.Errorf("%s %s: %d bytes took %d", c.route, c.form, len(body), bytes)
		}
	}
}

func TestTooMuchTextIsRefusedUndecoded(t *testing.T) {
	c := scripted(t, chatWire, apitest.Script{})
	part := `{"text":"` + strings.Repeat("a", 1000) + `"}`
	body := `{"messages":[{"role":"nobody","content":` + repeated(part, 9000) + "}]}"
	if got := wantStatus(t, c.Do(c.route, body), 400); !strings.Contains(got, "4096 maximum (an estimate") {
		t.Errorf("got %s", got)
	}
}

func TestValuesAreLimitedInAnyField(t *testing.T) {
	c := scripted(t, chatWire, apitest.Script{})
	got := wantStatus(t, c.Do(c.route, `{"messages":[],"stop":`+repeated(`""`, mib)+"}"), 400)
	if !strings.Contains(got, `limit of 1048576 JSON values in its field \"stop\"`) {
		t.Errorf("got %s", got)
	}
}

func TestALongTextThatFitsIsServedAndCountedExactly(t *testing.T) {
	c := scripted(t, messagesWire, apitest.Script{})
	count := func(digits int) (tokens int, body string) {
		body = `{"max_tokens":0,"messages":[{"role":"user","content":"` + strings.Repeat("1", digits) + `"}]}`
		reply := wantStatus(t, c.Do("POST /v1/messages/count_tokens", body), 200)
		return node{apitest.Decode[any](t, reply)}.number("input_tokens"), body
	}
	few, _ := count(1)
	many, body := count(1 + mib)
	if many != few+mib { // each digit is a token
		t.Errorf("got %d and %d tokens", few, many)
	}
	c.engine.SetContext(many)
	wantStatus(t, c.Do(c.route, body), 200)
}

func TestPicturesAreNotKeptDuringTheAnswer(t *testing.T) {
	const size = 3 * mib
	live := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for _, w := range wires {
		synctest.Test(t, func(t *testing.T) {
			c := scripted(t, w, apitest.Script{Delay: time.Hour})
			picture := chat.Message{Role: chat.RoleUser, Parts: []chat.Part{{Media: "image"}}}
			fields := withoutZeros(w.write(question{history: []chat.Message{picture}}))
			fields["stream"] = true
			data := strings.Repeat("A", size)
			body := strings.NewReplacer("data:,", data, `"data":""`, `"data":"`+data+`"`).Replace(encode(fields))
			before := live()
			response := c.Do(w.route, body)
			synctest.Wait()
			if grown := live() - before; response.Status != 200 || len(body) < size || grown > size/2 {
				t.Errorf("%s: status %d, with %d of %d bytes kept", w.name, response.Status, grown, len(body))
			}
			runtime.KeepAlive(body)
		})
	}
}

type blanks struct{}

func (blanks) Read(p []byte) (int, error) { return copy(p, bytes.Repeat([]byte(" "), len(p))), nil }

func TestBodiesShareOneBudget(t *testing.T) {
	const size, large = api.MaxBodyBytes, 8 * mib
	synctest.Test(t, func(t *testing.T) {
		f := start(t, api.Options{}, apitest.Script{})
		proceed := make(chan struct{})
		f.server.Handle(http.MethodPost, "/hold", plain{}, func(x *api.Exchange) error {
			err := x.Decode(new(struct{}))
			<-proceed
			return err
		})
		began := time.Now()
		send := func(path string, size, sent int) <-chan int {
			rest, stalled := io.Pipe()
			if sent == size {
				stalled.Close()
			}
			time.AfterFunc(3*time.Minute, func() { stalled.Close() })
			body := io.MultiReader(io.LimitReader(blanks{}, int64(sent-2)), strings.NewReader("{}"), rest)
			status := make(chan int, 1)
			go func() { status <- f.Upload(path, body, size) }()
			synctest.Wait()
			return status
		}
		want := func(what string, got <-chan int, status int, after time.Duration) {
			if got := <-got; got != status || time.Since(began) != after {
				t.Errorf("%s got %d after %v", what, got, time.Since(began))
			}
		}
		for range 20 { // these have sent little, and so hold little
			send("/say", size, 100)
		}
		for range 3 {
			send("/hold", size, size)
		}
		want("a small body", send("/say", 100, 100), http.StatusOK, 0)
		want("a body with no room", send("/say", large, large), http.StatusServiceUnavailable, 4*time.Minute)
		time.AfterFunc(3*time.Minute, func() { close(proceed) })
		want("a body that waited for room", send("/say", large, large), http.StatusOK, 7*time.Minute)
		time.Sleep(time.Hour)
	})
}

func TestReadingABodyLeavesNoDeadline(t *testing.T) {
	for _, size := range []int{2, 64 << 10} { // the second ends with a whole piece
		synctest.Test(t, func(t *testing.T) {
			f := start(t, api.Options{}, apitest.Script{Delay: 3 * time.Minute})
			for _, headers := range [][]string{nil, {"Transfer-Encoding: chunked"}} {
				events := f.Do("POST /say", "{}"+strings.Repeat(" ", size-2), headers...).Events()
				if last(events).Name != "end" {
					t.Errorf("after %d bytes the stream ended with %+v", size, last(events))
				}
			}
		})
	}
}

func TestAClientThatLeavesBeforeItsTurnCostsNoWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, api.Options{}, apitest.Script{})
		decoded, proceed := 0, make(chan struct{})
		f.server.Handle(http.MethodPost, "/work", plain{}, func(x *api.Exchange) error {
			if err := x.Decode(new(struct{})); err != nil {
				return err
			}
			decoded++
			<-proceed
			return x.Reply(nil)
		})
		body := "{}" + strings.Repeat(" ", mib)
		go f.Upload("/work", strings.NewReader(body), len(body))
		synctest.Wait()
		wantStatus(t, f.Do("POST /say", "{}"), 200) // an ordinary request passes a large one
		f.SendAndHangUp("/work", body)
		synctest.Wait()
		close(proceed)
		f.Shutdown()
		if decoded != 1 || !strings.Contains(f.log.String(), "status=499") {
			t.Errorf("%d requests were decoded: %s", decoded, &f.log)
		}
	})
}

func TestASlowReaderGetsAWholeLargeAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, api.Options{}, apitest.Script{})
		text := strings.Repeat("a", mib)
		f.server.Handle(http.MethodGet, "/whole", plain{}, func(x *api.Exchange) error { return x.Reply(text) })
		if got := f.Do("GET /whole", "").SlowBody(4096); got != `"`+text+`"`+"\n" {
			t.Errorf("got %d bytes", len(got))
		}
	})
}

func TestARequestIsAdmittedOnce(t *testing.T) {
	for route, body := range map[string]string{
		"POST /v1/chat/completions": `{"messages":[{"role":"user","content":"a"}],"n":9}`,
		"POST /v1/completions":      `{"prompt":["a","b","c"],"n":3,"max_tokens":0}`,
	} {
		synctest.Test(t, func(t *testing.T) {
			c := scripted(t, chatWire, apitest.Script{Wait: time.Second, Err: contract.ErrBusy})
			if strings.Contains(route, "chat") {
				wantStatus(t, c.Do(route, body), 503)
				if n := len(c.engine.Requests()); n != 1 {
					t.Errorf("%d jobs of a refused request reached the engine", n)
				}
			}
			c = scripted(t, chatWire, apitest.Script{Text: "ab", Delay: time.Second})
			wantStatus(t, c.Do(route, body), 200)
			var admitted []bool
			for _, r := range c.engine.Requests() {
				admitted = append(admitted, r.Admitted)
			}
			if len(admitted) != 9 || admitted[0] || slices.Contains(admitted[1:], false) {
				t.Errorf("%s: %v", route, admitted)
			}
		})
	}
}

func TestARequestThatKillsEnginesIsNotRetried(t *testing.T) {
	const refusal = `{"error":{"type":"invalid_request_error","code":"invalid_prompt"}}`
	lastEvents := map[string]string{
		"chat":      refusal,
		"messages":  refusal,
		"responses": `{"type":"response.failed","response":{"error":{"code":"invalid_prompt"}}}`,
	}
	for _, w := range wires {
		c := scripted(t, w, apitest.Script{Text: "a", Err: contract.ErrFatalRequest})
		apitest.MatchJSON(t, wantStatus(t, c.send(question{}, false), 400), refusal)
		apitest.MatchJSON(t, last(c.send(question{}, true).Events()).Data, lastEvents[w.name])
	}
}

func TestLongNamesAreCutInErrorsAndTheLog(t *testing.T) {
	f := start(t, api.Options{}, apitest.Script{})
	f.server.Handle(http.MethodGet, "/item/{id}", plain{}, func(x *api.Exchange) error { return x.Reply(nil) })
	long := strings.Repeat("A", 100_000)
	for route, status := range map[string]int{
		"POST /item/%1b" + long: 405, long + " /say": 405, "GET /%1b" + long: 404,
	} {
		if got := wantStatus(t, f.Do(route, ""), status); len(got) > 500 {
			t.Errorf("the error has %d bytes", len(got))
		}
	}
	f.Shutdown()
	if log := f.log.String(); len(log) > 3000 || strings.Contains(log, "\x1b") {
		t.Errorf("the log has %d bytes: %.500q", len(log), log)
	}
}

func TestWorkGrowsNoFasterThanTheRequest(t *testing.T) {
	const n = 2000
	thought := `{"type":"thinking","thinking":"` + strings.Repeat("a", 500) + `"}`
	for route, body := range map[string]string{
		"POST /v1/messages": `{"messages":[{"role":"assistant","content":` + repeated(thought, n) + `},{"role":"x"}]}`,
		"POST /v1/responses": fmt.Sprintf(`{"input":"a","tools":[{"type":"namespace","name":"%s","tools":%s}]}`,
			strings.Repeat("a", 100_000), repeated(`{"name":"f"}`, n)),
	} {
		c := scripted(t, chatWire, apitest.Script{})
		if bytes := allocated(func() { wantStatus(t, c.Do(route, body), 400) }); bytes > 32*mib {
			t.Errorf("%s: %d bytes took %d", route, len(body), bytes)
		}
	}
}
