package plan

import (
	"fmt"

	"strata/internal/text/units"
)

// A vision tower is in memory only while pictures come, so it takes no share of its own: a plan is the same with and
// without one. In VRAM it borrows the slots of experts. In RAM it takes what is spare, and then the room of saves.

// Tower is a vision tower's sizes, in bytes.
type Tower struct {
	// Device is for its weights and workspace, and Host is the RAM for pixels and embeddings.
	Device, Host int64
}

// placeTower comes last, when it is known what is spare.
func (p *planner) placeTower() {
	p.SpareRAM = max(p.ramLeft(), 0)
	t := p.model.Tower
	if t == (Tower{}) {
		return
	}
	p.Tower = Item{Name: "vision tower", RAM: t.Device + t.Host}
	// It leaves a prefill's loan alone. Saves in VRAM give way to it only by not having grown yet.
	room := p.vramLeft() + p.model.bytesOf(p.fixedSlots())
	if p.VRAM > 0 && p.KVResident == 0 {
		room += p.sequences.VRAM - p.kvBytes(0)
	}
	if p.VRAM > 0 && t.Device <= room {
		p.Tower.VRAM = t.Device
		p.Tower.RAM = t.Host
	}
	if lack := p.Tower.RAM - p.SpareRAM - p.LoanFromSaves(p.Tower.RAM); lack > 0 {
		p.Notes = append(p.Notes, fmt.Sprintf("the vision tower needs %s more RAM than the plan can lend it, "+
			"so a picture is read only if the system has that much free", units.Memory(lack)))
	}
}

// LoanFromSaves is how much less the prefix cache may hold while a tower has so many bytes of RAM. Half is never lent,
// or the prompt with the picture could not be saved.
func (p *Plan) LoanFromSaves(bytes int64) int64 { return min(max(bytes-p.SpareRAM, 0), p.CacheRAM/2) }

func (p *Plan) describeTower() string {
	line := "the vision tower borrows "
	if p.Tower.VRAM > 0 {
		line += units.Memory(p.Tower.VRAM) + " of VRAM and "
	}
	line += units.Memory(p.Tower.RAM) + " of RAM while pictures come"
	if loan := p.LoanFromSaves(p.Tower.RAM); loan > 0 {
		line += ", " + units.Memory(loan) + " of it from saved states"
	}
	return line
}
