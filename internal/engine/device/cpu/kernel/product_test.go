package kernel

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"strata/internal/files/quant"
	"strata/internal/files/quant/quanttest"
	"strata/internal/sys/arena"
)

func eachVariant(t *testing.T, test func(t *testing.T, k Set, rng *rand.Rand)) {
	t.Helper()
	for _, v := range append(allWidths(), Plain) {
		t.Run(v.String(), func(t *testing.T) { test(t, v.New(), rand.New(rand.NewPCG(1, 2))) })
	}
}

func eachType(t *testing.T, test func(t *testing.T, k Set, rng *rand.Rand, typ quant.Type)) {
	t.Helper()
	eachVariant(t, func(t *testing.T, k Set, rng *rand.Rand) {
		t.Helper()
		for _, typ := range quant.Types() {
			t.Run(typ.String(), func(t *testing.T) { test(t, k, rng, typ) })
		}
	})
}

// checkProduct compares with float64 arithmetic on the decoded weights and the rounded activations.
func checkProduct(t *testing.T, k Set, typ quant.Type, rows int, stored []byte, x []float32) {
	t.Helper()
	cols := len(stored) / rows / typ.BlockBytes() * typ.BlockValues()
	got := multiply(k, packed(k, typ, rows, cols, stored), x)
	weights := make([]float32, rows*cols)
	typ.Decode(weights, stored)
	if !typ.IsFloat() {
		x = slices.Clone(x)
		for group := range slices.Chunk(x, int(GroupFor(typ))) {
			largest := max(slices.Max(group), -slices.Min(group))
			for i, v := range group {
				group[i] = float32(math.RoundToEven(float64(v*(127/largest)))) * (largest / 127)
			}
		}
	}
	for i := range got {
		var want, size float64
		for j := range cols {
			term := float64(weights[i%rows*cols+j]) * float64(x[i/rows*cols+j])
			want += term
			size += math.Abs(term)
		}
		if !(math.Abs(float64(got[i])-want) <= 2e-6*size) {
			t.Fatalf("token %d, row %d: got %v, want %v", i/rows, i%rows, got[i], want)
		}
	}
}

func columnsFor(typ quant.Type) int {
	if typ.IsFloat() {
		return 1031 // more than one tile, and no multiple of anything
	}
	return 768
}

func TestProductsMatchExactArithmetic(t *testing.T) {
	eachType(t, func(t *testing.T, k Set, rng *rand.Rand, typ quant.Type) {
		t.Helper()
		// 301 rows of 768 reach every entry of the largest codebook, with either sign.
		for _, size := range [][2]int{{301, 1}, {301, 2}, {3, 7}, {21, BundleTokens}, {53, 2*BundleTokens + 5}} {
			rows, cols := size[0], columnsFor(typ)
			stored := quanttest.Weights(rng, typ, rows*cols, 1)
			checkProduct(t, k, typ, rows, stored, quanttest.Floats(rng, size[1]*cols))
		}
	})
}

func TestNarrowSumsDoNotOverflow(t *testing.T) {
	eachType(t, func(t *testing.T, k Set, _ *rand.Rand, typ quant.Type) {
		t.Helper()
		if typ.IsFloat() {
			return
		}
		var stored []byte
		for fill := range 256 {
			block := bytes.Repeat([]byte{byte(fill)}, typ.BlockBytes())
			quanttest.SetScale(block, typ, func() float32 { return 0.3 })
			stored = append(stored, block...)
		}
		n := typ.BlockValues()
		largest := append(slices.Repeat([]float32{1}, n), slices.Repeat([]float32{-1}, n)...)
		checkProduct(t, k, typ, 256, stored, largest)
		checkProduct(t, k, typ, 256, stored, largest[:n])
		checkProduct(t, k, typ, 256, stored, slices.Repeat(largest, 4))
	})
}

// Products of 43 with 8 activations fit in 16 bits while those add up to at most 762.
func TestSumsAtTheEdgeOfSixteenBits(t *testing.T) {
	const rows, cols, tokens = 16, 256, BundleTokens + 7
	eachVariant(t, func(t *testing.T, k Set, rng *rand.Rand) {
		t.Helper()
		block := bytes.Repeat([]byte{0xff}, quant.IQ2_S.BlockBytes()) // the codebook's last entry is all 43
		quanttest.SetScale(block, quant.IQ2_S, func() float32 { return 0.3 })
		for _, sum := range []float32{762, 763, -762, -763} {
			for first := 0; first < cols; first += 16 {
				for lane := range 2 {
					x := quanttest.Floats(rng, tokens*cols)
					token := x[rng.IntN(tokens)*cols:][:cols]
					clear(token)
					token[(first+16)%cols] = 127
					for _, i := range []int{0, 1, 4, 5, 8, 9, 12, 13} {
						token[first+2*lane+i] = float32(int(sum) / 8)
					}
					token[first+2*lane] += float32(int(sum) % 8)
					checkProduct(t, k, quant.IQ2_S, rows, bytes.Repeat(block, rows), x)
				}
			}
		}
	})
}

func TestProductsDoNotDependOnTheBatchOrTheStrip(t *testing.T) {
	eachType(t, func(t *testing.T, k Set, rng *rand.Rand, typ quant.Type) {
		t.Helper()
		rows, cols := 117, columnsFor(typ)
		m := packed(k, typ, rows, cols, quanttest.Weights(rng, typ, rows*cols, 1))
		x := quanttest.Floats(rng, (BundleTokens+3)*cols)
		all := multiply(k, m, x)
		for tokens := 1; tokens <= 8; tokens++ {
			if !slices.Equal(multiply(k, m, x[cols:][:tokens*cols]), all[rows:][:tokens*rows]) {
				t.Errorf("%d tokens give other bits", tokens)
			}
		}
		for first := 0; first < rows; first += StripRows {
			strip := multiply(k, m.Strip(first, StripRows), x[:cols])
			if !slices.Equal(strip, all[first:][:len(strip)]) {
				t.Errorf("the strip at %d gives other bits", first)
			}
		}
	})
}

func TestPackingLosesNothing(t *testing.T) {
	eachType(t, func(t *testing.T, k Set, rng *rand.Rand, typ quant.Type) {
		t.Helper()
		rows, cols := 19, columnsFor(typ)
		stored := quanttest.Weights(rng, typ, rows*cols, 1)
		m := packed(k, typ, rows, cols, stored)
		got, want := make([]float32, rows*cols), make([]float32, rows*cols)
		typ.Decode(want, stored)
		for i := range rows {
			k.Row(got[i*cols:], m, i)
		}
		if !slices.Equal(got, want) {
			t.Error("rows differ from the stored ones")
		}
		unpacked := make([]byte, len(stored))
		k.Unpack(unpacked, m)
		if !bytes.Equal(unpacked, stored) {
			t.Error("unpacking gives other bytes")
		}
	})
}

func TestRound(t *testing.T) {
	eachVariant(t, func(t *testing.T, k Set, rng *rand.Rand) {
		t.Helper()
		x := make([]float32, SmallGroup)
		x[0], x[1], x[2], x[17] = -254, 3, 5, 100.9
		want := append(make([]byte, len(x)), 0, 0, 0, 0x40, 256-75, 0xff, 2, 0) // a scale of 2, and sums of −75 and 2
		want[0], want[1], want[2], want[17] = 256-127, 2, 2, 50
		if got := rounded(k, SmallGroup, x, 1).Data; !bytes.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		for _, group := range []Group{SmallGroup, WideGroup} {
			x = append(quanttest.Floats(rng, 100*int(group)), make([]float32, 2*group)...)
			x[len(x)-1] = 1e-40
			if !bytes.Equal(rounded(k, group, x, 3).Data, rounded(Plain.New(), group, x, 3).Data) {
				t.Errorf("groups of %d differ from the plain ones", group)
			}
			x[5] = float32(math.NaN())
			if scale := rounded(k, group, x, 1).scale(0, 0); !math.IsNaN(float64(scale)) {
				t.Errorf("a NaN became a scale of %v", scale)
			}
		}
	})
}

// reportBest gives the rate of the fastest call, which a busy machine disturbs least.
func reportBest(b *testing.B, work int, unit string, call func()) {
	best := time.Hour
	for b.Loop() {
		began := time.Now()
		call()
		best = min(best, time.Since(began))
	}
	b.ReportMetric(float64(work)/float64(best), unit)
}

// BenchmarkProduct times one core on weights that fit its caches.
func BenchmarkProduct(b *testing.B) {
	const rows, cols = 128, 2560
	rng := rand.New(rand.NewPCG(1, 2))
	for _, typ := range quant.Types() {
		stored := quanttest.Weights(rng, typ, rows*cols, 1)
		for _, tokens := range []int{1, 2, 4, 10, BundleTokens, 5 * BundleTokens} {
			for _, v := range append(allWidths(), Plain) {
				b.Run(fmt.Sprint(typ, "/", tokens, "/", v), func(b *testing.B) {
					k, out, x := v.New(), make([]float32, tokens*rows), quanttest.Floats(rng, tokens*cols)
					product := prepareProduct(k, out, packed(k, typ, rows, cols, stored), x)
					reportBest(b, rows*cols*tokens, "Gmadd/s", product)
				})
			}
		}
	}
}

// wrongSet is off by a little in one type's products.
type wrongSet struct{ Set }

func (w wrongSet) MulQuantised(out []float32, stride int, m Matrix, x Rounded) {
	w.Set.MulQuantised(out, stride, m, x)
	if m.Type == quant.IQ3_S && x.Tokens > 1 {
		out[stride+1] += 0.01
	}
}

func TestOnlyAWrongVariantIsDistrusted(t *testing.T) {
	if (Variant{Name: "wrong", New: func() Set { return wrongSet{Plain.New()} }}).trusted() {
		t.Error("a wrong variant was trusted")
	}
	for _, v := range Variants() {
		if !v.trusted() {
			t.Errorf("%s was distrusted", v.Name)
		}
	}
}

// BenchmarkStream times one core on one token, with far more weights than its caches hold.
func BenchmarkStream(b *testing.B) {
	const rows, cols = 256, 2560
	data, err := arena.Alloc(256 << 20)
	if err != nil {
		b.Fatal(err)
	}
	defer arena.Free(data)
	k, rng := Variants()[0].New(), rand.New(rand.NewPCG(1, 2))
	for _, typ := range quant.Types() {
		b.Run(typ.String(), func(b *testing.B) {
			m := packed(k, typ, rows, cols, quanttest.Weights(rng, typ, rows*cols, 1))
			x, out := quanttest.Floats(rng, cols), make([]float32, rows)
			size, blocks := len(m.Data), rounded(k, GroupFor(typ), x, 1)
			for at := 0; at < len(data); at += size {
				copy(data[at:], m.Data)
			}
			var times []time.Duration
			for i := 0; b.Loop(); i++ {
				began := time.Now()
				m.Data = data[i%(len(data)/size)*size:]
				if typ.IsFloat() {
					k.MulFloat(out, rows, m, x, 1)
				} else {
					k.MulQuantised(out, rows, m, blocks)
				}
				times = append(times, time.Since(began))
			}
			slices.Sort(times)
			b.ReportMetric(float64(size)/float64(times[len(times)/2]), "GB/s")
		})
	}
}
