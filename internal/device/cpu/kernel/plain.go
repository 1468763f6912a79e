package kernel

import (
	"encoding/binary"
	"math"
	"slices"
	"unsafe"

	"strata/internal/quant"
)

var le = binary.LittleEndian

// plain keeps matrices as files store them.
type plain struct {
	decoded []float32
	rounded [1]Block
}

// decode returns n values of src in scratch space.
func (p *plain) decode(t quant.Type, src []byte, n int) []float32 {
	p.decoded = slices.Grow(p.decoded[:0], n)[:n]
	t.Decode(p.decoded, src)
	return p.decoded
}

func (*plain) Pack(m Matrix, rows []byte) { copy(m.Data, rows) }

func (*plain) Unpack(rows []byte, m Matrix) { copy(rows, m.Data[:m.Rows*m.Type.RowBytes(m.Cols)]) }

func (*plain) Row(dst []float32, m Matrix, i int) { m.Type.Decode(dst[:m.Cols], m.Strip(i, 1).Data) }

func (*plain) Quantise(dst []Block, stride int, x []float32) {
	for b := range len(x) / BlockValues {
		block, values := &dst[b*stride], x[b*BlockValues:][:BlockValues]
		var largest float32
		for _, v := range values {
			largest = max(largest, v, -v)
		}
		*block = Block{Scale: largest * (1.0 / 127)}
		factor := 127 / max(largest, 1e-30)
		for i, v := range values {
			block.Codes[i] = int8(math.RoundToEven(float64(v * factor)))
			block.HalfSums[i/16] += int16(block.Codes[i])
		}
		block.Sum = float32(block.HalfSums[0] + block.HalfSums[1])
	}
}

func (p *plain) MulQuantised(out []float32, stride int, m Matrix, x []Block, tokens int) {
	for i := range m.Rows {
		row := p.decode(m.Type, m.Strip(i, 1).Data, m.Cols)
		for t := range tokens {
			var total float32
			for b := range m.Cols / BlockValues {
				block, weights := &x[b*tokens+t], (*[BlockValues]float32)(row[b*BlockValues:])
				var sum float32
				for j, w := range weights {
					sum += w * float32(block.Codes[j])
				}
				total += sum * block.Scale
			}
			out[t*stride+i] = total
		}
	}
}

func (p *plain) MulFloat(out []float32, stride int, m Matrix, x []float32, tokens int) {
	for i := range m.Rows {
		row := p.decode(m.Type, m.Strip(i, 1).Data, m.Cols)
		for t := range tokens {
			out[t*stride+i] = p.Dot(row, x[t*m.Cols:])
		}
	}
}

func (*plain) Dot(x, y []float32) (sum float32) {
	for i, v := range x {
		sum += v * y[i]
	}
	return sum
}

func (*plain) Scale(dst, x []float32, factor float32) {
	for i := range dst {
		dst[i] = factor * x[i]
	}
}

func (*plain) AddScaled(dst, x []float32, factor float32) {
	for i := range dst {
		dst[i] += factor * x[i]
	}
}

func (*plain) Mul(dst, x, y []float32, factor float32) {
	for i := range dst {
		dst[i] = factor * x[i] * y[i]
	}
}

func (*plain) AddProduct(dst, x, y []float32) {
	for i := range dst {
		dst[i] += x[i] * y[i]
	}
}

func (*plain) AddPositive(dst, x []float32) {
	for i := range dst {
		dst[i] += max(x[i], 0)
	}
}

// Logistic is σ(x).
func Logistic(x float32) float32 { return float32(1 / (1 + math.Exp(-float64(x)))) }

func (*plain) Sigmoid(dst, x, y []float32) {
	for i := range dst {
		dst[i] = Logistic(x[i]) * y[i]
	}
}

func (*plain) Silu(dst, x, y []float32) {
	for i := range dst {
		dst[i] = x[i] * Logistic(x[i]) * y[i]
	}
}

func (*plain) Exp(x []float32) float32 { return expLess(x, slices.Max(x)) }

func expLess(x []float32, less float32) (sum float32) {
	for i, v := range x {
		x[i] = float32(math.Exp(float64(v - less)))
		sum += x[i]
	}
	return sum
}

func (*plain) FirstAbove(x []float32, limit float32) int {
	for i, v := range x {
		if v > limit {
			return i
		}
	}
	return len(x)
}

func (p *plain) Store(dst []byte, t quant.Type, x []float32) {
	switch t {
	case quant.Q8_0:
		p.storeBlocks(dst, x, p)
	case quant.F16:
		for i, v := range x {
			le.PutUint16(dst[2*i:], quant.ToHalf(v))
		}
	default:
		for i, v := range x {
			le.PutUint32(dst[4*i:], math.Float32bits(v))
		}
	}
}

func (p *plain) storeBlocks(dst []byte, x []float32, rounder Set) {
	for ; len(x) > 0; x, dst = x[BlockValues:], dst[quant.Q8_0.BlockBytes():] {
		rounder.Quantise(p.rounded[:], 1, x[:BlockValues])
		le.PutUint16(dst, quant.ToHalf(p.rounded[0].Scale))
		*(*[BlockValues]byte)(dst[2:]) = *(*[BlockValues]byte)(unsafe.Pointer(&p.rounded[0].Codes))
	}
}

func (p *plain) cached(c Cached, i, offset, width int) []float32 {
	return p.decode(c.Type, unsafe.Slice(c.Rows[i], offset+c.Type.RowBytes(width))[offset:], width)
}

func (p *plain) Score(scores []float32, stride int, queries []float32, width int, keys Cached) {
	for i := range keys.Rows {
		key := p.cached(keys, i, 0, width)
		for h := range len(queries) / width {
			scores[h*stride+i] = p.Dot(key, queries[h*width:])
		}
	}
}

func (p *plain) Mix(out []float32, width int, weights []float32, stride int, values Cached, offset int) {
	for i := range values.Rows {
		value := p.cached(values, i, offset, width)
		for h := range len(out) / width {
			p.AddScaled(out[h*width:][:width], value, weights[h*stride+i])
		}
	}
}

func (p *plain) Delta(out, next, state, query, key, value []float32, decay, rate float32) {
	for j := range out {
		column := next[j*len(key):][:len(key)]
		p.Scale(column, state[j*len(key):], decay)
		p.AddScaled(column, key, rate*(value[j]-p.Dot(column, key)))
		out[j] = p.Dot(column, query)
	}
}
