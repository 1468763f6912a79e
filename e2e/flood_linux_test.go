//go:build flood

package e2e

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	floodBodies = 20
	floodBytes  = 30_000_000
	// floodCap is the limit on each process's private memory.
	floodCap = 3 << 30
	// mostFrontMiB is what the front may take of that.
	mostFrontMiB = 600
)

// A flood is a kind of large request. Its form has one %s, which is filled with a piece over and over.
type flood struct {
	name, route, form, piece string
	status                   int
}

const (
	prose    = "The quick brown fox jumps over the lazy dog. "
	userText = `{"max_tokens":1,"messages":[{"role":"user","content":"a%sa"}]}`
	userPart = `{"max_tokens":1,"messages":[{"role":"user","content":[%s]}]}`
)

var floods = []flood{
	{"prose", "chat/completions", userText, prose, 400},
	{"prose", "completions", `{"prompt":"%s"}`, prose, 400},
	{"prose", "responses", `{"input":"%s"}`, prose, 400},
	{"prose", "messages", userText, prose, 400},
	{"prose", "messages/count_tokens", userText, prose, 400},
	{
		"prose in parts", "messages", fmt.Sprintf(userPart, `%s{"type":"text","text":"a"}`),
		`{"type":"text","text":"` + strings.Repeat(prose, 20) + `"},`, 400,
	},
	{"spaces", "chat/completions", userText, " ", 400},
	{"spaces", "completions", `{"prompt":"%s"}`, " ", 400},
	{"empty messages", "chat/completions", `{"messages":[%s{}]}`, "{},", 400},
	{"empty messages", "responses", `{"input":[%s{}]}`, "{},", 400},
	{"empty messages", "messages", `{"messages":[%s{}]}`, "{},", 400},
	{"token ids", "completions", `{"prompt":[%s1]}`, "1,", 400},
	{
		"arguments", "chat/completions",
		`{"messages":[{"role":"assistant","tool_calls":[{"function":{"name":"f","arguments":"{\"a\":[%s1]}"}}]}]}`,
		"1,", 400,
	},
	{
		"arguments", "responses", `{"input":[{"type":"function_call","name":"f","arguments":"{\"a\":[%s1]}"}]}`,
		"1,", 400,
	},
	{
		"arguments", "messages",
		`{"messages":[{"role":"assistant","content":[{"type":"tool_use","name":"f","input":{"a":[%s1]}}]}]}`, "1,", 400,
	},
	{"screenshots", "chat/completions", fmt.Sprintf(userPart, `%s{"type":"text","text":"a"}`), screenshot(), 200},
	{
		"picture", "chat/completions",
		fmt.Sprintf(userPart, `{"type":"image_url","image_url":{"url":"data:image/png;base64,%s"}}`), "AAAA", 200,
	},
	{
		"picture", "messages",
		fmt.Sprintf(userPart, `{"type":"image","source":{"type":"base64","data":"%s"}}`), "AAAA", 200,
	},
}

// screenshot returns a part with a PNG file of about a megabyte.
func screenshot() string {
	noise := image.NewGray(image.Rect(0, 0, 1280, 800))
	must(rand.NewChaCha8([32]byte{}).Read(noise.Pix))
	var file bytes.Buffer
	err := png.Encode(&file, noise)
	data := base64.StdEncoding.EncodeToString(must(file.Bytes(), err))
	return `{"type":"image_url","image_url":{"url":"data:image/png;base64,` + data + `"}},`
}

// TestFlood is a benchmark. It sends many large requests at once while another client streams, and prints a table. It
// checks the statuses and the front's memory, and only reports the times.
func TestFlood(t *testing.T) {
	var rows strings.Builder
	for _, f := range floods {
		t.Run(f.name+" "+f.route, func(t *testing.T) {
			s := serveCapped(t)
			body := fmt.Appendf(nil, f.form, strings.Repeat(f.piece, floodBytes/len(f.piece)))
			var took time.Duration
			pause := s.longestPause(t, func() { took = s.flood(t, f, body) })
			peak := procNumber(s.cmd.Process.Pid, "status", "VmHWM") >> 10
			if peak < 0 || peak > mostFrontMiB {
				t.Errorf("the front took %d MiB", peak)
			}
			stat := procStat(s.cmd.Process.Pid)
			ticks := must(strconv.Atoi(stat[11])) + must(strconv.Atoi(stat[12])) // user and system, at 100 a second
			fmt.Fprintf(&rows, "| %s | `%s` | %d | %.1f | %.1f | %d | %.2f |\n",
				f.name, f.route, f.status, took.Seconds(), float64(ticks)/100, peak, pause.Seconds())
		})
	}
	fmt.Println("| Body | Route | Status | Last answer, s | Front's CPU, s | Its peak, MiB | Longest pause, s |")
	fmt.Println("|---|---|---|---:|---:|---:|---:|")
	fmt.Print(&rows)
}

func serveCapped(t *testing.T) *server {
	t.Helper()
	model := cmp.Or(os.Getenv("STRATA_E2E_MODEL"), fixture)
	cmd := strata(t, "serve", "--model", model, "--device", "cpu", "--threads", "1")
	if model == fixture {
		cmd.Args = append(cmd.Args, "--mmproj", tinyTower)
	}
	cmd.Path = must(exec.LookPath("prlimit"))
	cmd.Args = append([]string{cmd.Path, fmt.Sprint("--data=", floodCap)}, cmd.Args...)
	s, ok := tryServe(t, cmd)
	if !ok {
		t.Fatal("the server did not start")
	}
	return s
}

// flood returns the time until the last answer.
func (s *server) flood(t *testing.T, f flood, body []byte) time.Duration {
	t.Helper()
	began := time.Now()
	var clients sync.WaitGroup
	for range floodBodies {
		clients.Go(func() {
			url := s.url + "/v1/" + f.route
			request := must(http.NewRequestWithContext(t.Context(), http.MethodPost, url, bytes.NewReader(body)))
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				t.Error(err)
				return
			}
			defer response.Body.Close()
			text, err := io.ReadAll(response.Body)
			saysWhy := f.status == http.StatusOK || bytes.Contains(text, []byte("context_length_exceeded"))
			if err != nil || response.StatusCode != f.status || !saysWhy {
				t.Errorf("got %d %.300s, %v", response.StatusCode, text, err)
			}
		})
	}
	clients.Wait()
	return time.Since(began)
}

// longestPause returns the longest time between two events of a stream, while work runs.
func (s *server) longestPause(t *testing.T, work func()) (longest time.Duration) {
	t.Helper()
	stream := s.endless(t)
	defer stream.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for last := time.Now(); stream.Next(); last = time.Now() {
		longest = max(longest, time.Since(last))
		select {
		case <-done:
			return longest
		default:
		}
	}
	<-done
	t.Errorf("the stream ended first: %v", stream.Err())
	return longest
}
