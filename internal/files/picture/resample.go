package picture

import "math"

// A tower's output moves with single levels of its input, so this follows the reference, Pillow 12:
// across and then down, with weights in fixed point, and 8-bit values after each axis.

const (
	weightBits = 22
	half       = 1 << (weightBits - 1)
)

// filter resamples one axis. It has an entry for each output.
type filter []taps

// taps are the weights of consecutive inputs.
type taps struct {
	first   int
	weights []int32
}

// newFilter returns the bicubic filter. Between equal lengths its weights are exactly 0 and 1.
func newFilter(inputs, outputs int) filter {
	scale := float64(inputs) / float64(outputs)
	spread := max(scale, 1)
	support := float64(2 * spread)
	narrowing := 1 / spread
	f := make(filter, outputs)
	var weights []float64
	for i := range f {
		centre := float64((float64(i) + 0.5) * scale)
		first := max(int(centre-support+0.5), 0)
		end := min(int(centre+support+0.5), inputs)
		weights = weights[:0]
		sum := 0.0
		for j := first; j < end; j++ {
			weight := bicubic(math.Abs((float64(j) - centre + 0.5) * narrowing))
			weights = append(weights, weight)
			sum += weight
		}
		f[i] = taps{first, make([]int32, len(weights))}
		for j, weight := range weights {
			f[i].weights[j] = int32(math.Round(weight / sum * (1 << weightBits)))
		}
	}
	return f
}

// bicubic is Keys's kernel with a = -1/2. The conversions keep compilers from fusing a product and a sum.
func bicubic(x float64) float64 {
	switch {
	case x < 1:
		return float64((float64(1.5*x)-2.5)*x*x) + 1
	case x < 2:
		return float64((float64((float64((x-5)*x)+8)*x) - 4) * -0.5)
	}
	return 0
}

func (f filter) resampleRow(out, in []byte) {
	for i, t := range f {
		var r, g, b int32 = half, half, half
		pixels := in[t.first*channels:]
		for j, weight := range t.weights {
			p := (*[channels]byte)(pixels[j*channels:])
			r += weight * int32(p[0])
			g += weight * int32(p[1])
			b += weight * int32(p[2])
		}
		*(*[channels]byte)(out[i*channels:]) = [channels]byte{
			clamp(r >> weightBits), clamp(g >> weightBits), clamp(b >> weightBits),
		}
	}
}

// resampleColumns changes the number of rows, each of stride bytes.
func (f filter) resampleColumns(in []byte, stride int) []byte {
	out := make([]byte, len(f)*stride)
	sums := make([]int32, stride)
	for y, t := range f {
		clear(sums)
		for j, weight := range t.weights {
			for x, value := range in[(t.first+j)*stride:][:len(sums)] {
				sums[x] += weight * int32(value)
			}
		}
		for x, sum := range sums {
			out[y*stride+x] = clamp((sum + half) >> weightBits)
		}
	}
	return out
}
