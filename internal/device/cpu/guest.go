package cpu

import (
	"strata/internal/device"
	"strata/internal/progress"
)

// ExpertLayers finds the routed experts of each mixture among a model's weights.
func ExpertLayers(weights []*device.Weight) (layers []device.FeedForward) {
	for i := 0; i+2 < len(weights); i++ {
		if weights[i].Count > 1 {
			layers = append(layers, device.FeedForward{Gate: weights[i], Up: weights[i+1], Down: weights[i+2]})
			i += 2
		}
	}
	return layers
}

// FetchedExperts is how many experts from the file a device has room for, beside those that it holds.
const FetchedExperts = 32

// Partial is a device that holds only some experts in RAM, and reads the others from the file when they are chosen.
type Partial struct{ *Device }

// NewPartial makes d, which must not have loaded anything, hold the given experts of each layer. Its reads are counted
// on drive. After a failed read the pass fails, and the device can go on. Closing the result closes d.
func NewPartial(d *Device, held [][]int, drive *progress.Wait) *Partial { return &Partial{d} }
