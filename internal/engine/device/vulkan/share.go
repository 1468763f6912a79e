package vulkan

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// When a prefill is too short to hide the bus behind the GPU's work, the CPU computes some of the absent experts while
// the others cross. Sending an expert costs the same however many rows choose it, and computing it costs more for each,
// so the CPU takes those with the fewest rows. A layer is sent before its routing is known, so the rows are those that
// the policy expects.

const (
	// From sendAllRows on, nearly every expert is chosen, so those on the drive are best read ahead.
	sendAllRows = 512
	// A timing takes sampleExperts, which are more than a processor's caches hold, from each of sampleLayers.
	sampleExperts, sampleLayers = 64, 3
)

// costs are in seconds. With the zero value, the CPU has no share.
type costs struct {
	// busByte is for a byte from RAM to VRAM.
	busByte float64
	// On the CPU, expert is for each expert that any row chooses, and choice for each row that does.
	expert, choice float64
	// mixerRow is the GPU's time for a row in the latest mixer, during which the CPU has no experts to compute.
	mixerRow float64
}

// cpuShare is how many of a layer's absent experts the CPU should take for the layer to end soonest. Choices has each
// one's expected rows, in ascending order.
func (c costs) cpuShare(choices []float64, rows, rowBytes, expertBytes int) (best int) {
	sending := func(kept int) float64 { return c.busByte * float64((len(choices)-kept)*expertBytes) }
	// Any share at all has the rows cross the bus, there and back.
	computing := float64(rows) * (c.mixerRow + 2*c.busByte*float64(rowBytes))
	soonest := sending(0)
	for i, n := range choices {
		computing += c.expert*(1-math.Exp(-n)) + c.choice*n
		if end := max(computing, sending(i+1)); end < soonest {
			best = i + 1
			soonest = end
		}
	}
	return best
}

// toSend lists the absent experts of a layer that are not left to the CPU, in ascending order.
func (d *Device) toSend(l *expertLayer, rows int) (sent []int) {
	c, costs := &d.experts, d.experts.stream.costs
	var inRAM []int
	for expert, address := range l.addresses() {
		switch {
		case address != 0:
		case c.held(l, expert) != nil:
			inRAM = append(inRAM, expert)
		case rows >= sendAllRows || !d.config.Share:
			sent = append(sent, expert)
		}
	}
	rates := d.expectedUses(l)
	slices.SortStableFunc(inRAM, func(a, b int) int { return cmp.Compare(rates[a], rates[b]) })
	choices := make([]float64, len(inRAM))
	for i, expert := range inRAM {
		choices[i] = float64(rows) * float64(rates[expert])
	}
	kept := costs.cpuShare(choices, rows, 4*l.op.Router.Cols, l.slotBytes)
	// A cache that has shrunk lacks more than the ring holds.
	overflow := len(sent) + len(inRAM) - int(c.stream.halfBytes)/l.slotBytes
	sent = append(sent, inRAM[min(max(kept, overflow), len(inRAM)):]...)
	slices.Sort(sent)
	return sent
}

// expectedUses is each expert's uses a token. Those that a young policy can't account for are spread evenly.
func (d *Device) expectedUses(l *expertLayer) []float32 {
	rates, unknown := make([]float32, len(l.slots)), float32(l.op.Used)
	if d.config.Policy != nil {
		d.config.Policy.Expected(l.op.Index, rates)
	}
	for _, rate := range rates {
		unknown -= rate
	}
	for expert := range rates {
		rates[expert] += max(unknown, 0) / float32(len(rates))
	}
	return rates
}

// measureCosts times the bus and the CPU on experts in RAM. It overwrites the ring, so it comes before the slots are
// filled.
func (d *Device) measureCosts() {
	c, s := &d.experts, &d.experts.stream
	var samples []costs
	for _, l := range c.layers {
		var held []int
		for expert := range l.slots {
			if c.held(l, expert) != nil && len(held) < min(sampleExperts, int(s.halves[0].room.size)/l.slotBytes) {
				held = append(held, expert)
			}
		}
		if len(held) > 0 && len(samples) < sampleLayers {
			samples = append(samples, d.sampleCosts(l, held))
		}
	}
	// The least of each is the one that other programs disturbed least.
	for i, sample := range samples {
		if i == 0 {
			s.costs = sample
		}
		s.costs.busByte = min(s.costs.busByte, sample.busByte)
		if sample.expert+sample.choice < s.costs.expert+s.costs.choice {
			s.costs.expert = sample.expert
			s.costs.choice = sample.choice
		}
	}
}

func (d *Device) sampleCosts(l *expertLayer, held []int) costs {
	const moreRows = 8
	var s shipment
	for i, slot := range carve([]region{d.experts.stream.halves[0].room}, len(held), l.slotBytes) {
		s.add(l, held[i], slot, d.experts.held(l, held[i]))
	}
	each := func(t time.Duration) float64 { return t.Seconds() / float64(len(held)) }
	many, one := each(d.timeCPU(l, held, 1+moreRows)), each(d.timeCPU(l, held, 1))
	choice := min(max(many-one, 0)/moreRows, one)
	return costs{
		busByte: each(fastest(1, func() { d.uploadCopies(&s) })) / float64(l.slotBytes),
		expert:  one - choice, choice: choice,
	}
}

// timeCPU computes some experts, each for so many rows of its own.
func (d *Device) timeCPU(l *expertLayer, held []int, rowsEach int) time.Duration {
	rows, used := rowsEach*len(held), l.op.Used
	x := slices.Repeat([]float32{1}, rows*l.op.Router.Cols)
	sum, chosen, weights := slices.Clone(x), slices.Repeat([]int32{-1}, rows*used), make([]float32, rows*used)
	for row := range rows {
		chosen[row*used] = int32(held[row%len(held)])
	}
	return fastest(1, func() { d.experts.host.Sum(sum, x, l.op, chosen, weights, make([]error, rows)) })
}
