package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/ssestream"
)

var (
	fullSize = flag.Bool("full-size", false,
		"run the slow-drive tests with an agent's prompts and a 28.8 GB sparse table, and take times")
	otherBuild = flag.String("other-build", "", "also time this `program` on the slow drive's overlapping prompts")
)

// smallHeadRows makes a table of 72 MB.
const smallHeadRows = 50_001

// answer is a greedy completion. Its log-probabilities would show a single wrong row.
type answer struct {
	tokens   []int32
	logprobs []float64
	// Its first and last tokens came this long after it was asked for.
	first, last time.Duration
}

func (a answer) equals(b answer) bool {
	return len(a.tokens) > 0 && slices.Equal(a.tokens, b.tokens) && slices.Equal(a.logprobs, b.logprobs)
}

func (s *server) tryAnswer(ctx context.Context, prompt []int32, tokens int64) (a answer, err error) {
	began := time.Now()
	params := openai.CompletionNewParams{
		MaxTokens: openai.Int(tokens), Temperature: openai.Float(0), Logprobs: openai.Int(1),
	}
	stream := s.client.Completions.NewStreaming(ctx, params, option.WithJSONSet("prompt", prompt),
		option.WithJSONSet("ignore_eos", true), option.WithJSONSet("return_token_ids", true))
	defer stream.Close()
	for stream.Next() {
		for _, choice := range stream.Current().Choices {
			ids := tokenIDsOf(choice)
			if len(ids) > 0 {
				a.last = time.Since(began)
				if a.tokens == nil {
					a.first = a.last
				}
			}
			a.tokens = append(a.tokens, ids...)
			a.logprobs = append(a.logprobs, choice.Logprobs.TokenLogprobs...)
		}
	}
	return a, stream.Err()
}

func tokenIDsOf(choice openai.CompletionChoice) (ids []int32) {
	_ = json.Unmarshal([]byte(choice.JSON.ExtraFields["token_ids"].Raw()), &ids) // an empty event has none
	return ids
}

func (s *server) mustAnswer(t *testing.T, prompt []int32, tokens int64) answer {
	t.Helper()
	a, err := s.tryAnswer(t.Context(), prompt, tokens)
	if err != nil || len(a.tokens) != int(tokens) {
		t.Errorf("%d tokens of %d: %v", len(a.tokens), tokens, err)
	}
	return a
}

// servePatiently is serve for as long as the test lasts, with more variables.
func servePatiently(t *testing.T, env []string, flags ...string) *server {
	t.Helper()
	return serveProgram(t, strata(t).Path, env, flags...)
}

func serveProgram(t *testing.T, program string, env []string, flags ...string) *server {
	t.Helper()
	usual := strata(t)
	cmd := exec.CommandContext(t.Context(), program, append([]string{"serve"}, flags...)...)
	cmd.Env = slices.Concat(usual.Env, env)
	cmd.WaitDelay = usual.WaitDelay
	s, ok := tryServe(t, cmd)
	if !ok {
		t.Fatal("the server did not start")
	}
	return s
}

func (s *server) wantNoRestart(t *testing.T) {
	t.Helper()
	_, body := s.get(t, "/status")
	if decode[struct{ Engine struct{ Restarts int } }](t, body).Engine.Restarts != 0 {
		t.Errorf("the engine was restarted: %s", body)
	}
}

func (s *server) awaitLog(t *testing.T, text string) {
	t.Helper()
	if !s.reaches(func() bool { return strings.Contains(s.stderr.String(), text) }) {
		t.Fatalf("the server never said %q", text)
	}
}

// OpenCode's title request and its prompt overlap, and the drive needs several watchdog periods for their rows.
func TestSlowDriveServesTheReportsRequests(t *testing.T) {
	const answerTokens = 8
	prompts := [][]int32{freshPrompt(1, 30), freshPrompt(2, 400)}
	watchdog := "STRATA_WATCHDOG_S=6"
	var model *tableModel
	if *fullSize {
		prompts = [][]int32{freshPrompt(1, 588), freshPrompt(2, 8069)}
		watchdog = "STRATA_WATCHDOG_S=60"
		model = writeTableModel(t, realHeadRows, prompts...)
	} else {
		model = writeTableModel(t, smallHeadRows)
	}
	both := func(t *testing.T, s *server) (answers [2]answer) {
		t.Helper()
		var clients sync.WaitGroup
		for i, prompt := range prompts {
			clients.Go(func() { answers[i] = s.mustAnswer(t, prompt, answerTokens) })
		}
		clients.Wait()
		return answers
	}
	want := both(t, serve(t, "--model", model.path(), "--ple-io", "mmap"))
	short, long := slices.Concat(prompts[0], want[0].tokens), slices.Concat(prompts[1], want[1].tokens)
	distinct := len(model.distinctRows(short, long))
	t.Logf("a fast drive: first tokens after %v and %v; %d distinct rows, or %.1fs of the slow drive's single reads",
		want[0].first, want[1].first, distinct, float64(distinct)/slowRate)

	settings := map[string][]string{
		"default":    nil,
		"little RAM": {"--ram-mib", "500"},
		"direct":     {"--ple-io", "direct"},
	}
	// timeBoth returns what the drive did meanwhile.
	timeBoth := func(t *testing.T, program, setting string) driveCounts {
		t.Helper()
		drive := mountSlow(t, model.dir, tableShard)
		flags := slices.Concat(settings[setting], []string{"--model", drive.model(), "--state-dir", t.TempDir()})
		s := serveProgram(t, program, []string{watchdog}, flags...)
		before := drive.send("count")
		got := both(t, s)
		counts := drive.send("count")
		counts.reads -= before.reads
		counts.bytes -= before.bytes
		t.Logf("first tokens after %v and %v, last after %v; %d reads, %d MB, at most %d in flight\n%s",
			got[0].first, got[1].first, max(got[0].last, got[1].last), counts.reads, counts.bytes/1e6, counts.peak,
			&s.stderr)
		s.wantNoRestart(t)
		if !got[0].equals(want[0]) || !got[1].equals(want[1]) {
			t.Errorf("the answers are %v, not %v", got, want)
		}
		return counts
	}
	for setting := range settings {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			c := timeBoth(t, strata(t).Path, setting)
			singly := c.reads <= distinct*105/100 && c.reads >= distinct/2 && c.peak >= 16
			if setting == "direct" && !singly || setting != "direct" && c.reads >= distinct/2 {
				t.Errorf("%d reads for %d distinct rows, and %d in flight", c.reads, distinct, c.peak)
			}
		})
		if *otherBuild != "" {
			t.Run(setting+", other build", func(t *testing.T) {
				t.Parallel()
				timeBoth(t, *otherBuild, setting)
			})
		}
	}
}

func TestSlowDriveIsLeftAloneOnceTheTableIsInRAM(t *testing.T) {
	t.Parallel()
	model := writeTableModel(t, smallHeadRows)
	drive := mountSlow(t, model.dir, tableShard)
	slow, fast := serve(t, "--model", drive.model()), serve(t, "--model", model.path())
	slow.awaitLog(t, "RAM holds")
	rounds, promptTokens, answerTokens := 1, 500, int64(16)
	if *fullSize {
		rounds, promptTokens, answerTokens = 5, 2048, 256
	}
	before := drive.send("count")
	best := [2][2]time.Duration{{math.MaxInt64, math.MaxInt64}, {math.MaxInt64, math.MaxInt64}}
	for round := range uint64(rounds) {
		var answers [2]answer
		for i, s := range []*server{slow, fast} {
			a := s.mustAnswer(t, freshPrompt(round, promptTokens), answerTokens)
			answers[i] = a
			best[i] = [2]time.Duration{min(best[i][0], a.first), min(best[i][1], a.last-a.first)}
		}
		if !answers[0].equals(answers[1]) {
			t.Errorf("the answer is %v, not %v", answers[0], answers[1])
		}
	}
	t.Logf("prompt and decode, best of %d: %v from RAM, %v from a fast drive", rounds, best[0], best[1])
	if reads := drive.send("count").reads - before.reads; reads != 0 {
		t.Errorf("%d reads", reads)
	}
}

func TestSlowDriveIsNotAskedTwiceForARow(t *testing.T) {
	t.Parallel()
	model, state := writeTableModel(t, smallHeadRows), t.TempDir()
	drive := mountSlow(t, model.dir, tableShard)
	flags := []string{"--model", drive.model(), "--ple-io", "direct", "--state-dir", state}
	prompt := freshPrompt(3, 200)
	distinct := len(model.distinctRows(prompt))
	want := serve(t, "--model", model.path()).mustAnswer(t, prompt, 1)

	// The client hangs up halfway, and asks again.
	s := serve(t, flags...)
	start := drive.send("count").reads
	ctx, hangUp := context.WithCancel(t.Context())
	go func() {
		defer hangUp()
		s.reaches(func() bool { return drive.send("count").reads-start > distinct/2 })
	}()
	if _, err := s.tryAnswer(ctx, prompt, 1); !errors.Is(err, context.Canceled) {
		t.Fatalf("the first request ended with %v", err)
	}
	s.reaches(func() bool { return s.status(t).Requests.Running == 0 })
	got := s.mustAnswer(t, prompt, 1)
	if reads := drive.send("count").reads - start; reads > distinct || !got.equals(want) {
		t.Errorf("%d reads for %d distinct rows; %v, not %v", reads, distinct, got, want)
	}

	// The server is killed. All else in the state folder goes, since a saved state would spare the rows by itself.
	s.reaches(func() bool {
		files, _ := filepath.Glob(filepath.Join(state, "rows", "[0-9a-f]*"))
		return len(files) == 1 && must(os.Stat(files[0])).Size() > int64(distinct*(tableRowBytes+12))
	})
	must(0, s.cmd.Process.Kill())
	s.wait()
	onlyRows := t.TempDir()
	must(0, os.Rename(filepath.Join(state, "rows"), filepath.Join(onlyRows, "rows")))
	s = serve(t, append(flags, "--state-dir", onlyRows)...)
	start = drive.send("count").reads
	got = s.mustAnswer(t, prompt, 1)
	if reads := drive.send("count").reads - start; reads*100 >= distinct || !got.equals(want) {
		t.Errorf("after the restart, %d reads for %d distinct rows; %v, not %v", reads, distinct, got, want)
	}
}

func TestSlowDriveThatHangsFailsOnlyThoseWhoNeedIt(t *testing.T) {
	t.Parallel()
	model := writeTableModel(t, smallHeadRows)
	drive := mountSlow(t, model.dir, tableShard)
	limits := []string{"STRATA_WATCHDOG_S=6", "STRATA_WATCHDOG_IO_S=8"}
	s := servePatiently(t, limits, "--model", drive.model(), "--ple-io", "direct")
	known, fresh := freshPrompt(4, 20), freshPrompt(5, 40)
	before := s.mustAnswer(t, known, 4)

	drive.send("hang")
	defer drive.send("resume")
	failures := make(chan string, 2)
	go func() {
		_, err := s.tryAnswer(t.Context(), fresh, 4)
		failures <- errorText(err)
	}()
	go func() {
		prompt := option.WithJSONSet("prompt", freshPrompt(6, 40))
		_, err := s.client.Completions.New(t.Context(), openai.CompletionNewParams{}, prompt)
		if e, ok := errors.AsType[*openai.Error](err); !ok || e.StatusCode < http.StatusInternalServerError {
			t.Errorf("clients do not retry %v", err)
		}
		failures <- errorText(err)
	}()
	s.reaches(func() bool { return drive.send("count").inFlight > 0 })
	if during := s.mustAnswer(t, known, 4); !during.equals(before) {
		t.Errorf("with the drive hung, the answer is %v, not %v", during, before)
	}
	for range cap(failures) {
		if code, body := s.get(t, "/health"); code != http.StatusOK {
			t.Errorf("/health: %d %s", code, body)
		}
		if text := <-failures; !strings.Contains(text, tableShard) {
			t.Errorf("the error does not name the file: %s", text)
		}
	}

	drive.send("resume")
	want := serve(t, "--model", model.path()).mustAnswer(t, fresh, 4)
	if got := s.mustAnswer(t, fresh, 4); !got.equals(want) {
		t.Errorf("once the drive is back, the answer is %v, not %v", got, want)
	}
	s.wantNoRestart(t)
}

func TestSlowDriveGivesWayToACopy(t *testing.T) {
	t.Parallel()
	model, prompt := writeTableModel(t, smallHeadRows), freshPrompt(7, 300)
	drive := mountSlow(t, model.dir, tableShard)
	s := serve(t, "--model", drive.model(), "--ple-io", "direct", "--ple-copy", t.TempDir())
	s.awaitLog(t, "from its copy")
	drive.send("hang")
	defer drive.send("resume")
	want := serve(t, "--model", model.path()).mustAnswer(t, prompt, 4)
	if got := s.mustAnswer(t, prompt, 4); !got.equals(want) {
		t.Errorf("the answer is %v, not %v", got, want)
	}
}

func TestStateFolderTroubleChangesNoAnswer(t *testing.T) {
	t.Parallel()
	model, prompt, state := writeTableModel(t, smallHeadRows), freshPrompt(8, 300), t.TempDir()
	want := serve(t, "--model", model.path()).mustAnswer(t, prompt, 4)
	start := func(state string) *server {
		return serve(t, "--model", model.path(), "--ple-io", "direct", "--state-dir", state)
	}
	finish := func(s *server, complaint string, times int) {
		if got := s.mustAnswer(t, prompt, 4); !got.equals(want) {
			t.Errorf("the answer is %v, not %v", got, want)
		}
		must(0, s.cmd.Process.Signal(os.Interrupt))
		s.wait()
		if strings.Count(s.stderr.String(), complaint) != times {
			t.Errorf("%q should be in the log %d times:\n%s", complaint, times, &s.stderr)
		}
	}
	var sharers sync.WaitGroup
	for _, s := range []*server{start(state), start(state)} {
		sharers.Go(func() { finish(s, "WARN", 0) })
	}
	sharers.Wait()

	journal := must(filepath.Glob(filepath.Join(state, "rows", "*")))[0]
	damaged, onlyRows := must(os.ReadFile(journal)), t.TempDir()
	for i := 100; i < len(damaged); i += 1000 {
		damaged[i]++
	}
	writeFile(t, filepath.Join(onlyRows, "rows", filepath.Base(journal)), damaged)
	finish(start(onlyRows), "WARN", 1)

	readOnly := mountSlow(t, t.TempDir(), "none").dir // unlike a mode, a mount binds root too
	finish(start(readOnly), "can't be written", 1)
	finish(start(readOnly), "WARN", 1)
}

// errorText is what the server said, in a response or in the middle of a stream.
func errorText(err error) string {
	if e, ok := errors.AsType[*openai.Error](err); ok {
		return e.Message
	}
	if e, ok := errors.AsType[*ssestream.StreamError](err); ok {
		return string(e.Event.Data)
	}
	return fmt.Sprint(err)
}

func TestSlowDriveServesOpenCode(t *testing.T) {
	const modelVar = "STRATA_E2E_SLOW_MODEL"
	if model := os.Getenv(modelVar); model != "" {
		raiseLoopback(t)
		s := serve(t, "--model", model)
		checkOpenCode(t, s)
		s.wantNoRestart(t)
		return
	}
	for _, program := range []string{"opencode", "rg"} {
		if _, err := exec.LookPath(program); err != nil {
			unavailable(t, "%v", err)
		}
	}
	model := writeTableModel(t, smallHeadRows)
	drive := mountSlow(t, model.dir, ".gguf")
	t.Setenv(modelVar, drive.model())
	runAgainOffline(t)
	if counts := drive.send("count"); int64(counts.bytes) < model.size {
		t.Errorf("the model did not come from the slow drive: %+v", counts)
	}
}
