package vulkan

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"strata/internal/engine/device/cpu/expertcache"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/engine/device/vulkan/vk"
	"strata/internal/files/quant"
	"strata/internal/sys/clock"
)

// The matrices end in panels that are not full, and a gap between the slots makes two runs of them.
func TestExpertsAreUnpackedAsTheCPUDoesIt(t *testing.T) {
	variant, random := kernel.Variants()[0], rand.NewChaCha8([32]byte{})
	kernels, d := variant.New(), open(t, Config{})
	defer d.Close()
	d.experts.panels = variant.Panels
	for _, kind := range quant.Types() {
		l := sampleLayer(kind, 0, 0)
		for i, m := range l.op.Experts.Matrices() {
			m.Rows = []int{3, 16, 43}[i]
			m.Cols = []int{1, 19, 3}[i] * kind.BlockValues()
		}
		l.slotBytes = int(slotBytes(l.op))
		slots := slices.Delete(carve([]region{must(d.allocate(4*int64(l.slotBytes), vram))}, 4, l.slotBytes), 1, 2)
		var (
			sent shipment
			back []piece
		)
		for expert, slot := range slots {
			place := make([]byte, expertcache.PackedBytes(l.op))
			must(random.Read(place))
			sent.add(l, expert, slot, place)
			back = l.appendRows(back, expert, slot, place)
		}
		d.uploadCopies(&sent)
		d.unpack(&sent)
		must(0, d.settle())
		must(0, d.front.move(back, download, d.queue.Last(), func(pieces []piece) error {
			for _, p := range pieces {
				want := make([]byte, p.size)
				kernels.Unpack(want, p.inRAM())
				if !bytes.Equal(p.bytes, want) {
					t.Errorf("%v: the matrix of %d rows of expert %d differs", kind, p.weight.Rows, p.matrix)
				}
			}
			return nil
		}))
	}
}

// BenchmarkReadyExperts times all that one core does to a layer of experts before the bus takes them, in turn with a
// plain copy of as many bytes into the same staging chunk. Both read far more than the processor's caches hold.
func BenchmarkReadyExperts(b *testing.B) {
	const size = 256 << 20
	held := bytes.Repeat([]byte{1}, size)
	c := chunk{room: region{buffer: &vk.Buffer{Bytes: make([]byte, stagingChunkBytes)}, size: stagingChunkBytes}}
	for _, kind := range []quant.Type{quant.Q2_0, quant.IQ2_S, quant.IQ4_NL} {
		b.Run(kind.String(), func(b *testing.B) {
			l := sampleLayer(kind, 640, 2560)
			count := size / l.slotBytes
			var readying, copying time.Duration
			for b.Loop() {
				start := clock.Now()
				var s shipment
				for expert := range count {
					s.add(l, expert, region{size: int64(l.slotBytes)}, held[expert*l.slotBytes:])
				}
				for pieces := s.copies; len(pieces) > 0; {
					pieces = c.pack(pieces)
					copyPieces(c.pieces, 1)
				}
				readying += clock.Since(start)

				start = clock.Now()
				for part := range slices.Chunk(held[:count*l.slotBytes], stagingChunkBytes) {
					copy(c.room.buffer.Bytes, part)
				}
				copying += clock.Since(start)
			}
			b.ReportMetric(float64(b.N*count*l.slotBytes)/1e9/readying.Seconds(), "GB/s")
			b.ReportMetric(copying.Seconds()/readying.Seconds(), "of-a-copy")
		})
	}
}
