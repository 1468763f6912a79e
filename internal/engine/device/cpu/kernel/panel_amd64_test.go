package kernel

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"strata/internal/files/quant"
	"strata/internal/sys/arena"
)

func firstSIMD(tb testing.TB) Set {
	tb.Helper()
	if len(simdVariants()) == 0 {
		tb.Skip("this processor has no AVX2")
	}
	return simdVariants()[0].New()
}

func randomBytes(rng *rand.Rand, n int) []byte {
	data := make([]byte, n)
	for i := range data {
		data[i] = byte(rng.Uint32())
	}
	return data
}

func packByRows(m Matrix, stored []byte) {
	rowBytes := m.Type.RowBytes(m.Cols)
	for i := range m.Rows {
		packRow(m, i, stored[i*rowBytes:][:rowBytes])
	}
}

func unpackByRows(stored []byte, m Matrix) {
	rowBytes := m.Type.RowBytes(m.Cols)
	for i := range m.Rows {
		unpackRow(stored[i*rowBytes:][:rowBytes], m, i)
	}
}

// The buffers have random margins, which misalign the data and show any write outside it.
func TestPackingMatchesTheReference(t *testing.T) {
	k, rng := firstSIMD(t), rand.New(rand.NewPCG(1, 2))
	for _, typ := range quant.Types() {
		for _, rows := range []int{1, 7, 8, 9, 16, 43} {
			cols, margin := (1+rng.IntN(5))*typ.BlockValues(), 33+rng.IntN(64)
			inside := func(buffer []byte) []byte { return buffer[margin : len(buffer)-margin] }
			stored := randomBytes(rng, rows*typ.RowBytes(cols)+2*margin)
			got := randomBytes(rng, PackedBytes(typ, rows, cols)+2*margin)
			want := slices.Clone(got)
			m := Matrix{typ, rows, cols, inside(got)}
			k.Pack(m, inside(stored))
			packByRows(Matrix{typ, rows, cols, inside(want)}, inside(stored))
			if !bytes.Equal(got, want) {
				t.Errorf("%v, %d × %d: packing gives other bytes", typ, rows, cols)
			}

			unpacked := slices.Clone(stored)
			clear(inside(unpacked))
			k.Unpack(inside(unpacked), m)
			if !bytes.Equal(unpacked, stored) {
				t.Errorf("%v, %d × %d: unpacking gives other bytes", typ, rows, cols)
			}
		}
	}
}

// BenchmarkPack times one core on matrices like an expert's, far more of them than its caches hold.
func BenchmarkPack(b *testing.B) {
	const rows, cols, half = 640, 2560, 128 << 20
	k := firstSIMD(b)
	data, err := arena.Alloc(2 * half)
	if err != nil {
		b.Fatal(err)
	}
	defer arena.Free(data)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for _, typ := range quant.Types() {
		for _, way := range []struct {
			name string
			run  func(m Matrix, stored []byte)
		}{
			{"copy", Plain.New().Pack},
			{"pack", k.Pack},
			{"unpack", func(m Matrix, stored []byte) { k.Unpack(stored, m) }},
			{"packByRows", packByRows},
			{"unpackByRows", func(m Matrix, stored []byte) { unpackByRows(stored, m) }},
		} {
			b.Run(typ.String()+"/"+way.name, func(b *testing.B) {
				size, at := PackedBytes(typ, rows, cols), 0
				reportBest(b, size, "GB/s", func() {
					at = (at + size) % (half / size * size)
					way.run(Matrix{typ, rows, cols, data[at:][:size]}, data[half+at:][:size])
				})
			})
		}
	}
}
