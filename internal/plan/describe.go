package plan

import (
	"fmt"
	"strings"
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
				parts = append(parts, item.Name+" "+size(bytes))
			}
		}
		line := fmt.Sprintf("plan for %s: %s", tier.name, size(tier.bytes(p.Total())))
		if 0 < tier.free && tier.free < unlimited {
			line += " of " + size(tier.free)
		}
		if len(parts) > 0 {
			lines = append(lines, line+" ("+strings.Join(parts, ", ")+")")
		}
	}
	if p.VRAM > 0 {
		lines = append(lines, "plan for the GPU: "+p.describeGPU())
	}
	return lines
}

func (p *Plan) describeGPU() string {
	parts := []string{p.Summary(), fmt.Sprintf("prompts in chunks of %d", p.Chunk), "all KV in VRAM"}
	if p.KVResident > 0 {
		parts[2] = fmt.Sprintf("the KV of %d positions in VRAM", p.KVResident)
	}
	return strings.Join(parts, "; ")
}

// Summary says in a few words where the weights are, for a list of models.
func (p *Plan) Summary() string {
	all, inVRAM, inRAM := p.Experts*len(p.Slots), sum(p.Slots), sum(p.Held)
	switch {
	case p.VRAM == 0 && p.Held == nil:
		return "all in RAM"
	case p.VRAM == 0:
		return fmt.Sprintf("%d%% of experts read from the drive", 100-100*inRAM/all)
	case inVRAM == all:
		return "all in VRAM"
	case p.Held == nil || inVRAM+inRAM == all:
		return fmt.Sprintf("%d%% of experts in VRAM", 100*inVRAM/all)
	}
	return fmt.Sprintf("%d%% of experts in VRAM, %d%% read from the drive", 100*inVRAM/all, 100-100*(inVRAM+inRAM)/all)
}

func (p *planner) noteShortfalls() {
	note := func(format string, values ...any) { p.Notes = append(p.Notes, fmt.Sprintf(format, values...)) }
	if asked := p.options.ExpertCache; p.VRAM > 0 && asked.Set && p.wantedExperts()-p.experts.VRAM > p.model.bytesOf(p.model.everyLayer(1)) {
		note("--expert-cache asks for %d experts, and VRAM has room for %d", asked.Value, sum(p.Slots))
	}
	if p.experts.Disk > 0 {
		note("%s of experts don't fit in memory and will be read from the drive, which is slow; more RAM or a smaller model would cure that",
			size(p.experts.Disk))
	}
	if p.Context < p.options.MaxContext {
		note("RAM has room for %d of the context's %d tokens, and a longer request may fail; --kv int8 halves what a token takes", p.Context, p.options.MaxContext)
	}
}

func sum(counts []int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}

func size(bytes int64) string {
	switch {
	case bytes >= 1<<30:
		return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
	case bytes >= 1<<20:
		return fmt.Sprintf("%d MiB", bytes>>20)
	}
	return fmt.Sprintf("%d KiB", (bytes+1023)>>10)
}
