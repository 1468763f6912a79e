package cpu

import "strata/internal/engine/device"

// convolution is causal, and treats each channel by itself.
type convolution struct {
	taps              grid
	history           ring
	earlier, dilation int // the taps before the current position's, and the distance between them
}

func (d *Device) convolution(taps *device.Weight, dilation int, history []float32) convolution {
	return convolution{grid{d.floats(taps), taps.Rows}, newRing(history, taps.Rows), taps.Cols - 1, dilation}
}

// step sets dst to the silu of the result for the channels from first on, and remembers their inputs, x.
func (c *convolution) step(w *worker, dst, x []float32, first, position int) {
	earlier := c.earlier
	w.Mul(dst, x, c.taps.row(earlier)[first:], 1)
	for tap := range earlier {
		w.AddProduct(dst, c.history.at(position - (earlier-tap)*c.dilation)[first:], c.taps.row(tap)[first:])
	}
	copy(c.history.at(position)[first:], x[:len(dst)])
	w.Sigmoid(dst, dst, dst)
}
