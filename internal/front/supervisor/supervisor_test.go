package supervisor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"strata/internal/contract"
	"strata/internal/sys/arena"
	"strata/internal/sys/progress"
)

// scoring is answered with the tokens 1 to 9, of which the first three belong to the prompt.
var scoring = contract.Request{Prompt: make([]int32, 4), MaxTokens: 6, PromptLogprobs: true}

func (r *rig) wantAnswer(t *testing.T) {
	t.Helper()
	if got, err := r.ask(t.Context(), scoring); err != nil || !slices.Equal(got, []int32{1, 2, 3, 4, 5, 6, 7, 8, 9}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestResumesWithNoTokenLostOrRepeated(t *testing.T) {
	r := supervise(t, 0, "die 2", "die 1", "die 5", "die 1", "die 1", "live")
	r.wantAnswer(t)
	s := r.Status()
	counted := s.PromptTokens == 4 && s.CachedTokens == 0 && s.GeneratedTokens == 6
	if s.Restarts != 5 || !counted || s.Running+s.Queued != 0 {
		t.Errorf("got %+v", s)
	}
	if n := strings.Count(r.logged(), `"said at each start" key=1`); n != 1 {
		t.Errorf("the warning came %d times", n)
	}
}

func TestContextFollowsTheLatestEngine(t *testing.T) {
	r := supervise(t, 0, "die 4", "short context")
	<-r.Opened()
	before := r.Context()
	r.wantAnswer(t)
	if before != 99 || r.Context() != 50 || !strings.Contains(r.logged(), "the context is now 50 tokens") {
		t.Errorf("the context went from %d to %d", before, r.Context())
	}
}

func TestAnotherVocabularyIsRefused(t *testing.T) {
	r := supervise(t, 0, "die 4", "other model")
	_, err := r.ask(t.Context(), scoring)
	if !errors.Is(err, contract.ErrUnavailable) || !strings.Contains(err.Error(), "another model") || r.Vocab() != 999 {
		t.Errorf("got %v, and a vocabulary of %d", err, r.Vocab())
	}
}

func TestAnAnswerDoesNotGoOnWithOtherWeights(t *testing.T) {
	r := supervise(t, 0, "die 4", "other weights")
	got, err := r.ask(t.Context(), scoring)
	if len(got) != 4 || !errors.Is(err, contract.ErrUnavailable) || !strings.Contains(err.Error(), "have changed") {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestWedgedEngineIsReported(t *testing.T) {
	r := supervise(t, time.Second, "wedge 5", "live")
	r.wantAnswer(t)
	var reports []string
	until(func() bool {
		reports, _ = filepath.Glob(filepath.Join(r.dir, reportFolder, "*-stall.txt"))
		return len(reports) > 0
	})
	text, _ := os.ReadFile(reports[0])
	for _, want := range []string{
		"computing a step: 0 of 48 layers", "2 generated", "memory: ", "(*scripted).Generate\n",
	} {
		if !strings.Contains(string(text), want) {
			t.Errorf("no %q in %s", want, text)
		}
	}
}

func TestPoisonFailsAlone(t *testing.T) {
	r := supervise(t, 0, "live")
	var mates sync.WaitGroup
	for range 3 {
		mates.Go(func() { r.wantAnswer(t) })
	}
	_, err := r.ask(t.Context(), contract.Request{Prompt: []int32{poison}})
	if !errors.Is(err, contract.ErrFatalRequest) {
		t.Errorf("got %v", err)
	}
	mates.Wait()
	r.wantAnswer(t)
	if r.Status().Restarts < maxCrashes || !strings.Contains(r.logged(), "panic: poisoned") {
		t.Errorf("got %+v", r.Status())
	}
}

func TestErrorsKeepTheirIdentity(t *testing.T) {
	r := supervise(t, 0, "live")
	for first, want := range map[int32]error{
		refused: contract.ErrBusy, unreadable: contract.ErrUnavailable, tooLong: contract.ErrContextFull,
	} {
		_, err := r.ask(t.Context(), contract.Request{Prompt: []int32{first}})
		if !errors.Is(err, want) || errors.Is(err, contract.ErrStopped) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	request := contract.Request{Prompt: []int32{endless}, MaxTokens: 1}
	_, err := r.Generate(t.Context(), request, func(contract.Token) error { return r.stop() })
	if _, closed := os.Stat(filepath.Join(r.dir, "closed")); !errors.Is(err, contract.ErrStopped) || closed != nil {
		t.Errorf("at shutdown: %v, %v", err, closed)
	}
}

func TestSlowClientDelaysNobodyAndMayLeave(t *testing.T) {
	r, enough := supervise(t, 0, "live"), errors.New("enough")
	const many = 20000 // more than a pipe holds
	request := contract.Request{ID: 7, Prompt: []int32{endless}, MaxTokens: many}
	result, err := r.Generate(t.Context(), request, func(contract.Token) error {
		until(func() bool { return r.Status().GeneratedTokens == many })
		if p := r.Status().Requests[0]; p.ID != 7 || p.Generated != many || p.Stage != contract.Decode {
			t.Errorf("got %+v", p)
		}
		r.wantAnswer(t)
		return enough
	})
	s := r.Status()
	if !errors.Is(err, enough) || len(s.Requests) != 0 || s.CachedTokens != int64(1+result.CachedTokens) {
		t.Errorf("got %+v, %v and %+v", result, err, s)
	}
}

func TestFirstLoadMustWork(t *testing.T) {
	r := supervise(t, 0, "unloadable")
	if _, err := r.ask(t.Context(), scoring); !errors.Is(err, contract.ErrStopped) {
		t.Errorf("the request got %v", err)
	}
	if err := r.stop(); err == nil || err.Error() != "m.gguf: input/output error" {
		t.Errorf("got %v", err)
	}
}

func TestLaterLoadIsRetried(t *testing.T) {
	r := supervise(t, 0, "die 4", "unloadable")
	_, err := r.ask(t.Context(), scoring)
	if !errors.Is(err, contract.ErrUnavailable) || !strings.Contains(err.Error(), "m.gguf") {
		t.Errorf("got %v", err)
	}
	if err := os.WriteFile(filepath.Join(r.dir, "mended"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	until(func() bool { return r.Status().Ready })
	r.wantAnswer(t)
}

func TestLostGPUGivesWayToTheCPU(t *testing.T) {
	r := supervise(t, 0, "gpu")
	r.wantAnswer(t)
	s := r.Status()
	if s.Restarts != 2 || s.Device != "on the CPU: true" || !strings.Contains(r.logged(), "lost twice") {
		t.Errorf("got %+v", r.Status())
	}
}

func TestWatchdogJudgesEachWait(t *testing.T) {
	wait := func(kind progress.Kind, stage string, beats int) progress.State {
		return progress.State{Kind: kind, Stage: stage, Beats: int64(beats)}
	}
	for name, c := range map[string]struct {
		waits   func(second int) []progress.State // nil is silence
		firesAt int
	}{
		"idle":       {func(int) []progress.State { return nil }, 0},
		"hung drive": {func(int) []progress.State { return []progress.State{wait(progress.Drive, "rows", 0)} }, 0},
		"slow steps": {
			func(s int) []progress.State { return []progress.State{wait(progress.Compute, "step", s/60)} }, 0,
		},
		"others can't vouch": {func(s int) []progress.State {
			return []progress.State{
				wait(progress.Compute, "step", 5), wait(progress.Compute, "swap", s), wait(progress.Drive, "fill", s),
			}
		}, 62},
		"silent": {nil, 61},
	} {
		w, fired := newWatchdog(time.Minute), 0
		for second := 1; second < 1000 && fired == 0; second++ {
			if w.advance() != nil || c.waits != nil && w.hear(&contract.Status{Waits: c.waits(second)}) != nil {
				fired = second
			}
		}
		if fired != c.firesAt {
			t.Errorf("%s: fired at %d s, want %d", name, fired, c.firesAt)
		}
	}
}

func TestFruitlessRestartsBackOff(t *testing.T) {
	var (
		p      policy
		delays []time.Duration
	)
	for i := range 10 {
		delays = append(delays, p.after(ending{ready: true, advanced: i == 8}).delay)
	}
	if got, want := fmt.Sprint(delays), "[0s 100ms 200ms 400ms 800ms 1.6s 2s 2s 0s 100ms]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestArenasThatArePassedOverGo(t *testing.T) {
	all := arenas{}
	defer all.keepOnly(-1)
	ask := func(engine int, kind arena.Kind, name string) (earlier byte) {
		a, err := all.get(arena.Key{Kind: kind, Name: name, Size: 1}, engine)
		if err != nil {
			t.Fatal(err)
		}
		a.Bytes[0]++
		return a.Bytes[0] - 1
	}
	got := []byte{
		ask(0, arena.Weights, "a"), ask(0, arena.Table, "0"), ask(0, arena.Table, "1"), ask(1, arena.Weights, "b"),
		ask(1, arena.Table, "0"), byte(len(all)),
	}
	all.keepOnly(1)
	if !slices.Equal(got, []byte{0, 0, 0, 0, 1, 3}) || len(all) != 2 {
		t.Errorf("got %v and %v", got, all)
	}
}

func TestReportsAreBounded(t *testing.T) {
	s := New(Options{Settings: contract.Settings{StateDir: t.TempDir()}})
	for i := range maxReports + 3 {
		until(func() bool { return s.store(fmt.Sprintf("%s/%02d", reportFolder, i), "") })
	}
	if all := s.reports.List(reportFolder); len(all) != maxReports || all[0].Name != reportFolder+"/03" {
		t.Errorf("got %v", all)
	}
}

func TestPromptProgress(t *testing.T) {
	const want = "reading the prompt: 2,310 of 8,069 tokens, about 2m40s left\n" +
		"  waiting on the drive: 36,960 of 129,104 rows, 430 reads/s from m.gguf; `strata doctor` shows faster options"
	p := contract.Progress{
		Stage: contract.Prefill, Done: 2310, Tokens: 8069, RowsDone: 36960, Rows: 129104, Left: 160 * time.Second,
	}
	if got := promptProgress(p, contract.TableStats{File: "models/m.gguf", ReadsPerSecond: 429.7}); got != want {
		t.Errorf("got %q", got)
	}
}

type blockedConsole struct {
	rig
	selected chan struct{}
}

func (c *blockedConsole) Write(p []byte) (int, error) {
	<-c.selected
	return c.rig.Write(p)
}

func TestBlockedConsoleBlocksNobody(t *testing.T) {
	console := &blockedConsole{selected: make(chan struct{})}
	q := NewLogQueue(console)
	for i := range 3 * logBacklog {
		fmt.Fprintln(q, i)
	}
	q.Flush(time.Millisecond)
	close(console.selected)
	until(func() bool { return strings.Contains(console.logged(), "lines of the log were dropped") })
	if got := console.logged(); !strings.HasPrefix(got, "0\n1\n") || strings.Count(got, "\n") > logBacklog+2 {
		t.Errorf("got %.100q", got)
	}
}

func TestTheLogCannotDriveTheTerminal(t *testing.T) {
	var console rig
	q := NewLogQueue(&console)
	fmt.Fprintln(q, "loading a\x1b[2J.gguf")
	q.Flush(time.Minute)
	if got := console.logged(); got != `loading a\u001b[2J.gguf`+"\n" {
		t.Errorf("got %q", got)
	}
}
