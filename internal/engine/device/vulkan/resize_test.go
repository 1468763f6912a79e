package vulkan

import (
	"math/rand/v2"
	"slices"
	"testing"

	"strata/internal/engine/model"
	"strata/internal/engine/model/modeltest"
	"strata/internal/files/quant"
)

// heldVRAM adds up the allocations that the driver has made.
func heldVRAM(d *Device) (bytes int64) {
	for b := range d.buffers {
		bytes += b.Size * int64(flag(b.Bytes == nil))
	}
	return bytes
}

func refill(d *Device) {
	for d.Refilling() {
		must(0, d.Finish())
		awaitSide(d)
	}
}

func inVRAM(l *expertLayer) (experts []int) {
	for expert, address := range l.addresses() {
		if address != 0 {
			experts = append(experts, expert)
		}
	}
	return experts
}

// The cache is resized at random between the steps of long passes and of short ones.
func TestAResizedCacheMatchesTransformers(t *testing.T) {
	const all = -1
	fixture := modeltest.Load(t, "qwen4exp")
	c := fixture.Cases["long"]
	for name, tiers := range map[string]struct{ slots, lendable, held int }{
		"all in VRAM, and none in RAM": {14, 0, 0},
		"copies in RAM":                {9, 3, all},
		"no copies in RAM":             {9, 3, 8},
	} {
		t.Run(name, func(t *testing.T) {
			m := build(t, fixture.Path, "", quant.F32)
			config := sharing(t, m, tiers.slots)
			each := func(n int) []int { return slices.Repeat([]int{n}, len(config.Slots)) }
			config.Lendable, config.StreamRows, config.PrefillWorkspace = each(tiers.lendable), 13, 1<<20
			if tiers.held != all {
				config.Held = each(tiers.held)
			}
			d := open(t, config)
			r := start(t, m, d)
			r.SetSlicing(model.Slicing{MixerRows: 16, FeedRows: 13})
			loaded, rng := d.CacheSize(), rand.New(rand.NewPCG(5, 6))
			resize := func(bytes int64) {
				if done := must(d.ResizeCache(bytes)); done && d.CacheSize().Bytes > bytes {
					t.Fatalf("asked for %d bytes, and has %+v", bytes, d.CacheSize())
				}
			}

			s := must(r.NewSequence())
			defer s.Free()
			var got []float32
			for _, rows := range []int{26, 1, 1, 13, 4, 1, 13, 1} {
				resize(loaded.Full - rng.Int64N(loaded.Full/4))
				part := model.Part{Sequence: s, Tokens: c.Tokens[len(s.Tokens()):][:rows], Outputs: rows}
				pass := r.Begin([]model.Part{must(r.prepare(part))})
				for !pass.Done() {
					if rng.IntN(6) == 0 {
						resize(max(rng.Int64N(loaded.Full*3/2)-loaded.Full/4, 0))
					}
					must(0, pass.Step())
				}
				got = append(got, pass.Logits()...)
				pass.Close()
			}
			expectClose(t, got, fixture.Values(c.Logits)[:len(got)], modeltest.ToleranceF32)

			held := heldVRAM(d) - d.CacheSize().Bytes
			resize(0)
			if size := d.CacheSize(); heldVRAM(d) != held || slices.Max(size.Slots) > 0 || d.Borrow(100) {
				t.Errorf("an empty cache has %+v, and %d bytes", size, heldVRAM(d)-held)
			}
			resize(loaded.Full)
			refill(d)
			for _, l := range d.experts.layers {
				if n := len(inVRAM(l)); n != tiers.slots {
					t.Errorf("%d experts are back in layer %d", n, l.op.Index)
				}
			}
			got = r.logits(c.Tokens[:15], 13, 1)
			expectClose(t, got, fixture.Values(c.Logits)[:len(got)], modeltest.ToleranceF32)
		})
	}
}

func TestTheColdestExpertsLeaveFirstAndGoToRAM(t *testing.T) {
	path := modeltest.Quantised(t, rand.New(rand.NewPCG(1, 2)), modeltest.Load(t, "qwen4exp").Path).Write()
	m := build(t, path, "", quant.F32)
	config := sharing(t, m, 8)
	config.Held = slices.Repeat([]int{6}, len(config.Slots))
	d := open(t, config)
	start(t, m, d)
	// The first eight are in VRAM, and the later of them are now the hotter, though they lie in the later banks.
	var chosen []int32
	for expert := range 8 {
		chosen = append(chosen, slices.Repeat([]int32{int32(expert)}, 8+2*expert)...)
	}
	for layer := range config.Slots {
		config.Policy.Observe(layer, 32, chosen)
	}

	full := d.CacheSize().Full
	must(d.ResizeCache(full / 2))
	for layer, l := range d.experts.layers {
		kept := d.CacheSize().Slots[layer]
		if got := inVRAM(l); kept < 3 || kept > 4 || !slices.Equal(got, []int{4, 5, 6, 7}[4-kept:]) {
			t.Errorf("layer %d has kept %v in %d slots", layer, got, kept)
		}
		for expert := range 8 - kept {
			if d.experts.held(l, expert) == nil {
				t.Errorf("expert %d of layer %d has not gone to RAM", expert, layer)
			}
		}
	}
	expectIntactExperts(t, d)

	must(d.ResizeCache(full))
	refill(d)
	for layer, l := range d.experts.layers {
		if got := inVRAM(l); !slices.Equal(got, []int{0, 1, 2, 3, 4, 5, 6, 7}) {
			t.Errorf("layer %d has grown to %v", layer, got)
		}
	}
	expectIntactExperts(t, d)
}

func TestACacheThatIsRefusedMemoryStaysSmall(t *testing.T) {
	fixture := modeltest.Load(t, "qwen4exp")
	m, c := build(t, fixture.Path, "", quant.F32), fixture.Cases["long"]
	config := sharing(t, m, 6)
	config.StreamRows, config.PrefillWorkspace = 13, 1<<20
	d := open(t, config)
	r := start(t, m, d)
	full, allowed := d.CacheSize().Full, d.gpu.MaxAllocations
	must(d.ResizeCache(0))
	d.gpu.MaxAllocations = len(d.buffers) + 2 // which is part of the loan, or two banks
	must(d.ResizeCache(full))
	d.gpu.MaxAllocations = allowed
	if size := d.CacheSize(); size.Loan > 0 || d.experts.openBanks != 2 {
		t.Errorf("%+v in %d banks", size, d.experts.openBanks)
	}
	got := r.logits(c.Tokens[:16], 13, 1)
	expectClose(t, got, fixture.Values(c.Logits)[:len(got)], modeltest.ToleranceF32)
}
