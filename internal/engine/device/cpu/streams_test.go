package cpu

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/files/quant"
	"strata/internal/files/quant/quanttest"
	"strata/internal/sys/arena"
	"strata/internal/sys/progress"
)

const testStreams = 4

// loadGatedRead returns a device with two threads, an operation with random weights and a residual for it.
func loadGatedRead(tb testing.TB, typ quant.Type, width, rank, rows int) (*Device, *device.GatedRead, device.Buffer) {
	tb.Helper()
	rng, wide := rand.New(rand.NewPCG(1, 2)), testStreams*width
	var inventory device.Inventory
	add := func(form device.Form, typ quant.Type, rows, cols int) *device.Weight {
		source := bytes.NewReader(quanttest.Weights(rng, typ, rows*cols, 0.05))
		return inventory.Add(device.Weight{Form: form, Type: typ, Rows: rows, Cols: cols, Count: 1, Source: source})
	}
	op := &device.GatedRead{
		Norm:   device.Norm{Weight: add(device.Vector, quant.F32, 1, wide), Width: width, Epsilon: 1e-6},
		Down:   add(device.Matrix, typ, rank, wide),
		Up:     add(device.Matrix, typ, wide, rank),
		Inject: add(device.Matrix, quant.BF16, testStreams, wide),
	}
	d := New(kernel.Variants()[0], 2, &progress.Wait{})
	ram := mustAlloc(int(d.RAMBytes(&inventory)))
	tb.Cleanup(func() {
		d.Close()
		arena.Free(ram)
	})
	if err := d.Load(tb.Context(), &inventory, ram, func(int64) {}); err != nil {
		tb.Fatal(err)
	}
	return d, op, d.Upload(quanttest.Floats(rng, rows*wide), wide)
}

func TestAGatedReadInTilesHasTheBitsOfOneByRows(t *testing.T) {
	const rows = 9*readTileRows + 5
	for _, typ := range []quant.Type{quant.BF16, quant.Q8_0} {
		d, op, residual := loadGatedRead(t, typ, 40, 32, rows)
		x, gates := d.ReadStreams(residual, op)
		for row := range rows {
			oneX, oneGates := d.ReadStreams(d.Rows(residual, row, 1), op)
			if !slices.Equal(d.grid(x).row(row), d.grid(oneX).values) ||
				!slices.Equal(d.grid(gates).row(row), d.grid(oneGates).values) {
				t.Fatalf("%v: row %d differs", typ, row)
			}
		}
	}
}

// BenchmarkGatedRead times a slice of a prompt, at Flash-Next's size.
func BenchmarkGatedRead(b *testing.B) {
	const width, rank = 2560, 320
	for _, typ := range []quant.Type{quant.BF16, quant.Q8_0} {
		b.Run(typ.String(), func(b *testing.B) {
			d, op, residual := loadGatedRead(b, typ, width, rank, BlockRows)
			best := time.Hour
			for b.Loop() {
				mark, began := d.Mark(), time.Now()
				d.ReadStreams(residual, op)
				best = min(best, time.Since(began))
				d.Release(mark)
			}
			b.ReportMetric(BlockRows*2*rank*testStreams*width/float64(best), "Gmadd/s")
		})
	}
}
