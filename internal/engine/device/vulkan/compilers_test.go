package vulkan

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/engine/device/vulkan/vk"
	"strata/internal/engine/model"
	"strata/internal/engine/tower"
	"strata/internal/files/gguf"
	"strata/internal/files/quant"
	"strata/internal/files/storage"
	"strata/internal/hub"
	"strata/internal/tools/synthetic"
)

// dryCase is a model of the real widths, and a way to run it.
type dryCase struct {
	release string
	// experts is 0 for the release's count. Absent experts are streamed only if they are fewer.
	experts    int
	cache      quant.Type
	kvResident int
}

// dryCases have each release's types, and the two counts of experts with each kind of KV cache.
func dryCases() []dryCase {
	cases := []dryCase{{"iq2_xs", 0, quant.F16, 1024}, {"coder", 0, quant.Q8_0, 1024}}
	for i, release := range hub.Catalogue() {
		if strings.HasPrefix(release.Name, "qwen3.8-flash-next") {
			cases = append(cases, dryCase{release.Name, 12, []quant.Type{quant.F16, quant.Q8_0}[i%2], 0})
		}
	}
	return cases
}

// dryDevice has every row choose expert 0, where the host would otherwise read stale bytes as the routing.
type dryDevice struct{ *Device }

func (d dryDevice) Mixture(x device.Buffer, op *device.Mixture, failed []error) device.Buffer {
	for _, block := range d.exchange.blocks {
		clear(view[byte](block))
	}
	return d.Device.Mixture(x, op, failed)
}

// matrixKind is all that a weight's pipelines depend on.
type matrixKind struct {
	quant.Type
	role       device.Role
	rows, cols int
}

// pipelines runs every size of pass that has pipelines of its own. It skips a release with no new kind of matrix.
func (c dryCase) pipelines(t *testing.T, seen map[matrixKind]bool) map[variant]vk.Pipeline {
	t.Helper()
	options := synthetic.Options{Layers: synthetic.MinLayers, TableBytes: 1 << 20, Experts: c.experts}
	settings, fsys := must(synthetic.New(c.release, options)).Apply(contract.Settings{})
	files, draft := must(gguf.Open(fsys, settings.Model)), must(gguf.Open(fsys, settings.Draft))
	defer files.Close()
	defer draft.Close()
	m := must(model.New(files, model.Options{Cache: c.cache, Draft: draft}))
	if c.experts > 0 {
		before := len(seen)
		for _, w := range m.Weights {
			seen[matrixKind{w.Type, w.Role, w.Rows, w.Cols}] = true
		}
		if len(seen) == before {
			return nil
		}
	}

	config := sharing(t, m, 2)
	config.Policy = nil
	config.Held = slices.Repeat([]int{2}, len(config.Slots))
	config.KVResident = c.kvResident
	if c.experts > 0 {
		config.StreamRows = 512
	}
	d := open(t, config)
	r := start(t, m, dryDevice{d})
	s := must(r.NewSequence())
	defer s.Free()
	tokens := randomTokens(m, 2048)
	// The later passes are deep enough for the indexer to choose.
	for _, rows := range []int{1, 4, 16, 2048, 512, 64, 1, 2, 4, 8, 12} {
		if rows <= 8 {
			r.forward(s, tokens[:rows], rows-1)
		} else {
			r.last(s, tokens[:rows])
		}
	}
	must(r.Draft([]model.DraftToken{{Sequence: s}}))
	return d.pipelines
}

// towerPipelines encodes a picture of the usual size with the released shapes, in each type of file, beside a model of
// floats and a quantised one.
func towerPipelines(t *testing.T) map[variant]vk.Pipeline {
	t.Helper()
	const across, down = 32, 33 // which leaves slices of a few rows too
	fsys, path := must(synthetic.NewTower(1)).Mount(storage.FS{})
	description := must(tower.Open(fsys, path, 2560))
	defer description.Close()
	pixels := make([]byte, 3*across*down*description.TokenSide()*description.TokenSide())
	d := openForTower(t, false)
	for _, d.rounds = range []bool{false, true} {
		for _, kind := range []quant.Type{quant.BF16, quant.F16, quant.Q8_0} {
			encoder := must(description.NewEncoder(retyped{d, kind}, across*down))
			must(0, encoder.Load(t.Context(), func(int64) {}))
			must(encoder.Encode(t.Context(), pixels, across, down))
			encoder.Close()
		}
	}
	return d.pipelines
}

// retyped reads a tower's BF16 matrices as another type that is no larger, where their rows are whole blocks of it.
type retyped struct {
	*Device
	kind quant.Type
}

func (r retyped) NewTower(weights []*device.Weight, workspace int) (device.Tower, error) {
	for _, w := range weights {
		if w.Form == device.Matrix && w.Type != quant.F32 && w.Cols%r.kind.BlockValues() == 0 {
			w.Type = r.kind
		}
	}
	return r.Device.NewTower(weights, workspace)
}

// The driver must be one of Mesa's, whose statistics this knows. .ci/checks.d/gpu-compilers.sh runs it for each card.
func TestEveryPipelineCompilesWithoutSpills(t *testing.T) {
	card := os.Getenv("STRATA_TEST_CARD")
	if card == "" {
		t.Skip("STRATA_TEST_CARD is not set")
	}
	gpu := testGPU(t)
	run := gpu.physical.StartDryRun()
	pipelines := map[variant]vk.Pipeline{}
	seen := map[matrixKind]bool{}
	for _, c := range dryCases() {
		t.Run(c.release, func(t *testing.T) { maps.Copy(pipelines, c.pipelines(t, seen)) })
	}
	t.Run("tower", func(t *testing.T) { maps.Copy(pipelines, towerPipelines(t)) })

	spilling, mostRegisters, hungriest := 0, int64(0), ""
	shaders := map[string]bool{}
	for v, pipeline := range pipelines {
		shaders[v.shader] = true
		statistics := run.Statistics[pipeline]
		spills, found := statistic(statistics, "Spills to memory", "Spilled VGPRs", "Spills")
		if !found {
			t.Fatalf("the driver does not report spills: %v", statistics)
		}
		if spills > 0 {
			spilling++
			t.Errorf("%s %v spills: %v", v.shader, v.constants, statistics)
		}
		registers, _ := statistic(statistics, "Number of GPRs", "VGPRs", "Max live registers")
		if registers > mostRegisters {
			mostRegisters = registers
			hungriest = v.shader
		}
	}
	for _, file := range must(spirv.ReadDir("shaders/spirv")) {
		// Only the measurements of the limits and other architectures use these.
		name := strings.TrimSuffix(file.Name(), ".spv")
		excused := slices.Contains([]string{"read", "spin", "add"}, name)
		if !shaders[name] && !excused && !strings.HasSuffix(name, "cooperative") {
			t.Errorf("no pass used the shader %s", name)
		}
	}
	fmt.Printf("summary: %s (%s, %v): %d pipelines, %d spill; at most %d registers, in %s\n",
		card, gpu.Driver, gpu.Tuning, len(pipelines), spilling, mostRegisters, hungriest)
}

func statistic(statistics vk.Statistics, names ...string) (largest int64, found bool) {
	for _, name := range names {
		if value, ok := statistics[name]; ok {
			largest, found = max(largest, value), true
		}
	}
	return largest, found
}
