package kernel

import "math"

// blockPatches keep a panel's scores and weights in the first-level cache.
const blockPatches = 128

// Patches is one head's keys and values for all the patches of a picture. Keys lie patch by patch. Values lie in blocks
// of blockPatches, each of them dimension by dimension, so that both are rows that a float product can broadcast.
type Patches struct {
	Count, Width int
	keys, values []float32
}

// PatchesNumbers is the room that NewPatches needs.
func PatchesNumbers(count, width int) int {
	return 2 * width * ((count + blockPatches - 1) / blockPatches * blockPatches)
}

// NewPatches lays a head out in room.
func NewPatches(room []float32, count, width int) Patches {
	half := PatchesNumbers(count, width) / 2
	return Patches{count, width, room[:half], room[half:][:half]}
}

// Put stores patch i.
func (p Patches) Put(i int, key, value []float32) {
	copy(p.key(i), key)
	for d, v := range value[:p.Width] {
		p.values[p.valueIndex(i, d)] = v
	}
}

func (p Patches) key(i int) []float32 { return p.keys[i*p.Width:][:p.Width] }

func (p Patches) valueIndex(i, dimension int) int {
	return (i/blockPatches*p.Width+dimension)*blockPatches + i%blockPatches
}

func (p Patches) scoreScale() float32 { return float32(1 / math.Sqrt(float64(p.Width))) }

func (p *plain) AttendAll(out, queries []float32, stride, rows int, head Patches) {
	weights := make([]float32, head.Count)
	for row := range rows {
		for i := range weights {
			weights[i] = head.scoreScale() * p.Dot(head.key(i), queries[row*stride:])
		}
		total := p.Exp(weights)
		for d := range head.Width {
			var sum float32
			for first := 0; first < head.Count; first += blockPatches {
				block := weights[first:min(first+blockPatches, head.Count)]
				sum += p.Dot(block, head.values[head.valueIndex(first, d):])
			}
			out[row*stride+d] = sum / total
		}
	}
}
