package backend

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"

	"strata/internal/engine/device/vulkan"
	"strata/internal/plan"
	"strata/internal/sys/arena"
)

// handoverBytes has room for the plan of a model with thousands of layers.
const handoverBytes = 256 << 10

// handover is what an engine leaves to those that follow it, in an arena that lasts as long as its weights do.
//
// A restarted engine reuses the first plan, because the weights still in RAM make free memory look smaller. Any other
// plan would need another arena, and so would read the weights again.
type handover struct {
	*handoverEntries
	arena     *arena.Arena
	text      []byte // the plan, as JSON
	planIsNew bool
}

type handoverEntries struct {
	// These are from before any weights were loaded.
	freeRAM, totalRAM, commit int64
	// mostVRAM is set once the GPU has refused what was planned.
	mostVRAM int64
	// The plan is for target, and stands while leastVRAM is free. Its length is 0 while it is being written.
	target                [32]byte
	leastVRAM, planLength int64
	// weights names the layout of the weights' arena.
	weights [32]byte
	// attempts has a digest of each tuning of the GPU that is being tried, or was when an engine ended. The rest are 0.
	attempts [8]uint64
}

func openHandover(shared arena.Source, model [32]byte) (*handover, error) {
	a, err := shared.Get(arena.Key{Kind: arena.Plan, Name: fmt.Sprintf("%x", model[:8]), Size: handoverBytes})
	if err != nil {
		return nil, err
	}
	const entriesBytes = 256
	entries := &arena.View[handoverEntries](a.Bytes[:entriesBytes])[0]
	h := &handover{handoverEntries: entries, arena: a, text: a.Bytes[entriesBytes:]}
	if h.weights == [32]byte{} {
		host := measureHost()
		h.freeRAM, h.totalRAM, h.commit = host.RAM, host.TotalRAM, host.Commit
	}
	return h, nil
}

func (h *handover) close() { h.arena.Close() }

func (h *handover) machine() plan.Machine {
	return plan.Machine{RAM: h.freeRAM, TotalRAM: h.totalRAM, Commit: h.commit}
}

// earlierPlan returns the plan that was kept for a target, if it still fits.
func (h *handover) earlierPlan(target string, gpu *plan.GPU) *plan.Plan {
	p := new(plan.Plan)
	fits := gpu == nil || gpu.VRAM >= h.leastVRAM
	if h.target != sha256.Sum256([]byte(target)) || !fits || json.Unmarshal(h.text[:h.planLength], p) != nil {
		return nil
	}
	return p
}

// keepPlan lets a later engine eat into half of the reserve, since what is free is never quite the same twice.
func (h *handover) keepPlan(target string, p *plan.Plan, reserve int64) {
	h.planIsNew = true
	h.planLength = 0
	h.target = sha256.Sum256([]byte(target))
	h.leastVRAM = p.Total().VRAM + reserve/2
	if text, err := json.Marshal(p); err == nil && len(text) <= len(h.text) {
		h.planLength = int64(copy(h.text, text))
	}
}

// distrustVRAM drops the plan, and holds later ones to so many bytes.
func (h *handover) distrustVRAM(most int64) {
	h.mostVRAM = max(most, 1)
	h.planLength = 0
}

// trustedVRAM is as much of what the driver calls free as a plan may count on.
func (h *handover) trustedVRAM(free, reserve int64) int64 {
	if h.mostVRAM == 0 {
		return free
	}
	return min(free, h.mostVRAM+reserve)
}

// changeWeights notes a layout, and reports whether it replaces another.
func (h *handover) changeWeights(layout [32]byte) bool {
	earlier := h.weights
	h.weights = layout
	return earlier != layout && earlier != [32]byte{}
}

// guard makes an attempt with a tuning, unless an earlier engine never came back from one. A driver's compiler can
// crash the process, and the next engine should not go the same way.
func (h *handover) guard(t vulkan.Tuning, attempt func() error) error {
	sum := fnv.New64()
	fmt.Fprintf(sum, "%#v", t)
	free := slices.Index(h.attempts[:], 0)
	if free < 0 || slices.Contains(h.attempts[:], sum.Sum64()) {
		return errors.New("the engine crashed or hung")
	}
	h.attempts[free] = sum.Sum64()
	err := attempt()
	h.attempts[free] = 0 // not deferred: a panic must leave it
	return err
}
