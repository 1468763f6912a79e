package supervisor

import (
	"errors"
	"time"

	"strata/internal/contract"
)

const (
	firstDelay = 100 * time.Millisecond
	// mostDelay is short, because service should return soon after the drive does. It is shorter still for engines that
	// do load, since clients are waiting.
	mostDelay, mostDelayIfLoaded = 15 * time.Second, 2 * time.Second
	// mostCrashedLoads is how many engines in a row may die while loading before the load counts as failed.
	mostCrashedLoads = 5
	// steadyLife shows that an engine was sound, even if nobody asked it anything.
	steadyLife = time.Minute
	// unrelatedLosses is the time after which a lost GPU has nothing to do with the loss before, as after a second sleep.
	unrelatedLosses = time.Hour
)

// ending tells how an engine's life went.
type ending struct {
	cause    error
	reported bool // the engine itself gave the cause
	ready    bool // it had loaded the model
	advanced bool // a request got further than ever before
	lasted   time.Duration
}

// decision is what to do about an ending.
type decision struct {
	giveUp   bool
	outage   bool // fail requests rather than hold them
	leaveGPU bool
	delay    time.Duration
}

// policy decides on restarts. Its counts are of engines in a row.
type policy struct {
	served, forceCPU                bool
	fruitless, unloaded, lostDevice int
}

func (p *policy) after(e ending) (d decision) {
	lost := errors.Is(e.cause, contract.ErrDeviceLost) && !p.forceCPU
	if !lost || e.lasted > unrelatedLosses {
		p.lostDevice = 0
	}
	if lost {
		p.lostDevice++
	}
	if p.lostDevice == 2 {
		p.forceCPU, p.fruitless, p.unloaded, d.leaveGPU = true, 0, 0, true
	}

	most := mostDelay
	if p.unloaded++; e.ready {
		p.served, p.unloaded, most = true, 0, mostDelayIfLoaded
	}
	if !e.ready && !lost && (e.reported || p.unloaded >= mostCrashedLoads) {
		d.giveUp, d.outage = !p.served, p.served
	}
	if e.advanced || e.ready && e.lasted > steadyLife {
		p.fruitless = 0
	}
	if p.fruitless > 0 {
		d.delay = min(firstDelay<<min(p.fruitless-1, 10), most)
	}
	p.fruitless++
	return d
}
