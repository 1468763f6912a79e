package vulkan

import (
	"slices"

	"strata/internal/engine/device"
)

// slabBytes of pages share an allocation, since Windows allows only 4,096 of those.
const slabBytes = 64 << 20

// pool hands out regions of one size.
type pool struct {
	kind  poolKind
	slabs []*slab
}

type poolKind struct {
	bytes int
	tier  tier
}

type slab struct {
	pool  *pool
	whole region
	free  []region
	count int
}

// lease is a region from a pool.
type lease struct {
	region
	slab *slab
}

func (d *Device) lease(bytes int, where tier) (lease, error) {
	kind := poolKind{roundUp(max(bytes, 1), alignment), where}
	p := d.pools[kind]
	if p == nil {
		p = &pool{kind: kind}
		d.pools[kind] = p
	}
	i := slices.IndexFunc(p.slabs, func(s *slab) bool { return len(s.free) > 0 })
	if i < 0 {
		// Slabs start small, so that a small model takes little.
		s := &slab{
			pool: p, count: max(1, min(int(min(slabBytes, d.limits.bufferBytes))/kind.bytes, 8<<min(len(p.slabs), 16))),
		}
		var err error
		if s.whole, err = d.allocate(int64(s.count*kind.bytes), where); err != nil {
			return lease{}, err
		}
		for n := s.count - 1; n >= 0; n-- {
			s.free = append(s.free, s.whole.slice(n*kind.bytes, kind.bytes))
		}
		i = len(p.slabs)
		p.slabs = append(p.slabs, s)
	}
	s := p.slabs[i]
	l := lease{s.free[len(s.free)-1], s}
	s.free = s.free[:len(s.free)-1]
	return l, nil
}

// giveBack keeps one empty slab for the next request, and frees any other. Commands run in order, so a region may be
// leased again while commands that use it are queued.
func (d *Device) giveBack(l lease) {
	s, p := l.slab, l.slab.pool
	s.free = append(s.free, l.region)
	empty := func(s *slab) bool { return len(s.free) == s.count }
	if empty(s) && slices.ContainsFunc(p.slabs, func(other *slab) bool { return other != s && empty(other) }) {
		if d.settle() == nil {
			p.slabs = slices.DeleteFunc(p.slabs, func(other *slab) bool { return other == s })
			d.free(s.whole.buffer)
		}
	}
}

// memory is a device.Memory.
type memory struct {
	lease
	device *Device
	// For a page in RAM: serial names its contents, frame is where they are cached (modulo the number of frames, and 0
	// until it is known), and blockKeys has a copy of each indexer's keys.
	serial, frame uint32
	blockKeys     []lease
}

func (d *Device) newMemory(bytes int, where tier) (device.Memory, error) {
	if d.err != nil {
		return nil, d.err
	}
	l, err := d.lease(bytes, where)
	if err != nil {
		return nil, err
	}
	m := &memory{lease: l, device: d}
	m.replaced()
	d.zero(m.region).writes(everyState).writes(everyPage)
	return m, nil
}

// NewState implements device.Device.
func (d *Device) NewState(bytes int) (device.Memory, error) { return d.newMemory(bytes, vram) }

// NewPage implements device.Device.
func (d *Device) NewPage(bytes int) (device.Memory, error) {
	return d.newMemory(bytes, d.config.KVResident > 0)
}

// CopyPage implements device.Device.
func (d *Device) CopyPage(dst, src device.Memory) {
	dst.(*memory).replaced()
	d.copy(dst.(*memory).region, src.(*memory).region).writes(everyPage)
}

// replaced disowns the copies in VRAM of what the memory held.
func (m *memory) replaced() {
	d := m.device
	d.serial++
	m.serial = d.serial
	d.batch.spans = d.batch.spans[:0]
	for _, keys := range m.blockKeys {
		if keys.slab != nil {
			d.giveBack(keys)
		}
	}
	m.blockKeys = nil
}

func (m *memory) Save(dst []byte) error { return m.SaveAt(dst, 0) }

func (m *memory) SaveAt(dst []byte, offset int) error {
	return m.device.transfer(m.slice(offset, len(dst)), download, func(p *piece) { copy(dst[p.first:], p.bytes) })
}

func (m *memory) Restore(src []byte) error {
	m.replaced()
	return m.device.transfer(m.slice(0, len(src)), upload, func(p *piece) { copy(p.bytes, src[p.first:]) })
}

func (m *memory) Free() {
	m.replaced()
	m.device.giveBack(m.lease)
}
