package cpu

import "strata/internal/engine/device"

// Adopt makes some memory a matrix's packed weights, in place of loading them. Any bytes are valid weights, so products
// can be timed without a model.
func (d *Device) Adopt(w *device.Weight, packed []byte) {
	for len(d.weights) <= w.Index {
		d.weights = append(d.weights, nil)
	}
	d.weights[w.Index] = packed[:heldBytes(w)]
}
