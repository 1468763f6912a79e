package plan

import (
	"fmt"
	"strings"

	"strata/internal/text/units"
)

// Lines describes the plan, a line for each tier that it uses.
func (p *Plan) Lines() (lines []string) {
	for _, tier := range []struct {
		name  string
		free  int64
		bytes func(Item) int64
	}{
		{"VRAM", p.VRAM, func(i Item) int64 { return i.VRAM }},
		{"RAM", p.RAM, func(i Item) int64 { return i.RAM }},
		{"the drive", 0, func(i Item) int64 { return i.Disk }},
	} {
		var parts []string
		for _, item := range p.Items {
			if bytes := tier.bytes(item); bytes > 0 {
				parts = append(parts, item.Name+" "+units.Memory(bytes))
			}
		}
		line := fmt.Sprintf("plan for %s: %s", tier.name, units.Memory(tier.bytes(p.Total())))
		if 0 < tier.free && tier.free < unlimited {
			line += " of " + units.Memory(tier.free)
		}
		if len(parts) > 0 {
			lines = append(lines, line+" ("+strings.Join(parts, ", ")+")")
		}
	}
	if p.VRAM > 0 {
		lines = append(lines, "plan for the GPU: "+p.describeGPU())
	}
	if p.Tower.RAM > 0 {
		lines = append(lines, "plan for pictures: "+p.describeTower())
	}
	lines = append(lines, fmt.Sprintf("plan for requests: up to %s tokens each; prompts in chunks of %s",
		units.Count(p.Context), units.Count(p.Chunk)))
	return lines
}

func (p *Plan) describeGPU() string {
	if p.KVResident == 0 {
		return p.Summary() + "; all KV in VRAM"
	}
	return fmt.Sprintf("%s; the KV of %d positions in VRAM", p.Summary(), p.KVResident)
}

// Summary says in a few words where the weights are, for a list of models.
func (p *Plan) Summary() string {
	all, inVRAM, inMemory := sum(p.Experts), sum(p.Slots), sum(p.InMemory())
	switch {
	case p.VRAM == 0 && p.Held == nil:
		return "all in RAM"
	case p.VRAM == 0:
		return fmt.Sprintf("%d%% of experts read from the drive", 100-100*inMemory/all)
	case inVRAM == all:
		return "all in VRAM"
	case inMemory == all:
		return fmt.Sprintf("%d%% of experts in VRAM", 100*inVRAM/all)
	}
	return fmt.Sprintf("%d%% of experts in VRAM, %d%% read from the drive",
		100*inVRAM/all, 100-100*inMemory/all)
}

func (p *planner) noteShortfalls() {
	note := func(format string, values ...any) { p.Notes = append(p.Notes, fmt.Sprintf(format, values...)) }
	asked, oneEach := p.options.ExpertCache, p.model.bytesOf(p.model.everyLayer(1))
	if p.VRAM > 0 && asked.Set && p.wantedExperts()-p.experts.VRAM > oneEach {
		note("--expert-cache asks for %d experts, and VRAM has room for %d", asked.Value, sum(p.Slots))
	}
	if p.experts.Disk > 0 {
		note("%s of experts don't fit in memory and will be read from the drive, which is slow; "+
			"more RAM or a smaller model would cure that", units.Memory(p.experts.Disk))
	}
	if p.Context < p.options.MaxContext {
		advice := "--kv int8 halves what a token takes"
		if p.experts.Disk > 0 {
			advice += ", and --max-context trades context for experts in RAM"
		}
		note("RAM has room for %d of the context's %d tokens, so that is the context that clients are told; %s",
			p.Context, p.options.MaxContext, advice)
	}
}

func sum(counts []int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}
