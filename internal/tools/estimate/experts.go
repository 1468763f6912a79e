package estimate

import (
	"math"

	"strata/internal/engine/device"
	"strata/internal/tools/synthetic"
)

const (
	// A layer's experts are counted in bands of popularity, from the hottest to the coldest.
	bands = 16
	// A cache that learns which experts are hot hits as often as one of this share of its size that knew.
	learned = 0.75
	// With streamedChoices for each expert, a prompt reads all absent ones, chosen or not.
	streamedChoices = 4
)

// expertCost adds the seconds that the bus is busy.
type expertCost struct {
	cost
	sending float64
}

// demand is what a pass asks of some of a layer's experts.
type demand struct {
	// chosen is how many of them any row chooses, and choices how many times they are chosen.
	chosen, choices float64
	// cpuSeconds is the processor's time for their products.
	cpuSeconds float64
}

// wholeExpert returns the times for all of an expert's weights, and the activations around its matrices.
func (r Run) wholeExpert(op *device.Mixture) (times Product, values float64) {
	for _, w := range op.Experts.Matrices() {
		p, weights := r.Limits.CPU.Products[w.Type], weightsIn(w)
		times.One += weights * p.One
		times.Few += weights * p.Few
		times.Many += weights * p.Many
		times.Pack += weights * p.Pack
		values += valuesAround(w)
	}
	return times, values
}

// demandOn covers the experts from one rank to another, where 0 is the hottest and 1 the coldest.
func (r Run) demandOn(op *device.Mixture, rows int, from, to float64) (d demand) {
	count := float64(op.Count())
	expert, values := r.wholeExpert(op)
	for band := range bands {
		low, high := max(from, float64(band)/bands), min(to, float64(band+1)/bands)
		if low >= high {
			continue
		}
		chance := min(float64(op.Used)/count*synthetic.Popularity((low+high)/2), 1)
		chosen := (high - low) * count * (1 - math.Pow(1-chance, float64(rows)))
		choices := (high - low) * count * chance * float64(rows)
		d.chosen += chosen
		d.choices += choices
		d.cpuSeconds += chosen*expert.time(choices/chosen) + choices*values*r.Limits.CPU.Value
	}
	return d
}

// cachedRank is the rank up to which experts are as good as present, in a cache with room for so many of count.
func cachedRank(room, count int) float64 {
	share := float64(room) / float64(count)
	// A cache that is nearly whole has little to learn.
	return share * (learned + (1-learned)*share*share)
}

// experts is the cost of a layer's routed experts, of which so many are in RAM or VRAM.
func (r Run) experts(op *device.Mixture, rows, inMemory int) (c expertCost) {
	count, size := op.Count(), float64(op.ExpertBytes())
	lent := 0
	if r.Plan.Lendable != nil {
		lent = r.Plan.Lendable[op.Index]
	}

	read := r.demandOn(op, rows, cachedRank(inMemory, count), 1).chosen
	if rows*op.Used >= streamedChoices*count {
		read = float64(count - inMemory)
		if !r.onGPU() {
			// The loan is sized for a whole chunk and a layer's buffers. Those that it displaces are read again.
			read += float64(lent) * (1 + float64(rows)/float64(r.Plan.Chunk)) / 2
		}
	}
	drive := &r.Limits.Drive
	if read > 0 {
		c.reading = read * (size/drive.BytesPerSecond + float64(len(op.Experts.Matrices()))/drive.ReadsPerSecond)
	}
	expert, _ := r.wholeExpert(op)
	c.computing = read * expert.Pack

	if !r.onGPU() {
		c.computing += r.demandOn(op, rows, 0, 1).cpuSeconds + 3*jobSeconds
		return c
	}
	slots := r.Plan.Slots[op.Index]
	if r.Plan.StreamRows > 0 && rows >= r.Plan.StreamRows {
		c.computing += r.gpuExpertSeconds(op, r.demandOn(op, rows, 0, 1))
		c.sending = float64(count-slots+lent) * size / r.Limits.GPU.Bus
		return c
	}
	inVRAM := cachedRank(slots, count)
	onGPU := r.gpuExpertSeconds(op, r.demandOn(op, rows, 0, inVRAM))
	c.computing += max(onGPU, r.demandOn(op, rows, inVRAM, 1).cpuSeconds)
	if slots < count {
		c.computing += r.Limits.GPU.RoundTripS
	}
	return c
}

func (r Run) gpuExpertSeconds(op *device.Mixture, d demand) (seconds float64) {
	for _, w := range op.Experts.Matrices() {
		seconds += gpuDispatchSeconds + r.gpuSeconds(d.chosen*bytesIn(w), d.choices*weightsIn(w)/gpuExpertShare)
		seconds += r.gpuSeconds(d.choices*gpuValueBytes*valuesAround(w), 0)
	}
	return seconds
}
