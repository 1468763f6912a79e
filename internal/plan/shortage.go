package plan

import (
	"fmt"

	"strata/internal/contract"
	"strata/internal/text/units"
)

// Shortage is why a model can't run. Its text is one line, which also says what would fit.
type Shortage struct { //nolint:errname // callers also show it as a finding, where nothing has failed
	Tier       string // such as "RAM" or "VRAM"
	Need, Free int64
	advice     string
}

func (s *Shortage) Error() string {
	return fmt.Sprintf("the model needs %s of %s, and %s is free; %s",
		units.Memory(s.Need), s.Tier, units.Memory(s.Free), s.advice)
}

// advise looks for one flag that would make the model fit, and otherwise says how much smaller it would have to be.
func (s *Shortage) advise(m *Model, machine Machine, o contract.Settings) {
	for _, way := range []struct {
		flag   string
		change func(*contract.Settings)
	}{
		{"a smaller --prefill", func(o *contract.Settings) { o.Chunk = leastChunk }},
		{"--kv-resident auto", func(o *contract.Settings) { o.KVResident = contract.Optional[int]{} }},
		{"--parallel 1", func(o *contract.Settings) { o.Parallel = 1 }},
		{"a smaller --max-context", func(o *contract.Settings) { o.MaxContext = pagePositions }},
		{"a smaller --vram-reserve-mib", func(o *contract.Settings) { o.VRAMReserve = contract.Some[int64](0) }},
		{"a larger --ram-mib", func(o *contract.Settings) { o.RAM = 0 }},
	} {
		changed := o
		way.change(&changed)
		if _, short := attempt(m, machine, changed); short == nil {
			s.advice = "it would fit with " + way.flag
			return
		}
	}
	what := "weights"
	if m.allExperts() > 0 {
		what = "weights besides its experts"
	}
	s.advice = fmt.Sprintf("free %s more", units.Memory(s.Need-s.Free))
	if s.Tier == "RAM" && s.Need > machine.TotalRAM {
		s.advice = "add RAM"
	}
	fitting := m.Dense - (s.Need - s.Free)
	if fitting > 0 && (s.Tier == "VRAM" || machine.GPU == nil || machine.GPU.Integrated) {
		s.advice += fmt.Sprintf(", or choose a model with at most %s of %s, where this has %s",
			units.Memory(fitting), what, units.Memory(m.Dense))
	}
}
