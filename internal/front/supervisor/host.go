package supervisor

import (
	"context"
	"encoding/gob"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"strata/internal/contract"
	"strata/internal/sys/arena"
)

const (
	// busyHeartbeat keeps progress figures fresh.
	busyHeartbeat = 100 * time.Millisecond
	// glance is how soon the front hears that the engine is ready, or has taken a request.
	glance = 5 * time.Millisecond
	// mostOutput bounds stacks and whatever else an engine prints.
	mostOutput = 1 << 20
)

// host is the child process's end of the pipes.
type host struct {
	engine atomic.Pointer[contract.Engine] // nil until the model is opened
	nudge  chan struct{}                   // asks for a heartbeat
	log    logBuffer

	// A front that is stopped blocks only those who send, and the engine's loop is never one of them.
	sending sync.Mutex
	events  *gob.Encoder

	cancels sync.Map // by call, a context.CancelFunc
	asking  sync.Mutex
	grants  chan *arenaGrant
}

// Host is the whole life of the child process, which must exit when it returns. Errors of open and of the engine go to
// the supervisor.
func Host(open contract.Opener) error {
	var hello greeting
	commands := gob.NewDecoder(os.Stdin)
	if info, err := os.Stdin.Stat(); err != nil || info.Mode()&os.ModeCharDevice != 0 || commands.Decode(&hello) != nil {
		return errors.New("this command is for `strata serve` to run")
	}
	events, err := takeStdout()
	if err != nil {
		return err
	}
	becomeEngine()
	h := &host{events: gob.NewEncoder(events), nudge: make(chan struct{}, 1), grants: make(chan *arenaGrant, 1)}
	// A service manager signals both processes. The front starts another engine unless it is leaving too.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	over := make(chan struct{}, 1)
	go h.beat(hello.Heartbeat)
	go func() {
		h.obey(commands, stop)
		notify(over) // the front is gone
	}()
	go func() {
		log := slog.New(logHandler{buffer: &h.log, added: h.nudge})
		e, err := open(hello.Settings, contract.Environment{Shared: h, Log: log})
		if err == nil {
			h.engine.Store(&e)
			h.send(event{Opened: &shape{e.Context(), e.Vocab()}}, true)
			notify(h.nudge)
			err = e.Run(ctx)
		}
		h.send(event{Failed: newFault(err)}, false)
		notify(over)
	}()
	<-over
	return nil
}

// send takes the status under the lock, so that the front never gets an older one after a newer.
func (h *host) send(e event, withStatus bool) *contract.Status {
	h.sending.Lock()
	defer h.sending.Unlock()
	if hosted := h.engine.Load(); withStatus && hosted != nil {
		e.Status = new((*hosted).Status())
	}
	e.Log = h.log.take()
	if err := h.events.Encode(&e); err != nil {
		panic(err) // to a front that is gone, this is as good an exit as any
	}
	return e.Status
}

func (h *host) beat(idle time.Duration) {
	for {
		status, pause := h.send(event{}, true), idle
		loading := status != nil && !status.Ready
		if loading || status != nil && len(status.Requests)+len(status.Waits) > 0 {
			pause = min(idle, busyHeartbeat)
		}
		if loading {
			for ; pause > 0 && !(*h.engine.Load()).Status().Ready; pause -= glance {
				time.Sleep(glance)
			}
		} else if await(h.nudge, pause) {
			time.Sleep(glance)
		}
	}
}

func (h *host) obey(commands *gob.Decoder, stop func()) {
	for {
		var c command
		switch err := commands.Decode(&c); {
		case err != nil:
			return
		case c.Submit != nil:
			ctx, cancel := context.WithCancel(context.Background())
			h.cancels.Store(c.Submit.ID, cancel)
			go h.generate(ctx, *c.Submit)
			notify(h.nudge)
		case c.Cancel != 0:
			h.cancel(c.Cancel)
		case c.Arena != nil:
			h.grants <- c.Arena
		case c.Stacks:
			go func() {
				stacks := make([]byte, mostOutput)
				h.send(event{Stacks: stacks[:runtime.Stack(stacks, true)]}, false)
			}()
		case c.Close:
			stop()
		}
	}
}

func (h *host) cancel(call uint64) {
	if cancel, ok := h.cancels.LoadAndDelete(call); ok {
		cancel.(context.CancelFunc)()
	}
}

// generate sends a status with the first token and with the end, so that it never lags behind what a client has seen.
func (h *host) generate(ctx context.Context, r contract.Request) {
	defer h.cancel(r.ID)
	first := true
	result, err := (*h.engine.Load()).Generate(ctx, r, func(t contract.Token) error {
		h.send(event{Call: r.ID, Token: &t}, first)
		first = false
		return nil
	})
	h.send(event{Call: r.ID, Done: &outcome{result, newFault(err)}}, true)
}

// Release implements arena.Source.
func (h *host) Release(kind arena.Kind) { h.send(event{Release: kind}, false) }

// Get implements arena.Source.
func (h *host) Get(key arena.Key) (*arena.Arena, error) {
	h.asking.Lock()
	defer h.asking.Unlock()
	h.send(event{Arena: &key}, false)
	grant := <-h.grants
	if grant.Fault != nil {
		return nil, grant.Fault
	}
	handle, err := receiveHandle(grant.Handle)
	if err != nil {
		return nil, err
	}
	return arena.Attach(handle, key.Size)
}
