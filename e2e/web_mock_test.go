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
	"strings"
	"sync/atomic"
)

// stagedServer serves the real program's page, with a status and answers of the test's choosing.
type stagedServer struct {
	url      string
	program  *server
	status   atomic.Pointer[func() string]
	down     atomic.Bool   // chat requests are cut before any answer
	requests chan []byte   // the bodies of chat requests
	events   chan string   // the data of the answer's events, or ": comment"; "" cuts the stream
	hangUps  chan struct{} // one for each answer that the page gave up
}

// stagePage opens a new stagedServer's page.
func stagePage(b tab, program *server) *stagedServer {
	s := &stagedServer{
		program:  program,
		requests: make(chan []byte, 16), events: make(chan string, 8), hangUps: make(chan struct{}, 16),
	}
	s.report(`{"status": "ok"}`)
	mux := http.NewServeMux()
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(program.url)))
	proxy.ErrorLog = log.New(io.Discard, "", 0) // a page that is closed cuts its requests
	mux.Handle("/", proxy)
	mux.HandleFunc("/status", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, (*s.status.Load())()) })
	mux.HandleFunc("/v1/chat/completions", s.stream)
	listener := httptest.NewServer(mux)
	b.t.Cleanup(func() {
		listener.Config.Close() // Close alone would wait for the answers under way
		listener.Close()
	})
	s.url = listener.URL
	b.open(s.url)
	return s
}

func (s *stagedServer) report(status string) {
	s.status.Store(new(func() string { return status }))
}

func (s *stagedServer) stream(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a short body fails the test that decodes it
	s.requests <- body
	if s.down.Load() {
		panic(http.ErrAbortHandler)
	}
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
			if !strings.HasPrefix(data, ": ") {
				data = "data: " + data
			}
			fmt.Fprintf(w, "%s\n\n", data)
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
