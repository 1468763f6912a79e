package devicetest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"strata/internal/engine/device"
	"strata/internal/files/quant"
	"strata/internal/files/quant/quanttest"
)

// towerWorkspace has room for the largest check.
const towerWorkspace = 1 << 20

// towerSuite is the checks of a vision tower's operations. Their reference is the formulas, in float64.
type towerSuite struct {
	Suite
	checks []towerCheck
}

type towerCheck struct {
	name      string
	tolerance float64
	// run returns a result on the device, and the right one.
	run func(t *towerTrial) (got device.Grid, want []float32)
}

// CheckTower checks each of a vision tower's operations, with the widths of the released towers among others. Each line
// of the error begins with the name of a check that failed. With inHalves, products with F16 and BF16 weights may round
// their inputs to float16, as matrix units do.
func CheckTower(ctx context.Context, d device.Vision, inHalves bool) error {
	s := &towerSuite{Suite: Suite{rng: rand.New(rand.NewPCG(5, 6))}}
	s.addLayerNorms()
	s.addLinears(inHalves)
	s.addRotations()
	s.addPatchAttention()
	tower, err := d.NewTower(s.Weights, towerWorkspace)
	if err != nil {
		return err
	}
	defer tower.Close()
	if err := tower.Load(ctx, func(int64) {}); err != nil {
		return err
	}
	var failures []error
	for _, c := range s.checks {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := c.attempt(&towerTrial{Tower: tower, rng: s.rng}); err != nil {
			failures = append(failures, fmt.Errorf("tower/%s: %w", c.name, err))
		}
	}
	return errors.Join(failures...)
}

func (c towerCheck) attempt(t *towerTrial) error {
	result, want := c.run(t)
	got := make([]float32, result.Numbers())
	if err := t.Read(got, result); err != nil {
		return err
	}
	return compare(row{values: got}, want, c.tolerance*rootMeanSquare(want))
}

func (s *towerSuite) check(name string, tolerance float64, run func(t *towerTrial) (device.Grid, []float32)) {
	s.checks = append(s.checks, towerCheck{name, tolerance, run})
}

// towerTrial is a check's use of the workspace.
type towerTrial struct {
	device.Tower
	rng  *rand.Rand
	used int
}

// grid puts values in the next part of the workspace.
func (t *towerTrial) grid(values []float32, cols int) device.Grid {
	g := device.Grid{Offset: t.used, Rows: len(values) / cols, Cols: cols}
	t.used += (len(values) + device.GridAlignment - 1) / device.GridAlignment * device.GridAlignment
	t.Write(g, values)
	return g
}

// undefined is full of NaNs, which show in the result if anything relies on what was there.
func (t *towerTrial) undefined(rows, cols int) device.Grid {
	return t.grid(slices.Repeat([]float32{math.Float32frombits(math.MaxUint32)}, rows*cols), cols)
}

func (t *towerTrial) floats(n int) []float32 { return quanttest.Floats(t.rng, n) }

// decoded gives all of a suite's weight, which is in memory.
func decoded(w *device.Weight) []float32 {
	stored, values := make([]byte, w.StoredBytes()), make([]float32, w.Rows*w.Cols)
	if err := w.ReadRows(stored, 0, 0); err != nil {
		panic(err)
	}
	w.Type.Decode(values, stored)
	return values
}

func dot(x, y []float32) (sum float64) {
	for i, v := range x {
		sum += float64(v) * float64(y[i])
	}
	return sum
}

func (s *towerSuite) addLayerNorms() {
	for _, width := range []int{20, 1152} {
		op := &device.LayerNorm{Weight: s.vector(width), Bias: s.vector(width), Epsilon: 1e-2}
		s.check(fmt.Sprint("layer norm/", width), exact, func(t *towerTrial) (device.Grid, []float32) {
			const rows = 5
			x := t.floats(rows * width)
			for i := range x {
				x[i] += float32(i / width * 25) // a variance from the sum of squares would lose its digits
			}
			dst := t.undefined(rows, width)
			t.LayerNorm(dst, t.grid(x, width), op)
			return dst, layerNorm(x, op)
		})
	}
}

func layerNorm(x []float32, op *device.LayerNorm) (out []float32) {
	weight, bias := decoded(op.Weight), decoded(op.Bias)
	for row := range slices.Chunk(x, len(weight)) {
		var mean, variance float64
		for _, v := range row {
			mean += float64(v) / float64(len(row))
		}
		for _, v := range row {
			variance += (float64(v) - mean) * (float64(v) - mean) / float64(len(row))
		}
		for i, v := range row {
			normed := (float64(v) - mean) / math.Sqrt(variance+float64(op.Epsilon))
			out = append(out, weight[i]*float32(normed)+bias[i])
		}
	}
	return out
}

func (s *towerSuite) addLinears(inHalves bool) {
	for _, c := range []struct {
		kind               quant.Type
		rows, cols, tokens int
		activation         device.Activation
		adds               bool
	}{
		{quant.F32, 52, 75, 70, device.Identity, true},
		{quant.F32, 37, 40, 4, device.GELUErf, false},
		{quant.BF16, 4304, 72, 20, device.GELUTanh, false},
		{quant.BF16, 72, 72, 1, device.Identity, false},
		{quant.F16, 72, 4304, 20, device.Identity, true},
		{quant.Q8_0, 4304, 96, 36, device.GELUTanh, false},
		{quant.Q8_0, 72, 288, 1, device.Identity, true},
		{quant.Q4_K, 40, 256, 12, device.GELUErf, false},
	} {
		op := &device.Linear{Weight: s.matrix(c.kind, c.rows, c.cols), Bias: s.vector(c.rows), Activation: c.activation}
		name := fmt.Sprintf("linear/%v %d×%d", c.kind, c.rows, c.cols)
		tolerance := toleranceOf(c.kind)
		if inHalves && (c.kind == quant.F16 || c.kind == quant.BF16) {
			tolerance = halves
		}
		s.check(name, tolerance, func(t *towerTrial) (device.Grid, []float32) {
			x := t.floats(c.tokens * c.cols)
			want := linear(x, op)
			if !c.adds {
				dst := t.undefined(c.tokens, c.rows)
				t.Linear(dst, t.grid(x, c.cols), op)
				return dst, want
			}
			// The rows on either side must stay as they are.
			sum := t.floats((c.tokens + 2*device.PatchMultiple) * c.rows)
			dst := t.grid(sum, c.rows)
			t.AddLinear(dst.Window(device.PatchMultiple, c.tokens), t.grid(x, c.cols), op)
			for i, v := range want {
				sum[device.PatchMultiple*c.rows+i] += v
			}
			return dst, sum
		})
	}
}

func linear(x []float32, op *device.Linear) (out []float32) {
	weight, bias := decoded(op.Weight), decoded(op.Bias)
	for row := range slices.Chunk(x, op.Weight.Cols) {
		for i, b := range bias {
			y := dot(row, weight[i*len(row):]) + float64(b)
			switch op.Activation {
			case device.Identity:
			case device.GELUTanh:
				y *= (1 + math.Tanh(math.Sqrt(2/math.Pi)*(y+0.044715*y*y*y))) / 2
			case device.GELUErf:
				y *= (1 + math.Erf(y/math.Sqrt2)) / 2
			}
			out = append(out, float32(y))
		}
	}
	return out
}

func (s *towerSuite) addRotations() {
	for _, width := range []int{12, 72} {
		s.check(fmt.Sprint("rotate/", width), exact, func(t *towerTrial) (device.Grid, []float32) {
			const rows, heads = 7, 3
			values, turns, n := t.floats(rows*heads*width), t.floats(rows*width), width/2
			x := t.grid(values, heads*width)
			t.Rotate(x, t.grid(turns, width))
			for h, head := range slices.Collect(slices.Chunk(values, width)) {
				turn := turns[h/heads*width:]
				for i := range n {
					turned := complex(head[i], head[n+i]) * complex(turn[i], turn[n+i])
					head[i], head[n+i] = real(turned), imag(turned)
				}
			}
			return x, values
		})
	}
}

func (s *towerSuite) addPatchAttention() {
	for _, c := range []struct{ patches, heads, width, queries int }{
		{4, 3, 12, 4}, {300, 2, 72, 76}, {256, 2, 64, 16}, {1100, 1, 40, 20},
	} {
		name := fmt.Sprintf("attend/%d patches, heads of %d", c.patches, c.width)
		s.check(name, 2*halves, func(t *towerTrial) (device.Grid, []float32) {
			const slice = 5 * device.PatchMultiple
			cols := c.heads * c.width
			q, k, v := t.floats(c.queries*cols), t.floats(c.patches*cols), t.floats(c.patches*cols)
			for i := range k {
				k[i] *= 1 + float32(i)/float32(len(k)) // so that later blocks bring higher scores
			}
			cache := device.PatchCache{Patches: c.patches, Heads: c.heads, Width: c.width}
			cache.Offset = t.undefined(1, cache.Numbers()).Offset
			keys, values := t.grid(k, cols), t.grid(v, cols)
			for first := 0; first < c.patches; first += slice {
				rows := min(slice, c.patches-first)
				t.Remember(cache, first, keys.Window(first, rows), values.Window(first, rows))
			}
			dst := t.undefined(c.queries, cols)
			t.Attend(dst, t.grid(q, cols), cache)
			return dst, attend(q, k, v, cache)
		})
	}
}

func attend(queries, keys, values []float32, cache device.PatchCache) (out []float32) {
	cols := cache.Heads * cache.Width
	for at := 0; at < len(queries); at += cache.Width {
		query, sums, total := queries[at:][:cache.Width], make([]float64, cache.Width), 0.0
		for head := at % cols; head < len(keys); head += cols {
			weight := math.Exp(dot(query, keys[head:]) / math.Sqrt(float64(cache.Width)))
			total += weight
			for i := range sums {
				sums[i] += weight * float64(values[head+i])
			}
		}
		for _, sum := range sums {
			out = append(out, float32(sum/total))
		}
	}
	return out
}
