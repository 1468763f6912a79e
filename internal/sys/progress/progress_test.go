package progress

import (
	"slices"
	"testing"
)

func TestOnlyFinishedWorkIsProgress(t *testing.T) {
	var b Board
	step, _ := b.Add(Compute, "computing", "layers"), b.Add(Drive, "reading", "rows")
	expect := func(want ...State) {
		t.Helper()
		if got := b.Active(); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	expect()
	step.Begin(4)
	step.Expect(1)
	expect(State{Compute, "computing", "layers", 0, 5, 0})
	step.Advance(2)
	step.Advance(0)
	expect(State{Compute, "computing", "layers", 2, 5, 2})
	step.End()
	expect()
	step.Begin(3)
	expect(State{Compute, "computing", "layers", 0, 3, 3})
}
