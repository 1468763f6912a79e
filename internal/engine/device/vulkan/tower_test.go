package vulkan

import (
	"errors"
	"fmt"
	"testing"

	"strata/internal/engine/device/devicetest"
	"strata/internal/engine/model"
	"strata/internal/engine/model/modeltest"
	"strata/internal/engine/tower"
	"strata/internal/engine/tower/towertest"
	"strata/internal/files/quant"
	"strata/internal/files/storage"
)

// openForTower returns a device with no model, that acts as if it had a quantised one or one of floats.
func openForTower(t *testing.T, rounds bool) *Device {
	t.Helper()
	d := open(t, Config{})
	t.Cleanup(d.Close)
	d.rounds = rounds
	must(0, d.loadCodebooks())
	return d
}

// This device cuts up matrices, dispatches and submissions.
func TestEveryOperationAndTypeOfATowerOnASmallDevice(t *testing.T) {
	if !thorough {
		t.Skip("compiling every kernel takes too long")
	}
	d := openForTower(t, true)
	shape := d.limits.matrix
	d.limits = limits{bufferBytes: stagingChunkBytes, stripRows: 1000, groups: 3, work: 1 << 16, matrix: shape}
	if err := devicetest.CheckTower(t.Context(), d, shape.M > 0); err != nil {
		t.Error(err)
	}
}

func TestTheTowerMatchesTransformers(t *testing.T) {
	f := towertest.Load(t)
	for rounds, tolerance := range map[bool]float64{false: towertest.ToleranceF32, true: towertest.ToleranceF16} {
		t.Run(fmt.Sprint("beside a quantised model: ", rounds), func(t *testing.T) {
			d := openForTower(t, rounds)
			f.Check(t, d, f.Path, tolerance)
			onMatrices := false
			for v := range d.pipelines {
				onMatrices = onMatrices || v.shader == "tower_attend_cooperative"
			}
			if onMatrices != (rounds && d.limits.matrix.M > 0) {
				t.Errorf("attention on matrices: %v", onMatrices)
			}
		})
	}
}

func TestATowerRunsBetweenAPromptsStepsAndGivesItsMemoryBack(t *testing.T) {
	fixture, f := modeltest.Load(t, "qwen4exp"), towertest.Load(t)
	m, c, picture := build(t, fixture.Path, "", quant.F32), fixture.Cases["long"], f.Pictures["large"]
	config := sharing(t, m, 6)
	config.StreamRows, config.PrefillWorkspace, config.Workspace = 13, 1<<20, 32<<20
	d := open(t, config)
	r := start(t, m, d)
	d.limits.work = 1 << 22 // so that the picture takes about as many steps as the prompt
	description := must(tower.Open(storage.FS{}, f.Path, towertest.Width))
	defer description.Close()

	held, allowed := heldVRAM(d), d.gpu.MaxAllocations
	for more := range 4 {
		d.gpu.MaxAllocations = len(d.buffers) + more
		if _, err := description.NewEncoder(d, 24); !errors.Is(err, ErrOutOfMemory) || heldVRAM(d) != held {
			t.Errorf("with %d more allocations, %d bytes are kept after %v", more, heldVRAM(d)-held, err)
		}
	}
	d.gpu.MaxAllocations = allowed
	encoder := must(description.NewEncoder(d, 24))
	taken := heldVRAM(d) - held
	if promised := description.WeightBytes() + description.WorkspaceBytes(24); taken > promised {
		t.Errorf("the tower takes %d bytes, and a plan is told %d", taken, promised)
	}

	s := must(r.NewSequence())
	defer s.Free()
	pass := r.Begin([]model.Part{must(r.prepare(model.Part{Sequence: s, Tokens: c.Tokens[:26], Outputs: 26}))})
	defer pass.Close()
	loaded := make(chan error)
	go func() { loaded <- encoder.Load(t.Context(), func(int64) {}) }()
	must(0, pass.Step())
	must(0, <-loaded)
	job := must(encoder.Begin(f.Pixels(t, picture), picture.Grid[0], picture.Grid[1]))
	for !pass.Done() {
		if !job.Done() {
			must(0, job.Step())
		}
		must(0, pass.Step())
	}
	expectClose(t, pass.Logits(), fixture.Values(c.Logits)[:len(pass.Logits())], modeltest.ToleranceF32)
	for !job.Done() {
		must(0, job.Step())
	}
	if off := towertest.Distance(job.Embeddings(), f.Values(picture.Embeddings)); !(off <= towertest.ToleranceF32) {
		t.Errorf("an embedding is off by %.2g", off)
	}
	held = heldVRAM(d)
	encoder.Close()
	if freed := held - heldVRAM(d); freed != taken {
		t.Errorf("%d of %d bytes were freed", freed, taken)
	}
}
