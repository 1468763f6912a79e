package vulkan

import (
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"strata/internal/engine/model"
	"strata/internal/engine/model/modeltest"
	"strata/internal/files/quant"
	"strata/internal/sys/arena"
	"strata/internal/sys/progress"
)

// drive stands between a model's experts and their file.
type drive struct {
	bytes  atomic.Int64
	broken atomic.Bool
	paused sync.RWMutex
}

var errDrive = errors.New("the drive has failed")

type onDrive struct {
	io.ReaderAt
	*drive
}

func (o onDrive) ReadAt(p []byte, offset int64) (int, error) {
	o.paused.RLock()
	defer o.paused.RUnlock()
	if o.broken.Load() {
		return 0, errDrive
	}
	o.bytes.Add(int64(len(p)))
	return o.ReaderAt.ReadAt(p, offset)
}

func watchExperts(m *model.Model) *drive {
	d := new(drive)
	for _, w := range m.Weights {
		if w.Count > 1 {
			w.Source = onDrive{w.Source, d}
		}
	}
	return d
}

func TestExpertsInEveryTierMatchTransformers(t *testing.T) {
	const all = -1
	for _, architecture := range []string{"qwen4exp", "qwen35moe"} {
		if !slices.Contains(architectures(), architecture) {
			continue
		}
		fixture := modeltest.Load(t, architecture)
		tokens := fixture.Cases["long"].Tokens[:48]
		for _, c := range []struct {
			name                    string
			slots, held, streamRows int
			swaps, reads            bool
		}{
			{"none in VRAM", 0, all, 0, false, false},
			{"none in VRAM, streamed", 0, all, 13, false, false},
			{"some in VRAM", 3, all, 13, true, false},
			{"no copies in RAM", 5, 9, 13, true, false},
			{"some in the file", 2, 2, 13, true, true},
		} {
			t.Run(architecture+"/"+c.name, func(t *testing.T) {
				m := build(t, fixture.Path, "", quant.F32)
				file, config := watchExperts(m), sharing(t, m, c.slots)
				if config.StreamRows = c.streamRows; c.held != all {
					config.Held = slices.Repeat([]int{min(c.held, m.Mixtures[0].Count()-c.slots)}, len(config.Slots))
				}
				d := open(t, config)
				r := start(t, m, d)
				file.bytes.Store(0)
				got := r.logits(tokens, 13, 1, 1, 4, 1, 9, 1, 1)
				expectClose(t, got, fixture.Values(fixture.Cases["long"].Logits)[:len(got)], modeltest.ToleranceF32)
				n := d.Counters()
				if n.Hits+n.Misses != int64(len(tokens)*len(m.Mixtures)*m.Mixtures[0].Used) ||
					n.Hits > 0 != (c.slots > 0) || n.Misses == 0 ||
					n.Swaps > 0 != c.swaps || n.FileReads > 0 != c.reads || file.bytes.Load() > 0 != c.reads {
					t.Errorf("%+v, and %d bytes of experts read", n, file.bytes.Load())
				}
			})
		}
	}
}

// Packing on the CPU reorders bytes, so an expert that has been to and fro shows whether that is undone.
func TestSwappedQuantisedExpertsKeepTheirBytes(t *testing.T) {
	path := modeltest.Quantised(t, rand.New(rand.NewPCG(1, 2)), modeltest.Load(t, "qwen4exp").Path).Write()
	m := build(t, path, "", quant.F32)
	config := sharing(t, m, 4)
	config.Held = slices.Repeat([]int{10}, len(config.Slots))
	d := open(t, config)
	start(t, m, d)
	rng := rand.New(rand.NewPCG(3, 4))
	for range 60 {
		for layer := range config.Slots {
			config.Policy.Observe(layer, 32, slices.Repeat([]int32{rng.Int32N(14), rng.Int32N(14)}, 32))
		}
		must(0, d.Finish())
		awaitSide(d)
	}
	d.finishTransfers()
	if swaps := d.Counters().Swaps; swaps < 50 {
		t.Errorf("only %d swaps", swaps)
	}
	for _, l := range d.experts.layers {
		for expert, address := range l.addresses() {
			if address == 0 && d.experts.held(l, expert) == nil {
				t.Fatalf("expert %d of layer %d is in neither memory", expert, l.op.Index)
			}
		}
	}
	expectIntactExperts(t, d)
}

// expectIntactExperts compares the experts in VRAM, and the others in RAM, with their file.
func expectIntactExperts(t *testing.T, d *Device) {
	t.Helper()
	for _, l := range d.experts.layers {
		for expert, address := range l.addresses() {
			pieces := l.appendRows(nil, expert, l.slots[expert], d.experts.held(l, expert))
			check := func(pieces []piece) error {
				for _, p := range pieces {
					want := make([]byte, p.size)
					if must(0, p.weight.ReadRows(want, expert, p.first)); !slices.Equal(p.bytes, want) {
						t.Errorf("expert %d of layer %d has changed", expert, l.op.Index)
					}
				}
				return nil
			}
			if address != 0 {
				must(0, d.front.move(pieces, download, d.queue.Last(), check))
				continue
			}
			if d.experts.held(l, expert) == nil {
				continue
			}
			for i := range pieces {
				pieces[i].bytes = make([]byte, pieces[i].size)
				d.experts.packer.Unpack(pieces[i].bytes, pieces[i].inRAM())
			}
			must(0, check(pieces))
		}
	}
}

func TestAPrefillBorrowsSlotsAndGivesThemBack(t *testing.T) {
	fixture := modeltest.Load(t, "qwen4exp")
	m, c := build(t, fixture.Path, "", quant.F32), fixture.Cases["long"]
	file, config := watchExperts(m), sharing(t, m, 6)
	config.Policy = nil // so that only the loan moves experts
	config.Lendable = slices.Repeat([]int{4}, len(config.Slots))
	config.Held = slices.Repeat([]int{m.Mixtures[0].Count() - 2}, len(config.Slots))
	config.StreamRows, config.PrefillWorkspace = 13, 1<<20
	d := open(t, config)
	r := start(t, m, d)
	r.SetSlicing(model.Slicing{MixerRows: 16, FeedRows: 13})
	file.bytes.Store(0)

	s := must(r.NewSequence())
	defer s.Free()
	var got []float32
	for _, step := range []struct{ rows, inVRAM int }{{26, 2}, {1, 2}, {1, 6}, {13, 2}, {1, 2}, {4, 6}} {
		got = append(got, r.forward(s, c.Tokens[len(s.Tokens()):][:step.rows], 0)...)
		for _, l := range d.experts.layers {
			absent := func(address uint64) bool { return address == 0 }
			if n := len(slices.DeleteFunc(slices.Clone(l.addresses()), absent)); n != step.inVRAM {
				t.Errorf("after %d tokens, %d of layer %d's experts are in VRAM", len(s.Tokens()), n, l.op.Index)
			}
		}
	}
	expectClose(t, got, fixture.Values(c.Logits)[:len(got)], modeltest.ToleranceF32)
	if read := file.bytes.Load(); read > 0 {
		t.Errorf("%d bytes were read, though RAM has copies of the lent experts", read)
	}
}

func TestAWaitForStreamedExpertsIsTheDrivesAndNotComputes(t *testing.T) {
	fixture := modeltest.Load(t, "qwen4exp")
	m, board := build(t, fixture.Path, "", quant.F32), new(progress.Board)
	file, config := watchExperts(m), sharing(t, m, 2)
	config.Held, config.StreamRows = slices.Repeat([]int{2}, len(config.Slots)), 13
	config.Compute, config.Drive = board.Add(progress.Compute, "", ""), board.Add(progress.Drive, "", "")
	r := start(t, m, open(t, config))
	config.Compute.Begin(1)
	file.paused.Lock()
	var watching sync.WaitGroup
	watching.Go(func() {
		defer file.paused.Unlock()
		for waits := board.Active(); len(waits) != 1 || waits[0].Kind != progress.Drive; waits = board.Active() {
			time.Sleep(time.Millisecond)
		}
	})
	r.logits(fixture.Cases["long"].Tokens[:13], 13)
	watching.Wait()
	if waits := board.Active(); len(waits) != 1 || waits[0].Kind != progress.Compute {
		t.Errorf("afterwards the waits are %+v", waits)
	}
}

func TestAFailedReadFailsOnePass(t *testing.T) {
	fixture := modeltest.Load(t, "qwen4exp")
	m, c := build(t, fixture.Path, "", quant.F32), fixture.Cases["long"]
	file, config := watchExperts(m), sharing(t, m, 2)
	config.Held, config.StreamRows = slices.Repeat([]int{2}, len(config.Slots)), 13
	r := start(t, m, open(t, config))
	file.broken.Store(true)
	for _, rows := range []int{13, 4, 13} {
		s := must(r.NewSequence())
		if _, err := r.try(model.Part{Sequence: s, Tokens: c.Tokens[:rows], Outputs: 1}); !errors.Is(err, errDrive) {
			t.Errorf("%d rows: got %v", rows, err)
		}
		s.Free()
	}
	file.broken.Store(false)
	got := r.logits(c.Tokens[:18], 13, 4, 1)
	expectClose(t, got, fixture.Values(c.Logits)[:len(got)], modeltest.ToleranceF32)
}

func TestALaterDeviceReadsOnlyWhatRAMLacks(t *testing.T) {
	m := build(t, modeltest.Load(t, "qwen4exp").Path, "", quant.F32)
	file, layers := watchExperts(m), m.Mixtures
	stored := m.StoredBytes()
	for _, op := range layers {
		stored -= int64(op.Count()-4-6) * op.ExpertBytes() // these stay in the file
	}
	var ram *arena.Arena
	for _, read := range []int{4 + 6, 4} {
		config := sharing(t, m, 4)
		config.Held = slices.Repeat([]int{6}, len(layers))
		d := open(t, config)
		if ram == nil {
			ram = must(arena.New(d.RAMBytes(&m.Inventory)))
			defer ram.Close()
		}
		var loaded atomic.Int64
		must(0, d.Load(t.Context(), &m.Inventory, ram.Bytes, func(bytes int64) { loaded.Add(bytes) }))
		d.Close()
		var want int64
		for _, op := range layers {
			want += int64(read) * op.ExpertBytes()
		}
		if got := file.bytes.Swap(0); got != want || loaded.Load() != stored {
			t.Errorf("read %d bytes of experts, want %d; reported %d bytes as loaded, want %d",
				got, want, loaded.Load(), stored)
		}
	}
}
