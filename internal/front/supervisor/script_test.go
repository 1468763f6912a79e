package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"strata/internal/contract"
	"strata/internal/sys/arena"
	"strata/internal/sys/progress"
)

func TestMain(m *testing.M) {
	if slices.Equal(os.Args[1:], []string{"engine"}) {
		if Host(openScripted) != nil {
			os.Exit(1)
		}
		os.Exit(0)
	}
	m.Run()
}

// script says what each engine in turn does. The last entry is for all further ones.
type script struct {
	Dir        string
	Behaviours []string
}

// The first tokens of prompts that the scripted engine treats specially.
const (
	poison = 100 + iota
	refused
	unreadable
	endless
	tooLong
)

// scripted answers with the positions of the tokens, and keeps a count of its starts in an arena.
type scripted struct {
	onCPU bool
	script
	behaviour string
	ready     atomic.Bool
	board     progress.Board
}

func openScripted(settings contract.Settings, setup contract.Environment) (contract.Engine, error) {
	e := &scripted{onCPU: settings.Device == contract.DeviceCPU}
	if err := json.Unmarshal([]byte(settings.Model), &e.script); err != nil {
		return nil, err
	}
	starts, err := setup.Shared.Get(arena.Key{Name: "count", Size: 1})
	if err != nil {
		return nil, err
	}
	e.behaviour = e.Behaviours[min(int(starts.Bytes[0]), len(e.Behaviours)-1)]
	starts.Bytes[0]++
	fmt.Println("a driver's chatter")
	setup.Log.Warn("said at each start", "key", 1)
	if _, err := os.Stat(filepath.Join(e.Dir, "mended")); e.behaviour == "unloadable" && err != nil {
		return nil, errors.New("m.gguf: input/output error")
	}
	return e, nil
}

func (e *scripted) Context() int {
	if e.behaviour == "short context" {
		return 50
	}
	return 99
}

func (e *scripted) Vocab() int {
	if e.behaviour == "other model" {
		return 500
	}
	return 999
}

func (e *scripted) Status() contract.Status {
	s := contract.Status{Ready: e.ready.Load(), Waits: e.board.Active(), Device: fmt.Sprint("on the CPU: ", e.onCPU)}
	if e.behaviour == "other weights" {
		s.Identity[0] = 1
	}
	return s
}

func (e *scripted) Run(ctx context.Context) error {
	if e.behaviour == "gpu" && !e.onCPU {
		return fmt.Errorf("submitting: %w", contract.ErrDeviceLost)
	}
	e.ready.Store(true)
	<-ctx.Done()
	return os.WriteFile(filepath.Join(e.Dir, "closed"), nil, 0o600)
}

func (e *scripted) Generate(
	ctx context.Context, r contract.Request, emit func(contract.Token) error,
) (contract.Result, error) {
	switch r.Prompt[0] {
	case poison:
		panic("poisoned")
	case refused:
		return contract.Result{}, contract.ErrBusy
	case unreadable:
		return contract.Result{}, fmt.Errorf("%w: t.gguf", contract.ErrUnavailable)
	case tooLong:
		return contract.Result{}, fmt.Errorf("%w: no room", contract.ErrContextFull)
	}
	var tokens []contract.Token
	for i := 1; i < len(r.Prompt) && r.PromptLogprobs && len(r.Answered) == 0; i++ {
		tokens = append(tokens, contract.Token{ID: int32(i), InPrompt: true})
	}
	for i := len(r.Answered); i < r.MaxTokens; i++ {
		tokens = append(tokens, contract.Token{ID: int32(len(r.Prompt) + i)})
	}
	for i, t := range tokens {
		switch {
		case e.behaviour == fmt.Sprint("die ", i):
			os.Exit(3)
		case e.behaviour == fmt.Sprint("wedge ", i):
			e.board.Add(progress.Compute, "computing a step", "layers").Begin(48)
			<-ctx.Done()
		}
		_ = emit(t)
	}
	if r.Prompt[0] == endless {
		<-ctx.Done()
	}
	return contract.Result{CachedTokens: 1}, ctx.Err()
}

type rig struct {
	*Supervisor
	dir  string
	stop func() error

	logMutex sync.Mutex
	log      strings.Builder
}

func (r *rig) Write(p []byte) (int, error) {
	r.logMutex.Lock()
	defer r.logMutex.Unlock()
	return r.log.Write(p)
}

func (r *rig) logged() string {
	r.logMutex.Lock()
	defer r.logMutex.Unlock()
	return r.log.String()
}

func supervise(t *testing.T, watchdog time.Duration, behaviours ...string) *rig {
	t.Helper()
	t.Parallel()
	r := &rig{dir: t.TempDir()}
	config, _ := json.Marshal(script{r.dir, behaviours})
	r.Supervisor = New(Options{
		Args:     []string{"engine"},
		Settings: contract.Settings{Model: string(config), StateDir: r.dir},
		Watchdog: watchdog,
		Log:      slog.New(slog.NewTextHandler(r, nil)),
	})
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- r.Run(ctx) }()
	r.stop = sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
	t.Cleanup(func() {
		_ = r.stop()
		if t.Failed() {
			t.Log(r.logged())
		}
	})
	return r
}

// ask returns the ids of the tokens that come.
func (r *rig) ask(ctx context.Context, request contract.Request) (ids []int32, err error) {
	_, err = r.Generate(ctx, request, func(t contract.Token) error {
		ids = append(ids, t.ID)
		return nil
	})
	return ids, err
}

func until(condition func() bool) {
	for !condition() {
		time.Sleep(time.Millisecond)
	}
}
