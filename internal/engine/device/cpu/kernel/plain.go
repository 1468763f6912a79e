package kernel

import (
	"encoding/binary"
	"math"
	"slices"
	"unsafe"

	"strata/internal/files/quant"
)

var le = binary.LittleEndian

// plain keeps matrices as files store them.
type plain struct {
	decoded []float32
	widened []float32
	rounded [tileValues + smallTrailer]byte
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

func (*plain) Round(dst Rounded, token int, x []float32) {
	dst, token = dst.bundle(token, len(x))
	for first := 0; first < len(x); first += int(dst.Group) {
		values, trailer := x[first:][:dst.Group], dst.trailer(token, first)
		var largest float32
		for _, v := range values {
			largest = max(largest, v, -v)
		}
		clear(trailer)
		le.PutUint32(trailer, math.Float32bits(largest*(1.0/127)))
		factor := 127 / max(largest, 1e-30)
		for tile := range len(values) / tileValues {
			codes := dst.codes(token, first+tile*tileValues)
			for i := range codes {
				codes[i] = byte(int16(math.RoundToEven(float64(values[tile*tileValues+i] * factor))))
			}
			addSums(trailer, dst.Group, tile, codes)
		}
	}
}

// addSums enters a tile's codes in their group's trailer.
func addSums(trailer []byte, group Group, tile int, codes *[tileValues]byte) {
	add := func(field int, n int16) { le.PutUint16(trailer[field:], le.Uint16(trailer[field:])+uint16(n)) }
	var sums, magnitudes [2][2]int16 // by half and lane
	for i, b := range codes {
		code := int16(int8(b))
		sums[i/16][i/2%2] += code
		magnitudes[i/16][i/2%2] += max(code, -code)
	}
	for half := range sums {
		for lane, sum := range sums[half] {
			if group == SmallGroup {
				add(laneSumsField+2*lane, sum)
				continue
			}
			add(tileSumsField+2*tile, sum)
			add(halfSumsField+4*tile+2*half, sum)
			add(excessField+8*tile+4*half+2*lane, commonCentre*sum)
			largest := trailer[magnitudesField+2*lane:]
			le.PutUint16(largest, max(le.Uint16(largest), uint16(magnitudes[half][lane])))
		}
	}
}

func (r Rounded) scale(token, col int) float32 {
	return math.Float32frombits(le.Uint32(r.trailer(token, col)))
}

func (p *plain) MulQuantised(out []float32, stride int, m Matrix, x Rounded) {
	// Widening the activations once is far cheaper than reading codes for each row.
	p.widened = slices.Grow(p.widened[:0], x.Tokens*m.Cols)
	for token := range x.Tokens {
		bundle, t := x.bundle(token, m.Cols)
		for col := 0; col < m.Cols; col += tileValues {
			scale := bundle.scale(t, col)
			for _, code := range bundle.codes(t, col) {
				p.widened = append(p.widened, scale*float32(int8(code)))
			}
		}
	}
	p.MulFloat(out, stride, m, p.widened, x.Tokens)
}

func (p *plain) MulFloat(out []float32, stride int, m Matrix, x []float32, tokens int) {
	for i := range m.Rows {
		row := p.decode(m.Type, m.Strip(i, 1).Data, m.Cols)
		for t := range tokens {
			out[t*stride+i] = p.Dot(row, x[t*m.Cols:])
		}
	}
}

func (*plain) Dot(x, y []float32) float32 {
	var sum float64
	for i, v := range x {
		sum += float64(v) * float64(y[i])
	}
	return float32(sum)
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
	block := Rounded{SmallGroup, 1, p.rounded[:]}
	for values := range slices.Chunk(x, tileValues) {
		rounder.Round(block, 0, values)
		le.PutUint16(dst, quant.ToHalf(block.scale(0, 0)))
		copy(dst[2:], block.codes(0, 0)[:])
		dst = dst[quant.Q8_0.BlockBytes():]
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

func (p *plain) Delta(next, state []float32, steps []DeltaStep) { p.deltaFrom(0, next, state, steps) }

// deltaFrom works on the columns from first on.
func (p *plain) deltaFrom(first int, next, state []float32, steps []DeltaStep) {
	for _, s := range steps {
		for j, n := first, len(s.Key); j < n; j++ {
			column := next[j*n:][:n]
			p.Scale(column, state[j*n:], s.Decay)
			p.AddScaled(column, s.Key, s.Rate*(s.Value[j]-p.Dot(column, s.Key)))
			s.Out[j] = p.Dot(column, s.Query)
		}
		state = next
	}
}
