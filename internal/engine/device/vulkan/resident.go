package vulkan

import "strata/internal/engine/device"

// With Config.KVResident, the KV cache's pages are in RAM, which has the only lasting copy of everything. Each layer
// has some frames in VRAM, each of a page's size, that cache the positions which attention has chosen: see
// shaders/attention.glsl. The indexer reads all block keys at every step, so VRAM has a full copy of those.

// frames is a layer's frames, and a tag for each of their positions that says what it holds.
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
	wanted := ceilDiv(d.config.KVResident, device.PagePositions)
	inOneBuffer := max(1, int(d.limits.bufferBytes)/keyBytes(op))
	f = &frames{count: min(wanted, inOneBuffer), number: len(d.frames)}
	regions, err := d.place([]int64{int64(f.count * keyBytes(op)), int64(f.count * device.PagePositions * tagBytes)})
	if d.fail(err) {
		return nil
	}
	f.keys, f.tags = regions[0], regions[1]
	d.frames[op] = f
	d.zero(f.tags)
	return f
}

// assignFrames gives a sequence's pages consecutive frames, so that no two share one until all frames are in use.
func (d *Device) assignFrames(pages []device.Memory) {
	// The step is prime, so that sequences start at different frames for nearly any number of frames.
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
func (a *attentionCall) copyBlockKeys() region {
	keys := a.blockKeys()
	size := int(keys.to - keys.from)
	number := a.frames.number
	family := a.newFamily()
	for _, s := range a.batch.spans {
		for _, page := range s.Pages {
			m := page.(*memory)
			for len(m.blockKeys) <= number {
				m.blockKeys = append(m.blockKeys, lease{})
			}
			if m.blockKeys[number].slab != nil {
				continue
			}
			l, err := a.lease(size, vram)
			if a.fail(err) {
				return region{}
			}
			m.blockKeys[number] = l
			a.copy(l.region, m.slice(int(keys.from), size)).writes(keys).among(family)
		}
	}
	return a.stagePages(func(page *memory) uint64 { return page.blockKeys[number].address() })
}
