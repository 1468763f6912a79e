package vulkan

import "strata/internal/engine/device"

// With Config.KVResident, pages are in RAM, which has the only lasting copy of everything. Each layer has frames in VRAM
// that cache the positions which attention has chosen: see shaders/attention.glsl. Block keys are all read at every
// step, so VRAM has a full copy of those.

// frames is a layer's cache.
type frames struct {
	keys, tags region
	count      int
	number     int // among the layers
}

const tagBytes = 8

// framesFor returns nil if pages are in VRAM.
func (d *Device) framesFor(op *device.Attention) *frames {
	f := d.frames[op]
	if f != nil || d.config.KVResident == 0 || d.err != nil {
		return f
	}
	f = &frames{count: min(ceilDiv(d.config.KVResident, device.PagePositions), max(1, int(d.limits.bufferBytes)/keyBytes(op))), number: len(d.frames)}
	regions, err := d.place([]int64{int64(f.count * keyBytes(op)), int64(f.count * device.PagePositions * tagBytes)})
	if d.fail(err) {
		return nil
	}
	f.keys, f.tags, d.frames[op] = regions[0], regions[1], f
	d.zero(f.tags)
	return f
}

// assignFrames gives a sequence's pages consecutive frames, so that they don't clash until there are too many.
func (d *Device) assignFrames(pages []device.Memory) {
	// A prime keeps sequences apart for any number of frames.
	const sequenceStep = 37
	for i, page := range pages {
		switch m := page.(*memory); {
		case m.frame != 0:
		case i == 0:
			d.firstFrame += sequenceStep
			m.frame = d.firstFrame
		default:
			m.frame = pages[i-1].(*memory).frame + 1
		}
	}
}

// copyBlockKeys lists the layer's block keys in VRAM for each of the batch's pages, and first copies those that are not
// there yet.
func (a *attending) copyBlockKeys() region {
	keys, number, family := a.blockKeys(), a.frames.number, a.newFamily()
	for _, s := range a.batch.spans {
		for _, page := range s.Pages {
			m := page.(*memory)
			for len(m.blockKeys) <= number {
				m.blockKeys = append(m.blockKeys, lease{})
			}
			if m.blockKeys[number].slab != nil {
				continue
			}
			l, err := a.lease(int(keys.to-keys.from), vram)
			if a.fail(err) {
				return region{}
			}
			m.blockKeys[number] = l
			a.copy(l.region, m.slice(int(keys.from), int(keys.to-keys.from))).writes(keys).among(family)
		}
	}
	return a.stagePages(func(page *memory) uint64 { return page.blockKeys[number].address() })
}
