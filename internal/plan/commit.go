package plan

import (
	"fmt"

	"strata/internal/contract"
	"strata/internal/text/units"
)

// withinCommit makes a plan again with less RAM, if the system would not commit all that it takes. Windows refuses any
// allocation past RAM and the page file together, and counts each byte of VRAM as if it had to be paged out.
func withinCommit(p *Plan, m *Model, machine Machine, o contract.Settings) (*Plan, *Shortage) {
	total := p.Total()
	need := total.RAM + total.VRAM + Headroom(m.Dense+m.allExperts())
	if need <= machine.Commit {
		p.Bounded = p.Bounded || p.RAM+total.VRAM > machine.Commit
		return p, nil
	}
	advice := fmt.Sprintf("make the page file at least %s larger, or let Windows manage its size",
		units.Memory(need-machine.Commit))

	// A discrete card's share does not depend on RAM. An integrated one's is counted in the RAM already.
	o.RAM = machine.Commit
	if machine.GPU != nil && !machine.GPU.Integrated {
		o.RAM -= total.VRAM
	}
	o.RAM = min(max(o.RAM, 1), p.RAM)
	smaller, short := attempt(m, machine, o)
	if short != nil || smaller.Total().RAM+smaller.Total().VRAM > machine.Commit {
		return nil, &Shortage{Tier: "RAM and page file", Need: need, Free: machine.Commit, advice: advice}
	}
	smaller.Notes = append(smaller.Notes, fmt.Sprintf(
		"Windows has %s left to commit, in which VRAM counts too, so only %s of the %s of free RAM is used; %s",
		units.Memory(machine.Commit), units.Memory(smaller.RAM), units.Memory(p.RAM), advice))
	return smaller, nil
}
