package supervisor

import (
	"errors"
	"log/slog"
	"slices"
	"time"

	"strata/internal/contract"
	"strata/internal/sys/arena"
)

// The two processes are the same program, and talk in gob: commands on the engine's standard input, events on its
// standard output. Each end always reads, whatever else it waits for.

// greeting comes before all commands.
type greeting struct {
	Settings contract.Settings
	// Heartbeat is the longest time between two statuses.
	Heartbeat time.Duration
}

// command has one field set.
type command struct {
	Submit *contract.Request // its ID is the call's serial number
	// Picture belongs to the next Submit. Gob takes several times a message's size, so each goes by itself.
	Picture *contract.Picture
	Cancel  uint64
	Arena   *arenaGrant
	Stacks  bool // send the goroutines' stacks
	Close   bool // store the caches and exit
}

// event has any of its fields set. They apply in this order.
type event struct {
	Log    []logLine
	Opened *modelInfo
	Status *contract.Status

	Call  uint64
	Token *contract.Token
	Done  *outcome

	Release arena.Kind
	Arena   *arena.Key
	Stacks  []byte
	// Failed is why the engine is exiting.
	Failed *fault
}

// modelInfo is what the front must know of a model to check requests, and to tell it from another.
type modelInfo struct {
	Context, Vocab int
	Identity       [32]byte
}

type outcome struct {
	Result contract.Result
	Fault  *fault
}

type arenaGrant struct {
	Handle uintptr // on Windows; elsewhere the descriptor comes through a socket
	Fault  *fault
}

type logLine struct {
	Level      slog.Level
	Message    string
	Attributes []string // keys and values in turn
}

// sentinels are the errors that keep their identity across the pipe.
var sentinels = []error{
	contract.ErrBusy, contract.ErrUnavailable, contract.ErrStopped, contract.ErrDeviceLost, contract.ErrContextFull,
}

// fault is an error as plain data.
type fault struct {
	Message string
	Wraps   []int // indices of sentinels
}

func newFault(err error) *fault {
	if err == nil {
		return nil
	}
	f := &fault{Message: err.Error()}
	for i, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			f.Wraps = append(f.Wraps, i)
		}
	}
	return f
}

// asError keeps a nil fault from becoming an error that is not nil.
func (f *fault) asError() error {
	if f == nil {
		return nil
	}
	return f
}

func (f *fault) Error() string { return f.Message }

func (f *fault) Is(target error) bool {
	return slices.ContainsFunc(f.Wraps, func(i int) bool { return errors.Is(sentinels[i], target) })
}

// await reports whether c delivered, or was closed, within the limit.
func await(c <-chan struct{}, limit time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(limit):
		return false
	}
}
