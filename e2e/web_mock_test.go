//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
)

// stagedServer serves the real program's page, with a status and answers of the test's choosing.
type stagedServer struct {
	url      string
	status   atomic.Pointer[func() string]
	requests chan []byte   // the bodies of chat requests
	events   chan string   // the data of the answer's events; "" cuts the stream
	hangUps  chan struct{} // one for each answer that the page gave up
}

// stagePage opens a stagedServer's page in a new browser.
func stagePage(t *testing.T) (tab, *stagedServer) {
	t.Helper()
	s := &stagedServer{requests: make(chan []byte, 8), events: make(chan string, 8), hangUps: make(chan struct{}, 8)}
	s.report(`{"status": "ok"}`)
	mux := http.NewServeMux()
	program := httputil.NewSingleHostReverseProxy(must(url.Parse(serve(t, "--model", fixture).url)))
	program.ErrorLog = log.New(io.Discard, "", 0) // the browser outlasts the program by a moment
	mux.Handle("/", program)
	mux.HandleFunc("/status", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, (*s.status.Load())()) })
	mux.HandleFunc("/v1/chat/completions", s.stream)
	listener := httptest.NewServer(mux)
	t.Cleanup(listener.Close)
	s.url = listener.URL
	b := newTab(t)
	b.open(s.url)
	return b, s
}

func (s *stagedServer) report(status string) {
	s.status.Store(new(func() string { return status }))
}

func (s *stagedServer) stream(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a short body fails the test that decodes it
	s.requests <- body
	for {
		w.(http.Flusher).Flush()
		select {
		case <-r.Context().Done():
			s.hangUps <- struct{}{}
			return
		case data := <-s.events:
			if data == "" {
				return
			}
			fmt.Fprintf(w, "data: %s\n\n", data)
		}
	}
}

func (s *stagedServer) delta(field, text string) {
	s.events <- fmt.Sprintf(`{"choices": [{"delta": {%q: %s}}]}`, field, must(json.Marshal(text)))
}

// finish ends the answer with text.
func (s *stagedServer) finish(text string) {
	s.delta("content", text)
	s.events <- `{"choices": [{"delta": {}, "finish_reason": "stop"}]}`
	s.events <- "[DONE]"
	s.events <- ""
}

// exchange has the page ask a question and get its answer.
func (s *stagedServer) exchange(b tab, question, answer string) {
	b.t.Helper()
	b.say(question)
	b.counts("[aria-busy=true]", 1)
	s.finish(answer)
	b.counts("[aria-busy=true]", 0)
}
