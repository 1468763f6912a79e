package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

// procNumber reads a field of a file in /proc/PID. It gives -1 once the process is gone.
func procNumber(pid int, file, field string) int {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	if match := regexp.MustCompile(`(?m)^` + field + `:\s+(\d+)`).FindSubmatch(text); match != nil {
		return must(strconv.Atoi(string(match[1])))
	}
	return -1
}

// procStat returns the fields of /proc/PID/stat from the state on, or nil.
func procStat(pid int) []string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, fields, _ := strings.Cut(string(text), ") ")
	return strings.Fields(fields)
}

func openFiles(pid int) int { return len(must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid)))) }

// engineAfter waits for an engine that is ready after at least that many restarts.
func (s *server) engineAfter(t *testing.T, restarts int) (pid int) {
	t.Helper()
	if !s.reaches(func() bool {
		_, body := s.get(t, "/status")
		got := decode[struct {
			Status string
			Engine struct{ PID, Restarts int }
		}](t, body)
		pid = got.Engine.PID
		return got.Status == "ok" && got.Engine.Restarts >= restarts
	}) {
		t.Fatal("the server ended")
	}
	return pid
}

func signalProcess(t *testing.T, pid int, signal syscall.Signal) {
	t.Helper()
	if pid <= 1 {
		t.Fatalf("the engine's process is %d", pid)
	}
	if err := syscall.Kill(pid, signal); err != nil {
		t.Fatal(err)
	}
}

// transcript is all that a client can tell of a completion. Odd seeds sample, and every third scores its prompt.
func (s *server) transcript(ctx context.Context, seed int) (string, error) {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	prompt := make([]int, 20+random.IntN(300))
	for i := range prompt {
		prompt[i] = 32 + random.IntN(90)
	}
	params := openai.CompletionNewParams{
		MaxTokens:       openai.Int(10 + random.Int64N(40)),
		Temperature:     openai.Float(float64(seed % 2)),
		Seed:            openai.Int(int64(seed)),
		PresencePenalty: openai.Float(0.5),
		Logprobs:        openai.Int(1),
		Echo:            openai.Bool(seed%3 == 0),
		StreamOptions:   openai.ChatCompletionStreamOptionsParam{IncludeUsage: openai.Bool(true)},
	}
	stream := s.client.Completions.NewStreaming(ctx, params, option.WithJSONSet("prompt", prompt),
		option.WithJSONSet("ignore_eos", true), option.WithJSONSet("return_token_ids", true))
	defer stream.Close()
	var (
		text     string
		ids      []int32
		logprobs []float64
		usage    openai.CompletionUsage
	)
	for stream.Next() {
		usage = stream.Current().Usage
		for _, c := range stream.Current().Choices {
			text += c.Text + string(c.FinishReason)
			ids = append(ids, tokenIDsOf(c)...)
			logprobs = append(logprobs, c.Logprobs.TokenLogprobs...)
		}
	}
	return fmt.Sprint(usage.PromptTokens, usage.CompletionTokens, ids, logprobs, text), stream.Err()
}

func TestRestartSoak(t *testing.T) {
	const clients, kinds = 6, 12 // more clients than sequences, so that some are queued
	faults := 8
	if n := os.Getenv("STRATA_E2E_FAULTS"); n != "" {
		faults = must(strconv.Atoi(n))
	}
	calm := serve(t, "--model", fixture, "--threads", "1")
	want := make([]string, kinds)
	for seed := range want {
		want[seed] = must(calm.transcript(t.Context(), seed))
	}
	// With little room for saved prompts, most are read afresh each time.
	s := serve(t, "--model", fixture, "--threads", "1", "--watchdog-s", "1", "--prefill", "64",
		"--cache-ram-mib", "8", "--cache-disk-mib", "4")
	front := s.cmd.Process.Pid
	var (
		group             sync.WaitGroup
		enough            atomic.Bool
		started, answered atomic.Int64
	)
	defer group.Wait()
	defer enough.Store(true)
	for range clients {
		group.Go(func() {
			for !enough.Load() {
				seed := int(started.Add(1)) % kinds
				if got, err := s.transcript(t.Context(), seed); err != nil || got != want[seed] {
					t.Errorf("seed %d: %v\ngot  %.600q\nwant %.600q", seed, err, got, want[seed])
					return
				}
				answered.Add(1)
			}
		})
	}

	random := rand.New(rand.NewPCG(1, 2))
	stages := map[string]int{}
	restarts := 0
	var files, memory []int
	for fault := 0; fault < faults && !t.Failed(); fault++ {
		s.engineAfter(t, restarts)
		// Three crashes with no progress between them rightly fail a request, so wait for an answer first.
		before := answered.Load()
		s.reaches(func() bool { return answered.Load() > before || t.Failed() })
		time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond)
		_, body := s.get(t, "/status")
		now := decode[struct {
			Engine   struct{ PID, Restarts int }
			Requests struct{ Active []struct{ Stage string } }
		}](t, body)
		for _, r := range now.Requests.Active {
			stages[r.Stage]++
		}
		files = append(files, openFiles(front))
		memory = append(memory, procNumber(front, "status", "RssAnon"))
		pid := now.Engine.PID
		restarts = now.Engine.Restarts + 1
		signalProcess(t, pid, []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP}[random.IntN(2)])
		s.engineAfter(t, restarts)
		if len(procStat(pid)) > 0 {
			t.Errorf("process %d is still there", pid)
		}
	}
	if t.Failed() {
		return
	}
	half := faults / 2
	t.Logf("%d faults, %d restarts, %d answers, requests hit: %v", faults, restarts, answered.Load(), stages)
	t.Logf("the front's files: %d in the first half, %d in the second; its memory: %d and %d KiB",
		slices.Max(files[:half]), slices.Max(files[half:]), slices.Max(memory[:half]), slices.Max(memory[half:]))
	if slices.Min(files[half:]) > slices.Max(files[:half]) ||
		slices.Min(memory[half:]) > slices.Max(memory[:half])+4096 {
		t.Errorf("the front grows: files %v, KiB %v", files, memory)
	}
}

func TestRestartRereadsNoWeights(t *testing.T) {
	// The header is read in a piece that is more than 1% of the fixture, so it has an allowance.
	model, header := os.Getenv("STRATA_E2E_MODEL"), 0
	if model == "" {
		model, header = fixture, 1280<<10
	}
	s := serve(t, "--model", model, "--device", "cpu", "--ple-io", "direct")
	first := s.engineAfter(t, 0)
	loaded := procNumber(first, "io", "rchar")
	signalProcess(t, first, syscall.SIGKILL)
	reread := procNumber(s.engineAfter(t, 1), "io", "rchar")
	t.Logf("the first engine read %d bytes, the second %d", loaded, reread)
	if reread < 0 || reread-header >= loaded/100 {
		t.Error("the second engine read too much")
	}
}

func TestRestartLeavesAReportWithoutThePrompt(t *testing.T) {
	state := t.TempDir()
	s := serve(t, "--model", fixture, "--max-context", "131072", "--watchdog-s", "1", "--state-dir", state)
	const secret = "a private matter"
	params := openai.CompletionNewParams{MaxTokens: openai.Int(endlessTokens)}
	stream := s.client.Completions.NewStreaming(t.Context(), params,
		option.WithJSONSet("prompt", secret), option.WithJSONSet("ignore_eos", true))
	defer stream.Close()
	s.reaches(func() bool { return s.status(t).Tokens.Generated > 0 })
	signalProcess(t, s.engineAfter(t, 0), syscall.SIGSTOP)
	s.engineAfter(t, 1)
	var reports []string
	s.reaches(func() bool {
		reports = must(filepath.Glob(filepath.Join(state, "reports", "*-stall.txt")))
		return len(reports) > 0 && strings.Contains(s.stderr.String(), "stall report")
	})
	report := regexp.MustCompile(`(?s)has not answered for 1s.*waiting for.*request \d+: answering.*drive: .*memory: `)
	for _, text := range []string{string(must(os.ReadFile(reports[0]))), s.stderr.String()} {
		if !report.MatchString(text) || strings.Contains(text, secret) {
			t.Errorf("got %s", text)
		}
	}
}

func TestEngineNeverOutlivesTheServer(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGCONT, syscall.SIGSTOP} {
		s := serve(t, "--model", fixture)
		pid := s.engineAfter(t, 0)
		signalProcess(t, pid, signal)
		signalProcess(t, s.cmd.Process.Pid, syscall.SIGKILL)
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
			if stat := procStat(pid); len(stat) == 0 || stat[0] == "Z" {
				break
			} else if time.Now().After(deadline) {
				signalProcess(t, pid, syscall.SIGKILL)
				t.Fatalf("after %v, the engine lives on", signal)
			}
		}
	}
}

func TestIdleServerRests(t *testing.T) {
	s := serve(t, "--model", fixture)
	must(s.transcript(t.Context(), 1))
	processes := []int{s.cmd.Process.Pid, s.engineAfter(t, 0)}
	used := func() (hundredths int) {
		for _, pid := range processes {
			stat := procStat(pid)
			hundredths += must(strconv.Atoi(stat[11])) + must(strconv.Atoi(stat[12]))
		}
		return hundredths
	}
	time.Sleep(time.Second)
	before := used()
	time.Sleep(3 * time.Second)
	spent := used() - before
	t.Logf("%d0 ms of CPU in 3 s", spent)
	if spent > 15 {
		t.Error("the server is not at rest")
	}
}

func TestRestartPassesAnEngineStuckInTheKernel(t *testing.T) {
	model, prompt := writeTableModel(t, smallHeadRows), freshPrompt(7, 40)
	want := serve(t, "--model", model.path()).mustAnswer(t, prompt, 4)
	drive := mountSlow(t, model.dir, tableShard)
	// With no limits, nothing but the kill can end this engine.
	s := serve(t, "--model", drive.model(), "--ple-io", "direct", "--watchdog-s", "0", "--watchdog-io-s", "0")
	drive.send("hang")
	defer drive.send("resume")
	answers := make(chan answer, 1)
	go func() {
		got, err := s.tryAnswer(t.Context(), prompt, 4)
		if err != nil {
			t.Error(err)
		}
		answers <- got
	}()
	s.awaitLog(t, "waiting on the drive: 0 of")
	signalProcess(t, s.status(t).Engine.PID, syscall.SIGKILL)
	s.awaitLog(t, "stuck in the kernel")
	s.awaitLog(t, "starting another engine")
	drive.send("resume")
	if got := <-answers; !got.equals(want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
