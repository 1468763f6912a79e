package supervisor

import (
	"errors"
	"time"

	"strata/internal/contract"
)

const (
	firstDelay = 100 * time.Millisecond
	// maxDelay is short, because service should return soon after the drive does.
	maxDelay = 15 * time.Second
	// maxDelayIfLoaded follows an engine that did load. It is shorter still, since clients are waiting.
	maxDelayIfLoaded = 2 * time.Second
	// maxCrashedLoads is how many engines in a row may crash while loading before the load counts as failed.
	maxCrashedLoads = 5
	// steadyUptime shows that an engine was sound, even if nobody asked it anything.
	steadyUptime = time.Minute
	// unrelatedLosses is the uptime after which a lost GPU is not counted with the loss before it. A PC may lose its
	// GPU each time that it sleeps.
	unrelatedLosses = time.Hour
)

// ending tells how an engine ended.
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

// policy decides on restarts.
type policy struct {
	served   bool // some engine has loaded the model
	forceCPU bool

	// Counts of engines in a row.
	fruitless  int // that neither advanced a request nor ran steadily
	unloaded   int // that never loaded the model
	lostDevice int // that lost the GPU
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
		d.leaveGPU = true
		p.forceCPU = true
		p.fruitless = 0
		p.unloaded = 0
	}

	longest := maxDelay
	if e.ready {
		p.served = true
		p.unloaded = 0
		longest = maxDelayIfLoaded
	} else {
		p.unloaded++
	}
	if !e.ready && !lost && (e.reported || p.unloaded >= maxCrashedLoads) {
		// A model that has loaded before may load again, as when its drive comes back.
		d.outage = p.served
		d.giveUp = !p.served
	}
	if e.advanced || e.ready && e.lasted > steadyUptime {
		p.fruitless = 0
	}
	if p.fruitless > 0 {
		d.delay = min(firstDelay<<min(p.fruitless-1, 10), longest)
	}
	p.fruitless++
	return d
}
