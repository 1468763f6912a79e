package estimate

import (
	"math"

	"strata/internal/engine/device"
	"strata/internal/engine/ple"
	"strata/internal/files/quant"
	"strata/internal/plan"
)

// These relate the engine's passes to the timings of single products.
const (
	// Each activation that enters or leaves a matrix goes through about valueTouches element-wise operations, and each
	// of the residual's through residualTouches in each layer.
	valueTouches, residualTouches = 1.5, 8
	// jobSeconds is for starting the threads on a matrix, and waiting for the last.
	jobSeconds = 4e-6
	// Attention and DeltaNet run at mixerShare of the speed of an F32 product.
	mixerShare = 0.5
	// A state's number is in two products and one update.
	stateMadds = 3
	// sustained is the share of the timings' speed that a whole pass keeps, since they drop their slow samples.
	sustained = 0.87
	// These are how much of the shorter of reading and computing the longer does not hide. Reads wait for free buffers
	// and take processor time. A decode step's also wait for the routing, so only its experts are computed beside them.
	promptUnhidden, decodeUnhidden = 0.5, 0.9
)

// These are guesses, from docs/gpu-internals.md. No card has been measured.
const (
	// The shares of a GPU's peak rates that its kernels reach.
	gpuMemoryShare, gpuDenseShare, gpuExpertShare = 0.5, 0.42, 0.23
	// gpuValueBytes is the traffic for one element-wise operation on one activation.
	gpuValueBytes = 4
	// gpuDispatchSeconds is the least time for a matrix, with the small dispatches around it.
	gpuDispatchSeconds = 8e-6
)

// Run is a model, placed on a PC.
type Run struct {
	Model  *Model
	Plan   *plan.Plan
	Limits *Limits
}

// Prompt is the tokens a second at which a prompt is read, after depth tokens.
func (r Run) Prompt(tokens, depth int) float64 {
	var computing, reading float64
	for done := 0; done < tokens; done += r.Plan.Chunk {
		c := r.pass(min(r.Plan.Chunk, tokens-done), depth+done)
		computing += c.computing
		reading += c.reading
	}
	return float64(tokens) / r.together(computing, reading+r.tableSeconds(tokens), promptUnhidden)
}

// Decode is the tokens a second of one answer after depth tokens, without drafts.
func (r Run) Decode(depth int) float64 {
	c := r.pass(1, depth)
	return 1 / r.together(c.computing, c.reading+r.tableSeconds(1), decodeUnhidden)
}

func (r Run) together(computing, reading, unhidden float64) float64 {
	if !r.onGPU() {
		computing /= sustained
	}
	if r.Limits.Drive.Computed {
		return computing + reading
	}
	return max(computing, reading) + unhidden*min(computing, reading)
}

func (r Run) onGPU() bool { return r.Plan.VRAM > 0 }

// cost is the seconds that a pass keeps the processors busy, and the drive.
type cost struct{ computing, reading float64 }

func (r Run) pass(rows, depth int) cost {
	m := r.Model
	var c cost
	for _, w := range m.everyRow {
		c.computing += r.matrixSeconds(w, rows)
	}
	for _, w := range m.lastRow {
		c.computing += r.matrixSeconds(w, 1)
	}
	c.computing += r.mixerSeconds(rows, depth)
	c.computing += r.valueSeconds(residualTouches*m.residualValues*float64(len(m.mixtures)), rows)

	var sending float64
	inMemory := r.Plan.InMemory()
	for layer, op := range m.mixtures {
		if layer == len(m.mixtures)-1 {
			rows = 1
		}
		e := r.experts(op, rows, inMemory[layer])
		c.computing += e.computing
		c.reading += e.reading
		sending += e.sending
	}
	c.computing = max(c.computing, sending)
	return c
}

func weightsIn(w *device.Weight) float64    { return float64(w.Rows) * float64(w.Cols) }
func bytesIn(w *device.Weight) float64      { return float64(w.Rows) * float64(w.Type.RowBytes(w.Cols)) }
func valuesAround(w *device.Weight) float64 { return valueTouches * float64(w.Rows+w.Cols) }

// matrixSeconds is for a dense matrix, with the element-wise work around it.
func (r Run) matrixSeconds(w *device.Weight, rows int) float64 {
	seconds := r.valueSeconds(valuesAround(w), rows)
	if r.onGPU() {
		return seconds + gpuDispatchSeconds + r.gpuSeconds(bytesIn(w), weightsIn(w)*float64(rows)/gpuDenseShare)
	}
	return seconds + jobSeconds + weightsIn(w)*r.Limits.CPU.Products[w.Type].time(float64(rows))
}

// gpuSeconds is for a kernel that is bound by its reads or by its arithmetic.
func (r Run) gpuSeconds(bytes, madds float64) float64 {
	gpu := &r.Limits.GPU
	return max(bytes/(gpuMemoryShare*gpu.Memory), madds/gpu.Madds)
}

// valueSeconds is for element-wise work on so many activations of each row.
func (r Run) valueSeconds(values float64, rows int) float64 {
	if r.onGPU() {
		return r.gpuSeconds(gpuValueBytes*values*float64(rows), 0)
	}
	// A row is one thread's work.
	return values * float64(max(rows, r.Limits.CPU.Threads)) * r.Limits.CPU.Value
}

// mixerSeconds is for attention and DeltaNet, without their projections.
func (r Run) mixerSeconds(rows, depth int) float64 {
	// The state is read and written once a pass.
	madds, floats := stateMadds*r.Model.stateValues*float64(rows), 2*r.Model.stateValues
	for _, op := range r.Model.attentions {
		visible := float64(depth) + float64(rows+1)/2
		if index := op.Indexer; index != nil && visible > float64(index.Blocks*index.BlockPositions) {
			madds += float64(rows) * visible / float64(index.BlockPositions) * float64(index.Heads*index.Width)
			visible = float64(index.Blocks * index.BlockPositions)
		}
		madds += 2 * float64(rows) * visible * float64(op.Heads*op.Width)
		floats += 2 * visible * float64(op.KeyHeads*op.Cache.RowBytes(op.Width)) / 4
	}
	if r.onGPU() {
		return r.gpuSeconds(4*floats, madds/gpuDenseShare)
	}
	f32 := r.Limits.CPU.Products[quant.F32]
	return max(floats*f32.One, madds*f32.Many/manyTokens/mixerShare)
}

// tableSeconds is the drive's time for the n-gram table's rows.
func (r Run) tableSeconds(tokens int) float64 {
	d, table := &r.Limits.Drive, float64(r.Model.Sizes.Table)
	if table == 0 {
		return 0
	}
	singly := float64(tokens*r.Model.tableRows) / d.ReadsPerSecond
	if d.ReadsPerSecond >= ple.SlowRate {
		return singly
	}
	return (1 - float64(r.Plan.TableRAM)/table) * math.Min(singly, table/d.BytesPerSecond)
}
