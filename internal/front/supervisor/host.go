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
	"strata/internal/sys/mailbox"
)

const (
	// busyHeartbeat keeps progress figures fresh.
	busyHeartbeat = 100 * time.Millisecond
	// reportDelay is how soon the front hears that the engine is ready, or has taken a request.
	reportDelay = 5 * time.Millisecond
	// maxOutput bounds the bytes that are kept of stacks and of whatever else an engine prints.
	maxOutput = 1 << 20
)

// host is the child process's end of the pipes.
type host struct {
	engine atomic.Pointer[contract.Engine] // nil until the model is opened
	nudge  mailbox.Signal                  // asks for a heartbeat ahead of its time
	log    logBuffer
	files  pictureFiles

	// If the front is stopped, sending blocks. The engine's loop never sends, so it goes on.
	sending sync.Mutex
	events  *gob.Encoder

	cancels sync.Map   // by call, a context.CancelFunc
	asking  sync.Mutex // held from a request for an arena until its grant
	grants  chan *arenaGrant
}

// Host is the main function of the child process, which must exit when it returns. Errors of open and of the engine go
// to the supervisor.
func Host(open contract.Opener) error {
	var hello greeting
	commands := gob.NewDecoder(os.Stdin)
	errNoFront := errors.New("this command is for `strata serve` to run")
	if info, err := os.Stdin.Stat(); err != nil || info.Mode()&os.ModeCharDevice != 0 {
		return errNoFront
	}
	if err := commands.Decode(&hello); err != nil {
		return errNoFront
	}
	events, err := takeStdout()
	if err != nil {
		return err
	}
	becomeEngine()
	h := &host{events: gob.NewEncoder(events), nudge: mailbox.NewSignal(), grants: make(chan *arenaGrant, 1)}
	// A service manager signals both processes. The front starts another engine unless it is shutting down too.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	over := mailbox.NewSignal()
	go h.sendHeartbeats(hello.Heartbeat)
	go func() {
		h.readCommands(commands, stop)
		over.Notify() // the front is gone
	}()
	go func() {
		log := slog.New(logHandler{buffer: &h.log, added: h.nudge})
		e, err := open(hello.Settings, contract.Environment{Shared: h, Log: log})
		if err == nil {
			h.engine.Store(&e)
			info := modelInfo{Context: e.Context(), Vocab: e.Vocab(), Identity: e.Status().Identity}
			h.send(event{Opened: &info}, true)
			h.nudge.Notify()
			err = e.Run(ctx)
		}
		h.send(event{Failed: newFault(err)}, false)
		over.Notify()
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

func (h *host) sendHeartbeats(idle time.Duration) {
	for {
		status := h.send(event{}, true)
		loading := status != nil && !status.Ready
		busy := status != nil && len(status.Requests)+len(status.Waits) > 0
		switch {
		case loading:
			h.awaitReady(min(idle, busyHeartbeat))
		case busy:
			h.awaitNudge(min(idle, busyHeartbeat))
		default:
			h.awaitNudge(idle)
		}
	}
}

func (h *host) awaitReady(limit time.Duration) {
	engine := *h.engine.Load()
	for waited := time.Duration(0); waited < limit && !engine.Status().Ready; waited += reportDelay {
		time.Sleep(reportDelay)
	}
}

func (h *host) awaitNudge(limit time.Duration) {
	if await(h.nudge, limit) {
		time.Sleep(reportDelay) // for the status to show what caused the nudge
	}
}

func (h *host) readCommands(commands *gob.Decoder, stop func()) {
	var pictures []contract.Picture
	for {
		var c command
		if err := commands.Decode(&c); err != nil {
			return
		}
		switch {
		case c.Picture != nil:
			pictures = append(pictures, h.files.hold(*c.Picture))
		case c.Submit != nil:
			c.Submit.Pictures, pictures = pictures, nil
			ctx, cancel := context.WithCancel(context.Background())
			h.cancels.Store(c.Submit.ID, cancel)
			go h.generate(ctx, *c.Submit)
			h.nudge.Notify()
		case c.Cancel != 0:
			h.cancel(c.Cancel)
		case c.Arena != nil:
			h.grants <- c.Arena
		case c.Stacks:
			go func() {
				stacks := make([]byte, maxOutput)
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

// generate sends a status with the first token and with the end, so that /status never lags behind a client.
func (h *host) generate(ctx context.Context, r contract.Request) {
	defer h.files.release(r.Pictures)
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
