package engine

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"strata/internal/plan"
	"strata/internal/sys/arena"
	"strata/internal/sys/hardware"
)

// ledgerBytes has room for the plan of a model with thousands of layers.
const ledgerBytes = 256 << 10

// ledger is what an engine leaves to those that follow it, in an arena that lasts as long as its weights do.
//
// A later engine can't plan from what it finds free: the weights' arena is counted as taken, and the least difference
// in a plan would call for another arena, and so for reading the weights again.
type ledger struct {
	*ledgerEntries
	arena     *arena.Arena
	text      []byte // the plan, as JSON
	planIsNew bool
}

type ledgerEntries struct {
	// freeRAM and totalRAM are from before any weights were loaded.
	freeRAM, totalRAM int64
	// mostVRAM is set once the GPU has refused what was planned.
	mostVRAM int64
	// The plan is for target, and stands while leastVRAM is free. Its length is 0 while it is being written.
	target                [32]byte
	leastVRAM, planLength int64
	// weights names the layout of the weights' arena.
	weights [32]byte
}

func openLedger(shared arena.Source, model [32]byte) (*ledger, error) {
	a, err := shared(fmt.Sprintf("plan %x", model[:8]), ledgerBytes)
	if err != nil {
		return nil, err
	}
	const entriesBytes = 256
	l := &ledger{ledgerEntries: &arena.View[ledgerEntries](a.Bytes[:entriesBytes])[0], arena: a, text: a.Bytes[entriesBytes:]}
	if l.weights == [32]byte{} {
		l.totalRAM, l.freeRAM = hardware.Memory()
	}
	return l, nil
}

func (l *ledger) close() { l.arena.Close() }

func (l *ledger) machine() plan.Machine { return plan.Machine{RAM: l.freeRAM, TotalRAM: l.totalRAM} }

// earlierPlan returns the plan that was kept for a target, if it still fits.
func (l *ledger) earlierPlan(target string, gpu *plan.GPU) *plan.Plan {
	p := new(plan.Plan)
	if l.target != sha256.Sum256([]byte(target)) || gpu != nil && gpu.VRAM < l.leastVRAM || json.Unmarshal(l.text[:l.planLength], p) != nil {
		return nil
	}
	return p
}

// keepPlan lets a later engine eat into half of the reserve, since what is free is never quite the same twice.
func (l *ledger) keepPlan(target string, p *plan.Plan, reserve int64) {
	l.planIsNew, l.planLength = true, 0
	l.target, l.leastVRAM = sha256.Sum256([]byte(target)), p.Total().VRAM+reserve/2
	if text, err := json.Marshal(p); err == nil && len(text) <= len(l.text) {
		l.planLength = int64(copy(l.text, text))
	}
}

// distrustVRAM drops the plan, and holds later ones to so many bytes.
func (l *ledger) distrustVRAM(most int64) { l.mostVRAM, l.planLength = max(most, 1), 0 }

// trustedVRAM is as much of what the driver calls free as a plan may count on.
func (l *ledger) trustedVRAM(free, reserve int64) int64 {
	if l.mostVRAM == 0 {
		return free
	}
	return min(free, l.mostVRAM+reserve)
}

// changeWeights notes a layout, and reports whether it replaces another.
func (l *ledger) changeWeights(layout [32]byte) bool {
	earlier := l.weights
	l.weights = layout
	return earlier != layout && earlier != [32]byte{}
}
