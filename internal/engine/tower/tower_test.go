package tower_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/engine/tower"
	"strata/internal/engine/tower/towertest"
	"strata/internal/files/gguf/gguftest"
	"strata/internal/files/quant"
	"strata/internal/files/storage"
)

func newDevice(t *testing.T, variant kernel.Variant, threads int) *cpu.Device {
	t.Helper()
	d := cpu.New(variant, threads, nil)
	t.Cleanup(d.Close)
	return d
}

func fastDevice(t *testing.T) *cpu.Device {
	t.Helper()
	return newDevice(t, kernel.Variants()[0], 1)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// watched is a device with another length of step, that shows the residual after each addition to it.
type watched struct {
	device.Vision
	device.Tower
	stepWork int64
	added    func(residual []float32)
}

func (w watched) NewTower(weights []*device.Weight, workspace int) (_ device.Tower, err error) {
	w.Tower, err = w.Vision.NewTower(weights, workspace)
	return w, err
}

func (w watched) StepWork() int64 { return w.stepWork }

func (w watched) AddLinear(dst, x device.Grid, op *device.Linear) {
	w.Tower.AddLinear(dst, x, op)
	if values := make([]float32, dst.Numbers()); w.added != nil && w.Read(values, dst) == nil {
		w.added(values)
	}
}

func TestEmbeddingsMatchTransformers(t *testing.T) {
	f := towertest.Load(t)
	for _, variant := range kernel.Variants() {
		t.Run(variant.Name, func(t *testing.T) {
			f.Check(t, newDevice(t, variant, 2), f.Path, towertest.ToleranceF32)
		})
	}
}

func TestEachSublayerMatchesTransformers(t *testing.T) {
	f := towertest.Load(t)
	p := f.Pictures["small"]
	want := [][]float32{f.Values(p.Trace.WithPositions)}
	for layer, out := range p.Trace.LayerOut {
		attended := f.Values(p.Trace.AttentionOut[layer])
		for i, v := range want[len(want)-1] {
			attended[i] += v
		}
		want = append(want, attended, f.Values(out))
	}
	var got [][]float32
	d := watched{Vision: fastDevice(t), stepWork: 1 << 40, added: func(x []float32) { got = append(got, x) }}
	must(towertest.Encoder(t, d, f.Path, towertest.Width, 8).Encode(t.Context(), f.Pixels(t, p), 4, 2))
	if len(got) != len(want) {
		t.Fatalf("%d additions, not %d", len(got), len(want))
	}
	for i := range want {
		if off := towertest.Distance(got[i], want[i]); !(off <= towertest.ToleranceF32) {
			t.Errorf("after addition %d, the residual is off by %.2g", i, off)
		}
	}
}

func TestOtherShapesAndTypesMatchTheFormulas(t *testing.T) {
	for _, c := range []struct {
		shape
		across, down int
		tolerance    float64
	}{
		// Heads of 72 and a feed-forward width of 4,304 are the released tower's.
		{shape{quant.BF16, 1, 144, 2, 4304, 50, 16, 2, 5}, 5, 7, towertest.ToleranceF32},
		{shape{quant.Q8_0, 1, 288, 4, 4304, 50, 16, 2, 5}, 3, 2, 0.06}, // activations are rounded to int8
		{shape{quant.F16, 2, 64, 1, 24, 700, 14, 2, 9}, 1, 1, towertest.ToleranceF32},
		{shape{quant.F32, 1, 24, 2, 40, 33, 2, 3, 1}, 61, 2, towertest.ToleranceF32}, // more than one slice
	} {
		t.Run(c.kind.String(), func(t *testing.T) {
			m, pixels := c.random(t), c.noise(c.across, c.down)
			e := towertest.Encoder(t, fastDevice(t), m.Write(), c.text, c.across*c.down)
			got := must(e.Encode(t.Context(), pixels, c.across, c.down))
			if off := towertest.Distance(got, reference{m}.encode(pixels, c.across, c.down)); !(off <= c.tolerance) {
				t.Errorf("an embedding is off by %.2g", off)
			}
		})
	}
}

func TestThreadsStepsAndSIMDVariantsChangeNoBit(t *testing.T) {
	const across, down = 9, 5
	variants := kernel.Variants()
	for _, kind := range []quant.Type{quant.BF16, quant.Q8_0} {
		s := shape{kind, 2, 96, 2, 80, 40, 4, 2, 3}
		path, pixels := s.random(t).Write(), s.noise(across, down)
		encode := func(d device.Vision, maxTokens int) []float32 {
			return must(towertest.Encoder(t, d, path, s.text, maxTokens).Encode(t.Context(), pixels, across, down))
		}
		want := encode(fastDevice(t), across*down)
		for _, variant := range variants[:max(1, len(variants)-1)] {
			for _, stepWork := range []int64{1, 3 << 20} {
				got := encode(watched{Vision: newDevice(t, variant, 3), stepWork: stepWork}, 500)
				if !slices.Equal(got, want) {
					t.Errorf("%v, %v, steps of %d: off by %g", kind, variant, stepWork, towertest.Distance(got, want))
				}
			}
		}
	}
}

func TestStepsAreShortAndLeaveTheDeviceToOthers(t *testing.T) {
	const stepWork = 2 << 20
	f, d := towertest.Load(t), fastDevice(t)
	p := f.Pictures["large"]
	e := towertest.Encoder(t, watched{Vision: d, stepWork: stepWork}, f.Path, towertest.Width, 24)
	abandoned := must(e.Begin(f.Pixels(t, f.Pictures["exact"]), 4, 3))
	if err := abandoned.Step(); err != nil {
		t.Fatal(err)
	}

	kept := d.Upload([]float32{1, 2, 3}, 3)
	job := must(e.Begin(f.Pixels(t, p), 3, 6))
	if err := abandoned.Step(); err == nil {
		t.Error("a job went on in another's workspace")
	}
	var last int64
	for !job.Done() {
		mark := d.Mark()
		d.Upload(make([]float32, 4096), 64)
		if err := job.Step(); err != nil {
			t.Fatal(err)
		}
		d.Release(mark)
		done, total := job.Progress()
		// The merger's rows are long, and a slice has at least PatchMultiple of them.
		const merger = device.PatchMultiple * 640 * (640 + towertest.Width)
		if done <= last || done-last > stepWork && done < total-2*merger || job.Done() != (done == total) {
			t.Fatalf("a step went from %d to %d of %d", last, done, total)
		}
		last = done
	}
	if off := towertest.Distance(job.Embeddings(), f.Values(p.Embeddings)); !(off <= towertest.ToleranceF32) {
		t.Errorf("an embedding is off by %.2g", off)
	}
	if got := must(d.Read(kept)); !slices.Equal(got, []float32{1, 2, 3}) {
		t.Errorf("a pass's buffer became %v", got)
	}
}

func TestAPictureThatDoesNotFitIsRefused(t *testing.T) {
	e := towertest.Encoder(t, fastDevice(t), towertest.Load(t).Path, towertest.Width, 6)
	const token = 3 * 32 * 32
	for _, c := range []struct {
		bytes, across, down int
		want                string
	}{
		{7 * token, 7, 1, "7×1 tokens is not from 1 to 6"},
		{0, 0, 3, "0×3 tokens"},
		{token, -1, -1, "-1×-1 tokens"},
		{6*token - 1, 3, 2, "18431 bytes of pixels, not 18432"},
	} {
		if _, err := e.Begin(make([]byte, c.bytes), c.across, c.down); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestLoadingIsCountedAndCanFail(t *testing.T) {
	path := gguftest.Load(t, towertest.Load(t).Path).Write()
	description := must(tower.Open(storage.FS{}, path, towertest.Width))
	defer description.Close()
	load := func(ctx context.Context) (int64, error) {
		e := must(description.NewEncoder(fastDevice(t), 1))
		defer e.Close()
		var loaded atomic.Int64
		err := e.Load(ctx, func(bytes int64) { loaded.Add(bytes) })
		if _, refusal := e.Begin(make([]byte, 3*32*32), 1, 1); (refusal == nil) != (err == nil) {
			t.Errorf("the load gave %v, and then a picture %v", err, refusal)
		}
		return loaded.Load(), err
	}
	if loaded, err := load(t.Context()); err != nil || loaded != description.StoredBytes() {
		t.Errorf("loaded %d of %d: %v", loaded, description.StoredBytes(), err)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := load(cancelled); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled load gave %v", err)
	}
	if err := os.Truncate(path, must(os.Stat(path)).Size()-1000); err != nil {
		t.Skip("this system keeps an open file whole:", err)
	}
	if _, err := load(t.Context()); !errors.Is(err, storage.ErrCutOff) || !strings.Contains(err.Error(), path) {
		t.Errorf("a file that was cut off gave %v", err)
	}
}
