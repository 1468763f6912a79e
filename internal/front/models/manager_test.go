package models

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"strata/internal/contract"
	"strata/internal/front/generate"
	"strata/internal/hub"
)

const fixture = "../../../testdata/qwen4exp-tiny/qwen4exp-tiny-00001-of-00002.gguf"

// scripted is an engine whose load ends when the test says so. It takes no requests.
type scripted struct {
	contract.Engine
	events         chan error // nil ends the load, and an error ends the engine
	ready, stopped atomic.Bool
	lostContext    int // to a lack of memory
}

func newScripted(events ...error) *scripted {
	e := &scripted{events: make(chan error, 2)}
	for _, event := range events {
		e.events <- event
	}
	return e
}

func (e *scripted) Status() contract.Status { return contract.Status{Ready: e.ready.Load()} }

const scriptedContext = 100

func (e *scripted) Context() int { return scriptedContext - e.lostContext }
func (e *scripted) Vocab() int   { return 1000 }

func (e *scripted) Run(ctx context.Context) error {
	defer e.stopped.Store(true)
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-e.events:
			if err != nil {
				return err
			}
			e.ready.Store(true)
		}
	}
}

// inTurn starts each of the engines, one for each Run.
func inTurn(engines ...*scripted) Starter {
	return InProcess(func(contract.Settings, contract.Environment) (contract.Engine, error) {
		e := engines[0]
		engines = engines[1:]
		return e, nil
	})
}

func newManager(t *testing.T, start Starter) *Manager {
	t.Helper()
	return NewManager(contract.Settings{StateDir: t.TempDir()}, start)
}

func TestSecondRunFollowsTheFirst(t *testing.T) {
	engines := []*scripted{newScripted(nil), newScripted(nil)}
	m := newManager(t, inTurn(engines...))
	finished := errors.New("finished")
	for i, e := range engines {
		err := m.Run(t.Context(), fixture, func(_ context.Context, model *generate.Model) error {
			if model.Engine != e || model.Name != "qwen4exp-tiny" || !e.ready.Load() {
				t.Errorf("run %d got %+v", i, model)
			}
			return finished
		})
		if !errors.Is(err, finished) || !e.stopped.Load() {
			t.Fatalf("run %d: got %v and stopped %v", i, err, e.stopped.Load())
		}
	}
	if last := hub.Last(m.settings.StateDir); last != "" {
		t.Errorf("%q became the server's default", last)
	}
}

func TestFailedStartLeavesNoModel(t *testing.T) {
	cause := errors.New("no room")
	for name, start := range map[string]Starter{
		"in the header": InProcess(func(contract.Settings, contract.Environment) (contract.Engine, error) {
			return nil, cause
		}),
		"in another process": func(contract.Settings, *slog.Logger) (contract.Engine, <-chan struct{}, error) {
			return newScripted(cause), make(chan struct{}), nil
		},
		"in the weights": inTurn(newScripted(cause)),
	} {
		t.Run(name, func(t *testing.T) {
			state := t.TempDir()
			s := NewService(Options{
				Settings: contract.Settings{StateDir: state}, Start: start,
				Ready: func(*generate.Model) { t.Error("the model was used") },
			})
			err := s.Run(t.Context(), fixture)
			if !errors.Is(err, cause) || !strings.Contains(err.Error(), filepath.Base(fixture)) {
				t.Errorf("got %v", err)
			}
			if last := hub.Last(state); s.Current() != nil || last != "" {
				t.Errorf("the model is %v, and the default %q", s.Current(), last)
			}
		})
	}
}

func TestDamagedFileStartsNoEngine(t *testing.T) {
	path := filepath.Join(t.TempDir(), "damaged.gguf")
	if err := os.WriteFile(path, []byte("text"), 0o600); err != nil {
		t.Fatal(err)
	}
	m := newManager(t, func(contract.Settings, *slog.Logger) (contract.Engine, <-chan struct{}, error) {
		return nil, nil, errors.New("an engine was started")
	})
	if err := m.Run(t.Context(), path, nil); err == nil || !strings.Contains(err.Error(), "damaged.gguf") {
		t.Errorf("got %v", err)
	}
}

func TestModelIsHandedOutFromItsLoadUntilItsEngineFails(t *testing.T) {
	e := newScripted()
	inUse := make(chan bool, 1) // whether the engine was ready by then
	m := NewService(Options{
		Settings: contract.Settings{StateDir: t.TempDir()}, Start: inTurn(e),
		Ready: func(*generate.Model) { inUse <- e.ready.Load() },
	})
	ended := make(chan error)
	go func() { ended <- m.Run(t.Context(), fixture) }()
	if model, err := m.Await(t.Context()); err != nil || model.Engine.Context() != scriptedContext {
		t.Fatalf("while loading: got %+v, %v", model, err)
	}
	e.events <- nil
	if !<-inUse {
		t.Error("the model was used before it had loaded")
	}
	e.events <- contract.ErrDeviceLost
	if err := <-ended; !errors.Is(err, contract.ErrDeviceLost) || m.Current() != nil {
		t.Errorf("got %v, and the model %v", err, m.Current())
	}
}

func TestAwait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var slot Slot
		model := new(generate.Model)
		time.AfterFunc(time.Minute, func() { slot.Set(nil) })
		time.AfterFunc(time.Hour, func() { slot.Set(model) })

		notYet := errors.New("not yet")
		ctx, cancel := context.WithTimeoutCause(t.Context(), 2*time.Minute, notYet)
		defer cancel()
		if got, err := slot.Await(ctx); got != nil || !errors.Is(err, notYet) {
			t.Errorf("from an empty slot: got %v, %v", got, err)
		}
		if got, err := slot.Await(t.Context()); got != model || err != nil {
			t.Errorf("got %v, %v", got, err)
		}
	})
}
