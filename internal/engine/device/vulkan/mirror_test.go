package vulkan

import (
	"math/rand/v2"
	"slices"
	"testing"

	"strata/internal/engine/device"
	"strata/internal/engine/device/vulkan/vk"
	"strata/internal/files/quant"
	"strata/internal/files/quant/quanttest"
)

// attending is one sequence in two layers of attention.
type attending struct {
	*Device
	layers [2]*device.Attention
	span   device.Span
	rng    *rand.Rand
	// results has all that the layers gave.
	results []float32
}

func startAttending(t *testing.T, config Config, pages int) *attending {
	t.Helper()
	a := &attending{Device: open(t, config), rng: rand.New(rand.NewPCG(1, 2))}
	if !thorough {
		a.limits.matrix = vk.MatrixShape{} // that shader takes seconds to compile
	}
	load(t, new(device.Inventory), a.Device)
	plain, rope := device.Norm{Width: 40}, &device.Rope{Frequencies: make([]float32, 20), Adjacent: true, Magnitude: 1}
	for i := range a.layers {
		a.layers[i] = &device.Attention{
			Heads: 3, KeyHeads: 3, Width: 40, Cache: quant.F16, Rope: rope, QueryNorm: plain, KeyNorm: plain,
		}
		a.layers[i].PageOffset = i * a.layers[0].PageBytes()
	}
	a.span.State = must(a.NewState(4))
	for range pages {
		a.span.Pages = append(a.span.Pages, must(a.NewPage(2*a.layers[0].PageBytes())))
	}
	return a
}

// attend runs a layer on some positions.
func (a *attending) attend(layer, position, rows int) {
	defer a.Release(a.Mark())
	op := a.layers[layer]
	cols := 3 * op.Heads * op.Width
	a.span.Position, a.span.Rows = position, rows
	y := a.Attention(a.Upload(quanttest.Floats(a.rng, rows*cols), cols), op, []device.Span{a.span})
	a.results = append(a.results, must(a.Read(y))...)
}

func TestAChunkBringsEachPositionOverTheBusOnceALayer(t *testing.T) {
	const pages, before, slice, end = 3, 300, 80, 540
	const positionBytes = 2 * 3 * 40 * 2
	read := func(config Config) (results []float32, chunkBytes int64) {
		a := startAttending(t, config, pages)
		a.attend(0, 0, before)
		a.attend(1, 0, before)
		start := a.Counters()
		for layer := range a.layers {
			for position := before; position < end; position += slice {
				a.attend(layer, position, slice)
			}
		}
		chunkBytes = since(a.Device, start).BusBytes
		// A decode step replaces positions that the mirror has, and so does a prompt.
		a.attend(1, end-5, 2)
		a.attend(1, end-3, mirrorRows)
		a.attend(1, end+mirrorRows-6, mirrorRows)
		return a.results, chunkBytes
	}
	want, besides := read(Config{})
	for _, room := range []int64{pages, 1} {
		got, bytes := read(Config{KVResident: 1, Mirror: room * device.PagePositions * positionBytes})
		if !slices.Equal(got, want) {
			t.Errorf("with a mirror of %d pages, results are off by %g", room, largestDifference(got, want))
		}
		// Each of the six slices also sends its list of pages.
		const lists = 6 * 64 * pageBytes
		if once := 2 * min(end, room*device.PagePositions) * positionBytes; bytes-besides-lists != once {
			t.Errorf("a mirror of %d pages took %d bytes, want %d", room, bytes-besides-lists, once)
		}
	}
}

// Nothing else is read over the bus: if RAM's copy is spoilt between two slices, the second does not notice.
func TestAChunkReadsOnlyTheMirror(t *testing.T) {
	var results [2][]float32
	for spoilt := range results {
		a := startAttending(t, Config{KVResident: 1, Mirror: 1 << 20}, 2)
		a.attend(0, 0, device.PagePositions)
		if spoilt == 1 {
			clear(view[byte](a.span.Pages[0].(*memory).region))
		}
		a.attend(0, device.PagePositions, mirrorRows)
		results[spoilt] = a.results
	}
	if !slices.Equal(results[0], results[1]) {
		t.Error("the second slice read positions from RAM")
	}
}
