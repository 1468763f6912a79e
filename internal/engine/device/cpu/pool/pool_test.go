package pool

import (
	"slices"
	"testing"
	"time"
)

type jobFunc func(worker, piece int)

func (f jobFunc) Do(worker, piece int) { f(worker, piece) }

func TestEveryPieceRunsOnce(t *testing.T) {
	for _, workers := range [][]int{{0}, {0, 1}, {0, 1, 2, 3, 4, 5, 6}} {
		p := New(workers)
		for round := range 500 {
			runs := make([]int, round%23)
			p.Run(jobFunc(func(_, piece int) { runs[piece]++ }), len(runs))
			if slices.ContainsFunc(runs, func(n int) bool { return n != 1 }) {
				t.Fatalf("%d workers ran the pieces %v times", len(workers), runs)
			}
		}
		p.Close()
	}
}

func TestIdleWorkersSleepAndWake(t *testing.T) {
	p := New([]int{0, 1})
	defer p.Close()
	for p.offered.sleepers.Load() == 0 {
		time.Sleep(time.Millisecond)
	}
	// The first piece can end only once another worker has done all the rest.
	others, by := make(chan struct{}), make([]int, 9)
	p.Run(jobFunc(func(worker, piece int) {
		by[piece] = worker
		switch piece {
		case 0:
			<-others
		case len(by) - 1:
			close(others)
		}
	}), len(by))
	if slices.Contains(by[1:], by[0]) {
		t.Errorf("pieces went to workers %v", by)
	}
}

func TestWorkersStayAwakeOnlyForAsLongAsTheyAreAsked(t *testing.T) {
	p := New([]int{0, 1})
	defer p.Close()
	awaitSleepers := func(want int32) {
		for p.offered.sleepers.Load() != want {
			time.Sleep(time.Millisecond)
		}
	}
	awaitSleepers(1)
	p.StayAwake(time.Hour)
	awaitSleepers(0)
	time.Sleep(20 * spin)
	if p.offered.sleepers.Load() != 0 {
		t.Error("the worker has gone to sleep")
	}
	p.StayAwake(spin)
	awaitSleepers(1)
	p.StayAwake(time.Hour) // which must not hold up Close
}
