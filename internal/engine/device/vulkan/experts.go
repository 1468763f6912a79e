package vulkan

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/vulkan/vk"
)

// expertCache is the experts in VRAM, and the means of changing which they are.
//
// A layer's table is in RAM, and the host changes it only while no queued command reads it. An expert is in the table
// only while its slot holds all of it. Every other expert is held by the guest or read from the file.
type expertCache struct {
	layers  []*expertLayer
	guest   *cpu.Guest // nil without a CPU
	copiers []*cpu.Copier
	side    side
	swaps   []swap
	stream  stream

	// These are of the current pass.
	routed  []routing
	meeting region
	missed  []int32
}

type expertLayer struct {
	index     int
	op        *device.Mixture
	slotBytes int
	slots     []region // by expert; most have none
	table     region   // an address or 0 for each expert
	// exclusive is set if RAM has no copy of the experts in VRAM.
	exclusive bool
	// unprompted is set once a prompt has been seen not to reach the layer.
	unprompted bool
}

func (l *expertLayer) addresses() []uint64 { return view[uint64](l.table) }
func (l *expertLayer) complete() bool      { return !slices.Contains(l.addresses(), 0) }

// appendPieces lists the pieces of an expert in a slot.
func (l *expertLayer) appendPieces(pieces []piece, expert int, slot region) []piece {
	for _, m := range l.op.Experts.Matrices() {
		pieces = appendRows(pieces, piece{region: slot, weight: m, layer: l.index, matrix: expert}, m.Rows)
		slot = slot.from(int(heldBytes(m)))
	}
	return pieces
}

func (c *Config) slots(layer, experts int) int {
	if c.Slots == nil {
		return experts
	}
	return min(c.Slots[layer], experts)
}

func (c *Config) held(layer, experts int) int {
	if c.Held == nil {
		return experts
	}
	return min(c.Held[layer], experts)
}

func (d *Device) newGuest(inventory *device.Inventory) *cpu.Guest {
	if d.config.CPU == nil {
		return nil
	}
	var places []int
	layers := inventory.Mixtures
	for i, op := range layers {
		places = append(places, min(d.config.held(i, op.Count())+1, op.Count()))
	}
	return cpu.NewGuest(d.config.CPU, layers, places, d.config.Drive)
}

// placeExperts allocates the slots, and gives them to their first experts.
func (d *Device) placeExperts(inventory *device.Inventory) (err error) {
	c, slotBytes := &d.experts, SlotBytes(inventory)
	c.guest = d.newGuest(inventory)
	var absentBytes int64
	for i, op := range inventory.Mixtures {
		count := op.Count()
		l := &expertLayer{index: i, op: op, slotBytes: int(slotBytes[i]), slots: make([]region, count), exclusive: d.config.held(i, count) < count}
		c.layers = append(c.layers, l)
		offset := uint64(0)
		for _, m := range op.Experts.Matrices() {
			d.weights[m.Index].strips = []strip{{address: offset, rows: m.Rows, kind: m.Type}}
			offset += uint64(heldBytes(m))
		}
		slots, err := d.place(slices.Repeat(slotBytes[i:i+1], d.config.slots(i, count)))
		if err != nil {
			return err
		}
		for n, expert := range d.hottest(l, len(slots)) {
			l.slots[expert] = slots[n]
		}
		absentBytes = max(absentBytes, int64(count-len(slots))*slotBytes[i])
		if l.table, err = d.allocate(8*int64(count), ram); err != nil {
			return err
		}
		clear(l.addresses())
	}
	if absentBytes == 0 {
		return nil
	}
	if c.guest == nil {
		return errors.New("some experts have no slot, and there is no CPU device to compute them")
	}
	if c.side.mover, err = d.newMover(); err != nil {
		return err
	}
	return d.placeStream(absentBytes)
}

// hottest lists a layer's n hottest experts, which the policy then takes to be the resident ones.
func (d *Device) hottest(l *expertLayer, n int) (experts []int) {
	if d.config.Policy != nil {
		return d.config.Policy.Place(l.index, n)
	}
	for expert := range n {
		experts = append(experts, expert)
	}
	return experts
}

// inRAM lists the experts that a layer's guest starts with.
func (d *Device) inRAM(l *expertLayer) []int {
	count := len(l.slots)
	ranked := d.hottest(l, count)
	d.hottest(l, d.config.slots(l.index, count))
	if l.exclusive {
		ranked = slices.DeleteFunc(ranked, func(expert int) bool { return l.slots[expert].buffer != nil })
	}
	return ranked[:min(len(ranked), d.config.held(l.index, count))]
}

func (d *Device) loadExperts(ctx context.Context, ram []byte, loaded func(bytes int64)) error {
	c := &d.experts
	if c.guest != nil {
		var wanted [][]int
		for _, l := range c.layers {
			wanted = append(wanted, d.inRAM(l))
		}
		if err := c.guest.Load(ctx, ram, wanted, loaded); err != nil {
			return err
		}
		for range c.guest.Threads() + 1 {
			c.copiers = append(c.copiers, c.guest.NewCopier())
		}
	}
	for _, l := range c.layers {
		var pieces []piece
		for expert, slot := range l.slots {
			if l.addresses()[expert] = slot.address(); slot.buffer != nil {
				pieces = l.appendPieces(pieces, expert, slot)
			} else if !c.holds(l.index, expert) {
				loaded(l.op.ExpertBytes())
			}
		}
		err := d.front.move(pieces, upload, vk.Point{}, func(pieces []piece) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return c.fill(pieces, len(c.copiers), func(p *piece) { loaded(p.size) })
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *expertCache) holds(layer, expert int) bool {
	return c.guest != nil && c.guest.Holds(layer, expert)
}

// fill gets the pieces of experts from RAM or else from the file, on so many goroutines. It calls read for each piece
// that came from the file.
func (c *expertCache) fill(pieces []piece, goroutines int, read func(p *piece)) error {
	var fillers errgroup.Group
	goroutines = max(goroutines, 1)
	for worker := range min(goroutines, len(pieces)) {
		fillers.Go(func() error {
			for i := worker; i < len(pieces); i += goroutines {
				p := &pieces[i]
				if c.holds(p.layer, p.matrix) {
					c.copiers[worker].Get(p.bytes, p.layer, p.matrix, p.weight, p.first)
					continue
				}
				if err := p.weight.ReadRows(p.bytes, p.matrix, p.first); err != nil {
					return err
				}
				read(p)
			}
			return nil
		})
	}
	return fillers.Wait()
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
			d.config.Policy.Observe(r.layer.index, r.rows, chosen)
		}
	}
	c.routed, c.meeting = c.routed[:0], region{}
	if c.side.mover != nil {
		d.counts.fileReads.Add(c.guest.FileReads.Swap(0))
		d.endStream()
		d.tendSwaps()
	}
}

func (c *expertCache) close() {
	_ = c.side.join() // nothing is left to fail
	if c.guest != nil {
		c.guest.Close()
	}
}

// side runs one transfer at a time beside the compute. Until it has been joined, its mover and the copiers are its own.
type side struct {
	mover *mover
	done  chan error // nil if it is idle
}

func (s *side) start(transfer func() error) {
	done := make(chan error, 1)
	s.done = done
	go func() { done <- transfer() }()
}

func (s *side) running() bool { return s.done != nil && len(s.done) == 0 }

func (s *side) join() (err error) {
	if s.done != nil {
		err, s.done = <-s.done, nil
	}
	return err
}
