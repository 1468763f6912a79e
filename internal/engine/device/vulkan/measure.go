package vulkan

import (
	"bytes"
	"context"
	"math"
	"time"

	"strata/internal/engine/device"
	"strata/internal/files/quant"
	"strata/internal/sys/clock"
)

// Measure takes a GPU's speeds, in a few seconds.
func Measure(ctx context.Context, gpu GPU) (Speeds, error) {
	d, err := Open(gpu, Config{GiveUp: impatient(ctx, gpu.Kind)})
	if err != nil {
		return Speeds{}, err
	}
	defer d.Close()
	// This is several times the largest GPUs' caches.
	bytes, passes := min(512<<20, d.limits.bufferBytes, gpu.Budget/4)&^(pieceBytes-1), 8
	if gpu.Kind == Software {
		bytes, passes = 16<<20, 1
	}
	const groups = 2048
	data, sums := d.take(&d.work, max(int(bytes), pieceBytes)), d.take(&d.work, 4*groups*groupThreads)
	if d.zero(data); d.settle() != nil {
		return Speeds{}, d.err
	}
	read := func(groups, count int) {
		d.dispatch("read", constants{}, groups, 1, 1).in(data).out(sums).numbers(count)
	}
	var s Speeds
	s.RoundTrip = fastest(200, func() {
		read(1, 0)
		d.fail(d.settle())
	})
	s.Memory = float64(passes) * float64(data.size) / fastest(4, func() {
		for range passes {
			read(groups, int(data.size/16))
		}
		d.fail(d.settle())
	}).Seconds()

	s.Madds[FloatUnit] = d.measureMadds("spin", constants{0}, 32*groupThreads, sums)
	s.Madds[IntUnit] = d.measureMadds("spin", constants{1}, 32*groupThreads, sums)
	if m := d.limits.matrix; m.M > 0 {
		turnMadds := 4 * m.M * m.N * m.K * groupThreads / d.gpu.SubgroupSize
		s.Madds[MatrixUnit] = d.measureMadds("spin_cooperative", constants{m.M, m.N, m.K}, turnMadds, sums)
	}

	s.Upload, s.Download = d.measureBus(data.slice(0, min(int(data.size), 128<<20)))
	return s, d.err
}

// measureBus times experts on their whole way: from ordinary RAM through the staging chunks into room, where they are
// unpacked. Coming back, the bytes stop at the staging chunks.
func (d *Device) measureBus(room region) (up, down float64) {
	d.experts.panels = true
	l := sampleLayer(quant.Q2_0, 640, 2560)
	s := sampleShipment(l, room)
	size := float64(len(s.packed) * l.slotBytes)
	up = size / fastest(3, func() {
		d.uploadCopies(&s)
		d.unpack(&s)
		d.fail(d.settle())
	}).Seconds()
	down = size / fastest(3, func() {
		d.fail(d.front.move(s.copies, download, d.queue.Last(), func([]piece) error { return nil }))
	}).Seconds()
	return up, down
}

// sampleLayer has experts of one type, and no weights.
func sampleLayer(t quant.Type, hidden, width int) *expertLayer {
	matrix := func(rows, cols int) *device.Weight {
		return &device.Weight{Role: device.Expert, Type: t, Rows: rows, Cols: cols}
	}
	op := &device.Mixture{Experts: device.FeedForward{
		Gate: matrix(hidden, width), Up: matrix(hidden, width), Down: matrix(width, hidden),
	}}
	return &expertLayer{op: op, slotBytes: int(slotBytes(op))}
}

// sampleShipment fills room with experts from RAM. They are not zero, or the system could back them all with one page.
func sampleShipment(l *expertLayer, room region) (s shipment) {
	for expert, slot := range carve([]region{room}, math.MaxInt, l.slotBytes) {
		s.add(l, expert, slot, bytes.Repeat([]byte{1}, l.slotBytes))
	}
	return s
}

// measureMadds runs a shader that makes turnMadds in each turn of a workgroup, and has a word of dst for each thread.
// It doubles the turns until the round trip is a small part of the time.
func (d *Device) measureMadds(shader string, c constants, turnMadds int, dst region) float64 {
	const enough, mostTurns = 20 * time.Millisecond, 1 << 20
	groups := int(dst.size) / (4 * groupThreads)
	for turns := 4; ; turns *= 2 {
		took := fastest(3, func() {
			d.dispatch(shader, c, groups, 1, 1).out(dst).numbers(turns)
			d.fail(d.settle())
		})
		if took >= enough || turns == mostTurns || d.err != nil {
			return float64(groups*turns*turnMadds) / took.Seconds()
		}
	}
}

// fastest is the least time of several runs. Many runs are timed in batches, which evens out their jitter.
func fastest(runs int, run func()) time.Duration {
	least, together := time.Duration(math.MaxInt64), max(1, runs/4)
	for range runs / together {
		start := clock.Now()
		for range together {
			run()
		}
		least = min(least, max(clock.Since(start), 1)/time.Duration(together))
	}
	return max(least, 1)
}
