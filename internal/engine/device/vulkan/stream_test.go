package vulkan

import (
	"slices"
	"testing"

	"strata/internal/engine/device"
	"strata/internal/engine/device/devicetest"
	"strata/internal/sys/arena"
)

// load loads an inventory into a device, which the test's end closes.
func load(t *testing.T, inventory *device.Inventory, d device.Device) {
	t.Helper()
	ram := must(arena.New(d.RAMBytes(inventory) + 1))
	t.Cleanup(ram.Close)
	t.Cleanup(d.Close)
	must(0, d.Load(t.Context(), inventory, ram.Bytes, func(int64) {}))
}

// The steps are those of a model's pass: in each layer, the mixer's slices and then the mixture's.
func TestALongPromptMovesEachAbsentExpertOnceAndALayerAhead(t *testing.T) {
	const rows, slice, slots, held = 8192, 2048, 2, 3
	suite, host := devicetest.New(nil), newCPU()
	t.Cleanup(host.Close)
	each := func(n int) []int { return slices.Repeat([]int{n}, len(suite.Mixtures)) }
	d := open(t, Config{CPU: host, Slots: each(slots), Held: each(held), StreamRows: 128})
	load(t, &suite.Inventory, d)
	moved := new(counts)
	d.experts.side.mover.counts = moved

	var least, most, inFile int64
	// Each of the two layers has experts in all three tiers, and few enough to be quick.
	unsuited := func(op *device.Mixture) bool { return op.Count() <= slots+held || op.Count() > 100 }
	suited := slices.DeleteFunc(slices.Clone(suite.Mixtures), unsuited)
	layers := []*device.Mixture{suited[0], suited[1], nil}
	if !d.Borrow(rows) {
		t.Fatal("the prompt does not stream")
	}
	for i, op := range layers[:2] {
		for range rows / slice {
			d.Stream(op, layers[i+1])
			must(0, d.Finish())
			awaitSide(d)
		}
		if next := d.incomplete(layers[i+1]); next != nil && d.experts.stream.halfOf(next) == nil {
			t.Errorf("layer %d's mixer has ended, and the next layer's experts are not on their way", i)
		}
		for range rows / slice {
			d.Stream(op, layers[i+1])
			d.Mixture(d.Upload(make([]float32, slice*op.Router.Cols), op.Router.Cols), op, make([]error, slice))
			d.Release(0)
			must(0, d.Finish())
		}
		least += int64(op.Count()-slots) * op.ExpertBytes()
		most += int64(op.Count()-slots) * slotBytes(op)
		inFile += int64(op.Count() - slots - held)
	}
	d.Return()
	if bytes := moved.busBytes.Load(); bytes < least || bytes > most || d.Counters().FileReads != inFile {
		t.Errorf("%d bytes crossed the bus, want %d to %d; %d experts were read, want %d",
			bytes, least, most, d.Counters().FileReads, inFile)
	}
}
