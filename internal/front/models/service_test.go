package models

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"strata/internal/contract"
)

// runService returns once the first engine has opened the model.
func runService(t *testing.T, idle time.Duration, engines ...*scripted) *Service {
	t.Helper()
	s := NewService(Options{
		Settings: contract.Settings{StateDir: t.TempDir()}, Start: inTurn(engines...), IdleUnload: idle,
	})
	ended := make(chan error)
	go func() { ended <- s.Run(t.Context(), fixture) }()
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	if _, err := s.Await(t.Context()); err != nil {
		t.Fatal(err)
	}
	synctest.Wait()
	return s
}

// request takes a lease as far as running.
func request(ctx context.Context, s *Service) (*Lease, error) {
	l, err := s.Lease()
	if err == nil {
		_, err = l.Model(ctx)
	}
	if err == nil {
		err = l.AwaitWeights(ctx, contract.Progress{})
	}
	return l, err
}

func wantPhase(t *testing.T, s *Service, after time.Duration, want Phase) {
	t.Helper()
	time.Sleep(after)
	synctest.Wait()
	if got := s.State().Phase; got != want {
		t.Fatalf("the phase is %d, want %d", got, want)
	}
}

func TestIdleTimeCountsFromTheEndOfTheLastAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := newScripted(nil)
		s := runService(t, time.Minute, first, newScripted(nil))
		wantPhase(t, s, 50*time.Second, Loaded)
		l, err := request(t.Context(), s)
		if err != nil {
			t.Fatal(err)
		}
		wantPhase(t, s, time.Hour, Loaded)
		l.Release()
		wantPhase(t, s, 59*time.Second, Loaded)
		wantPhase(t, s, 2*time.Second, Unloaded)
		if !first.stopped.Load() {
			t.Error("the engine still runs")
		}

		if _, err := s.Load(t.Context()); err != nil {
			t.Fatal(err)
		}
		wantPhase(t, s, 59*time.Second, Loaded)
		wantPhase(t, s, 2*time.Second, Unloaded)
	})
}

func TestUnloadEndsALoadThatNoRequestWaitsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		second := newScripted()
		s := runService(t, 0, newScripted(), second)
		if _, err := s.Unload(t.Context()); err != nil {
			t.Fatal(err)
		}
		wantPhase(t, s, 0, Unloaded)

		answered := make(chan error, 1)
		go func() {
			l, err := request(t.Context(), s)
			l.Release()
			answered <- err
		}()
		wantPhase(t, s, time.Second, Loading)
		go s.Unload(t.Context()) //nolint:errcheck // the phase shows the result
		wantPhase(t, s, time.Second, Loading)
		second.events <- nil
		if err := <-answered; err != nil {
			t.Errorf("the request that waited got %v", err)
		}
		wantPhase(t, s, 0, Unloaded)
	})
}

func TestTheContextIsThatOfTheLastEngineThatLoaded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		noRoom := errors.New("no room")
		failing, cramped := newScripted(noRoom), newScripted(nil)
		failing.lostContext = 90
		cramped.lostContext = 60
		s := runService(t, 0, newScripted(nil), failing, cramped)
		wantPhase(t, s, time.Second, Loaded)
		for _, c := range []struct {
			err     error
			context int
		}{{noRoom, scriptedContext}, {nil, scriptedContext - 60}} {
			if _, err := s.Unload(t.Context()); err != nil {
				t.Fatal(err)
			}
			l, err := request(t.Context(), s)
			l.Release()
			if got := s.Current().Engine.Context(); !errors.Is(err, c.err) || got != c.context {
				t.Errorf("got %v and a context of %d, want %+v", err, got, c)
			}
		}
	})
}
