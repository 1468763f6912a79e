package vulkan

import (
	"context"
	"errors"
	"slices"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/expertcache"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/engine/device/vulkan/vk"
	"strata/internal/engine/experts"
	"strata/internal/files/storage"
)

// expertCache is the experts in VRAM, and the means of changing which they are.
//
// A layer's table is in RAM, and the host changes it only while no queued command reads it. An expert is in the table
// only while its slot holds all of it. Every other expert is in the host's cache or is read from the file.
type expertCache struct {
	layers []*expertLayer
	host   *cpu.CachedExperts // nil without a CPU
	// The first openBanks of the banks are allocated.
	banks     []bank
	openBanks int
	side      side
	swaps     []swap
	// swappedIn is the swaps' uploads.
	swappedIn shipment
	stream    stream
	// refill is set once a loan or growth has left slots empty.
	refill bool
	// panels is set if RAM holds experts in the CPU's panels, and packer puts those that are read back in that layout.
	panels    bool
	packer    kernel.Set
	hostReads int64 // those of the host's that have been counted

	// These are of the current pass.
	routed  []routing
	meeting region
	missed  []int32
	// handingOff is set while the GPU's experts of a hand-off are being listed.
	handingOff bool
}

type expertLayer struct {
	op        *device.Mixture
	slotBytes int
	slots     []region // by expert; most have none
	table     region   // an address or 0 for each expert
	// exclusive is set if RAM has no copy of the experts in VRAM, but for those in lendable slots.
	exclusive bool
}

func (l *expertLayer) addresses() []uint64 { return view[uint64](l.table) }
func (l *expertLayer) complete() bool      { return !slices.Contains(l.addresses(), 0) }

// ofLayer is a layer's entry of one of Config's lists, or the fallback if that list is nil.
func ofLayer(counts []int, op *device.Mixture, fallback int) int {
	if counts == nil {
		return fallback
	}
	return min(counts[op.Index], op.Count())
}

// hostConfig gives RAM a spare place in each layer, to swap through.
func (d *Device) hostConfig(inventory *device.Inventory) expertcache.Config {
	config := expertcache.Config{Policy: d.config.Policy, Compute: d.config.Compute, Drive: d.config.Drive}
	for _, op := range inventory.Mixtures {
		config.Places = append(config.Places, min(ofLayer(d.config.Held, op, op.Count())+1, op.Count()))
	}
	return config
}

// hostRouters are what the CPU needs to predict a layer's experts, which it does only if some are in the file alone.
func (d *Device) hostRouters(inventory *device.Inventory) *device.Inventory {
	inFile := func(op *device.Mixture) bool {
		inVRAM := ofLayer(d.config.Slots, op, op.Count()) - ofLayer(d.config.Lendable, op, 0)
		return inVRAM+ofLayer(d.config.Held, op, op.Count()) < op.Count()
	}
	if !slices.ContainsFunc(inventory.Mixtures, inFile) {
		return nil
	}
	return cpu.Only(inventory, func(w *device.Weight) bool { return w.Role == device.Router })
}

// placeExperts allocates the slots, gives them to the hottest experts, and returns what RAM should start with.
func (d *Device) placeExperts(inventory *device.Inventory) (inRAM []expertcache.Contents, err error) {
	c := &d.experts
	for _, op := range inventory.Mixtures {
		l := &expertLayer{op: op, slotBytes: int(slotBytes(op)), slots: make([]region, op.Count())}
		l.exclusive = ofLayer(d.config.Held, op, op.Count()) < op.Count()
		c.layers = append(c.layers, l)
		offset := uint64(0)
		for _, m := range op.Experts.Matrices() {
			d.weights[m.Index].strips = []strip{{address: offset, rows: m.Rows, kind: m.Type}}
			offset += uint64(heldBytes(m))
		}
		if l.table, err = d.allocate(8*int64(op.Count()), ram); err != nil {
			return nil, err
		}
		clear(l.addresses())
	}
	if err := d.placeStream(inventory); err != nil {
		return nil, err
	}

	loan, counts := d.lendableSlots(), make([]int, len(c.layers))
	for layer, l := range c.layers {
		counts[layer] = ofLayer(d.config.Slots, l.op, len(l.slots)) - len(loan[layer])
	}
	c.banks = planBanks(c.layers, counts, d.limits.bufferBytes)
	inBanks := make([][]region, len(c.layers))
	if err := d.openBanks(len(c.banks), inBanks); err != nil {
		return nil, err
	}

	lacksSome := false
	for layer, l := range c.layers {
		fixed, lendable := inBanks[layer], loan[layer]
		ranked := experts.Rank(d.config.Policy, l.op.Index, len(l.slots), len(fixed)+len(lendable))
		for n, slot := range slices.Concat(fixed, lendable) {
			l.slots[ranked[n]] = slot
		}
		if l.exclusive {
			ranked = ranked[len(fixed):]
		}
		held := min(len(ranked), ofLayer(d.config.Held, l.op, len(l.slots)))
		inRAM = append(inRAM, expertcache.Contents{Ranked: ranked, Count: held})
		lacksSome = lacksSome || len(fixed) < len(l.slots)
	}
	if lacksSome && d.config.CPU == nil {
		return nil, errors.New("some experts have no slot, and there is no CPU device to compute them")
	}
	if lacksSome {
		c.side.mover, err = d.newMover()
	}
	return inRAM, err
}

// loadHost fills RAM: the cache of experts, and after it the routers.
func (d *Device) loadHost(
	ctx context.Context, inventory *device.Inventory, ram []byte, inRAM []expertcache.Contents,
	loaded func(bytes int64),
) error {
	c, config := &d.experts, d.hostConfig(inventory)
	c.side.compute, c.side.drive = d.config.Compute, d.config.Drive
	if routers := d.hostRouters(inventory); routers != nil {
		if err := d.config.CPU.Load(ctx, routers, ram[config.RAMBytes(inventory):], func(int64) {}); err != nil {
			return err
		}
	}
	c.host = cpu.NewCachedExperts(d.config.CPU, inventory, config)
	c.host.InVRAM = func(layer, expert int) bool { return c.layers[layer].addresses()[expert] != 0 }
	c.panels = d.config.CPU.Variant().Panels
	c.packer = d.config.CPU.Variant().New()
	return c.host.Load(ctx, ram, inRAM, loaded)
}

// loadSlots fills VRAM from RAM, or else from the file.
func (d *Device) loadSlots(ctx context.Context, loaded func(bytes int64)) error {
	c := &d.experts
	for _, l := range c.layers {
		var s shipment
		for expert, slot := range l.slots {
			l.addresses()[expert] = slot.address()
			if slot.buffer != nil {
				s.add(l, expert, slot, c.held(l, expert))
			}
		}
		err := d.front.move(slices.Concat(s.copies, s.reads), upload, vk.Point{}, func(pieces []piece) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			copyPieces(pieces, promptCopiers)
			return readPieces(pieces, func(p *piece) { loaded(p.size) })
		})
		if err != nil {
			return err
		}
		d.after = d.front.queue.Last()
		d.unpack(&s)
	}
	return d.settle()
}

// access passes the page cache by when RAM is short, since that would only hold the same experts a second time.
func (l *expertLayer) access() storage.Access {
	if l.exclusive {
		return storage.Uncached
	}
	return storage.Sequential
}

// held returns an expert's place in RAM, or nil.
func (c *expertCache) held(l *expertLayer, expert int) []byte {
	if c.host == nil {
		return nil
	}
	return c.host.Held(l.op.Index, expert)
}

// endExpertsPass counts the pass's choices and tells the policy of them. The GPU is idle.
func (d *Device) endExpertsPass() {
	c := &d.experts
	for i := range c.routed {
		r := &c.routed[i]
		chosen, table, hits := view[int32](r.told)[:r.rows*r.op.Used], r.layer.addresses(), 0
		for _, expert := range chosen {
			hits += flag(table[expert] != 0)
		}
		d.counts.hits.Add(int64(hits))
		d.counts.misses.Add(int64(len(chosen) - hits))
		d.profile.countExperts(r, chosen)
		if d.config.Policy != nil {
			d.config.Policy.Observe(r.op.Index, r.rows, chosen)
		}
	}
	c.stream.endStep(len(c.routed) > 0)
	c.routed = c.routed[:0]
	c.meeting = region{}
	if c.side.mover == nil {
		return
	}
	c.host.EndPass()
	reads := c.host.Reads()
	d.counts.fileReads.Add(reads - c.hostReads)
	c.hostReads = reads
	if len(c.stream.borrowers) == 0 {
		d.advanceSwaps()
	}
}

func (c *expertCache) close() {
	_ = c.side.join() // nothing is left to fail
	if c.host != nil {
		c.host.Close()
	}
}
