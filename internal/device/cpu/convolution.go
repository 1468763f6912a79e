package cpu

import "strata/internal/device"

// convolution is causal, and treats each channel by itself. Its history is a ring in which position p's inputs are
// row p mod its length. A new sequence's ring is zero, as the inputs before the start are taken to be.
type convolution struct {
	taps, history grid
	dilation      int
}

func (d *Device) convolution(taps *device.Weight, dilation int, history []float32) convolution {
	return convolution{grid{d.floats(taps), taps.Rows}, grid{history, taps.Rows}, dilation}
}

// step sets dst to the silu of the result for the channels from first on, and remembers their inputs, x.
func (c *convolution) step(w *worker, dst, x []float32, first, position int) {
	earlier := c.taps.rows() - 1
	length := earlier * c.dilation
	w.Mul(dst, x, c.taps.row(earlier)[first:], 1)
	for tap := range earlier {
		w.AddProduct(dst, c.history.row((position + tap*c.dilation) % length)[first:], c.taps.row(tap)[first:])
	}
	if length > 0 {
		copy(c.history.row(position % length)[first:], x[:len(dst)])
	}
	w.Sigmoid(dst, dst, dst)
}
