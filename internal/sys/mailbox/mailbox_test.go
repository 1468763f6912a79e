package mailbox

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
)

func TestItemsComeInOrderAndThenTheError(t *testing.T) {
	want := make([]int, 10000)
	for i := range want {
		want[i] = i
	}
	box := New[int]()
	go func() {
		for _, n := range want {
			box.Put(n)
		}
		box.Close(io.EOF)
	}()
	var got []int
	err := box.Receive(t.Context(), func(n int) error {
		got = append(got, n)
		return nil
	})
	if !errors.Is(err, io.EOF) || !slices.Equal(got, want) {
		t.Errorf("got %d items and %v", len(got), err)
	}
}

func TestClosedBoxStaysAsItWas(t *testing.T) {
	box := New[int]()
	box.Close(nil)
	<-box.Closed()
	box.Put(1)
	box.Close(io.EOF)
	if err := box.Receive(t.Context(), func(int) error { return errors.New("an item came") }); err != nil {
		t.Error(err)
	}
}

func TestReceiverMayLeave(t *testing.T) {
	box := New[int]()
	box.Put(1)
	if err := box.Receive(t.Context(), func(int) error { return io.EOF }); !errors.Is(err, io.EOF) {
		t.Errorf("after a failure: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := New[int]().Receive(ctx, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("after a cancellation: %v", err)
	}
}

func TestNotificationsMerge(t *testing.T) {
	Signal(nil).Notify()
	s := NewSignal()
	s.Notify()
	s.Notify()
	if len(s) != 1 {
		t.Errorf("%d are waiting", len(s))
	}
}
