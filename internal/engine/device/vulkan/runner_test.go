package vulkan

import (
	"slices"
	"testing"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/engine/experts"
	"strata/internal/engine/model"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/files/quant"
)

func newCPU() *cpu.Device { return cpu.New(kernel.Variants()[0], 2, nil) }

func build(t *testing.T, path, draft string, cache quant.Type) *model.Model {
	t.Helper()
	o := model.Options{Cache: cache}
	if draft != "" {
		o.Draft = gguftest.Open(t, draft)
	}
	return must(model.New(gguftest.Open(t, path), o))
}

// sharing gives each layer so many slots, and the CPU the other experts.
func sharing(t *testing.T, m *model.Model, slots int) Config {
	t.Helper()
	layers, config := m.Mixtures, Config{CPU: newCPU()}
	t.Cleanup(config.CPU.Close)
	if len(layers) > 0 {
		config.Slots = slices.Repeat([]int{slots}, len(layers))
		config.Policy = experts.NewPolicy(experts.Uniform(m.ExpertCounts()))
	}
	return config
}

func since(d *Device, before Counters) Counters {
	c := d.Counters()
	return Counters{
		c.Hits - before.Hits, c.Misses - before.Misses, c.Swaps - before.Swaps, c.FileReads - before.FileReads,
		c.Dispatches - before.Dispatches, c.Barriers - before.Barriers, c.Submissions - before.Submissions,
		c.HostWaits - before.HostWaits,
		c.Recordings - before.Recordings, c.Allocations - before.Allocations, c.BusBytes - before.BusBytes,
		c.ReadBackBytes - before.ReadBackBytes,
	}
}

type runner struct {
	*model.Runner
	t      *testing.T
	device device.Device
}

// start loads a model into a device, which the test's end closes.
func start(t *testing.T, m *model.Model, d device.Device) runner {
	t.Helper()
	load(t, &m.Inventory, d)
	return runner{model.NewRunner(m, d, nil), t, d}
}

// awaitSide makes swaps go on at the same pace however busy the machine is.
func awaitSide(d *Device) {
	if done := d.experts.side.done; done != nil {
		done <- <-done
	}
}

type tableRows func(dst []float32, n int)

func (take tableRows) Take(dst []float32, n int) { take(dst, n) }

// prepare gives a part its room, and its rows of the table.
func (r runner) prepare(part model.Part) (model.Part, error) {
	if err := part.Sequence.Reserve(len(part.Tokens) + device.MaxTentative); err != nil {
		return part, err
	}
	if before, n := part.Sequence.Tokens(), r.Model().NGrams; n != nil {
		rows, width := n.AppendRows(nil, slices.Concat(before, part.Tokens), len(before)), n.Table.Shape[0]
		part.Rows = tableRows(func(dst []float32, count int) {
			stored := make([]byte, n.Table.Type.RowBytes(width))
			for i, row := range rows[:count] {
				must(n.Table.ReadAt(stored, row*int64(len(stored))))
				n.Table.Type.Decode(dst[i*width:][:width], stored)
			}
			rows = rows[count:]
		})
	}
	return part, nil
}

func (r runner) try(part model.Part) ([]float32, error) {
	part, err := r.prepare(part)
	if err != nil {
		return nil, err
	}
	logits, err := r.Forward(r.t.Context(), []model.Part{part})
	if d, ok := r.device.(*Device); ok {
		awaitSide(d)
	}
	return slices.Clone(logits), err
}

func (r runner) forward(s *model.Sequence, tokens []int32, tentative int) []float32 {
	return must(r.try(model.Part{Sequence: s, Tokens: tokens, Outputs: len(tokens), Tentative: tentative}))
}

func (r runner) last(s *model.Sequence, tokens []int32) []float32 {
	return must(r.try(model.Part{Sequence: s, Tokens: tokens, Outputs: 1}))
}

// logits reads tokens in chunks of the given sizes, over and over.
func (r runner) logits(tokens []int32, sizes ...int) (all []float32) {
	s := must(r.NewSequence())
	defer s.Free()
	for i := 0; len(tokens) > 0; i++ {
		n := min(len(tokens), sizes[i%len(sizes)])
		all, tokens = append(all, r.forward(s, tokens[:n], 0)...), tokens[n:]
	}
	return all
}
