package doctor

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"strata/internal/contract"
	"strata/internal/engine/backend"
	"strata/internal/engine/device/vulkan"
	"strata/internal/files/statedir"
	"strata/internal/plan"
	"strata/internal/text/units"
	"strata/internal/tools/estimate"
)

const (
	// slowBus is a little under four lanes of PCIe 4.0. A card's own slot has 8 or 16.
	slowBus = 5e9
	// A token waits for the GPU once in each of the model's 48 layers, so beyond slowRoundTrip that is over 12 ms.
	slowRoundTrip = 250 * time.Microsecond
	// progressInterval spaces the log's lines during the self-test.
	progressInterval = 10 * time.Second
	driverAdvice     = "install the latest driver from the card's maker, which includes Vulkan"
)

// GPU is a Vulkan device.
type GPU struct {
	Index    int         `json:"index"`
	Name     string      `json:"name"`
	Kind     vulkan.Kind `json:"kind"`
	Driver   string      `json:"driver"`
	VRAM     int64       `json:"vram_bytes"`
	Free     int64       `json:"free_vram_bytes"`
	Unusable string      `json:"unusable,omitempty"`
	// Chosen is set for the one that serve would try.
	Chosen bool `json:"chosen"`
	// Verdict has its tuning, once its driver has passed the short self-test.
	Verdict  *vulkan.Verdict `json:"verdict,omitempty"`
	SelfTest *SelfTest       `json:"self_test,omitempty"`
}

// SelfTest is the result of checking a GPU's kernels against the CPU's, and its speeds if they all passed.
type SelfTest struct {
	Passed      int     `json:"passed"`
	Error       string  `json:"error,omitempty"`
	RoundTripUS float64 `json:"round_trip_us"`
	Upload      float64 `json:"upload_bytes_per_s"`
	Download    float64 `json:"download_bytes_per_s"`
	Memory      float64 `json:"vram_bytes_per_s"`
	IntMadds    float64 `json:"int8_madds_per_s"`
	FloatMadds  float64 `json:"float_madds_per_s"`
	MatrixMadds float64 `json:"matrix_madds_per_s"`
}

func (r *Report) examineGPUs(ctx context.Context, o Options, chosen *plan.GPU, whyNone string) {
	all, _ := vulkan.GPUs() // whyNone has the error
	wanted, found := o.Engine.GPU, false
	for _, g := range all {
		entry := GPU{
			Index: g.Index, Name: g.Name, Kind: g.Kind, Driver: g.Driver, VRAM: g.Heap, Free: g.Budget,
			Unusable: g.Unusable,
		}
		if chosen != nil && !found && g.Name == chosen.Name && wanted.Or(g.Index) == g.Index {
			entry.Chosen = true
			found = true
			r.judgeGPU(g)
			r.examineDriver(ctx, &entry, g, o)
		}
		r.GPUs = append(r.GPUs, entry)
	}
	switch {
	case found:
	case o.SelfTest || o.Tune:
		r.find(Fault, driverAdvice, "there is no GPU to test: %s", whyNone)
	case o.Engine.Device != contract.DeviceCPU:
		r.find(Slow, "if this PC has a graphics card, "+driverAdvice,
			"the CPU does all the work, which makes long prompts slow: %s", whyNone)
	}
}

func (r *Report) judgeGPU(g vulkan.GPU) {
	switch {
	case g.Kind == vulkan.Software:
		r.find(Slow, "use --device auto",
			"%s is software, and much slower than the CPU's own kernels", g.Name)
	case g.Kind == vulkan.Integrated:
		r.find(Note, "compare `strata bench` with and without --device cpu",
			"%s shares the CPU's RAM, so it writes answers little faster than the CPU", g.Name)
	case g.Budget < g.Heap*2/3:
		r.find(Slow, "if that is not strata itself, close games and other programs that use the card",
			"only %s of the %s of VRAM is free, so fewer experts fit in it",
			units.Memory(g.Budget), units.Memory(g.Heap))
	}
}

// examineDriver gives the entry the driver's verdict, and tests it with the tuning that a server would use.
func (r *Report) examineDriver(ctx context.Context, entry *GPU, g vulkan.GPU, o Options) {
	state := statedir.Open(o.Hub.FS, o.Hub.StateDir, o.Log)
	driver := backend.OpenDriver(g, o.Engine.GPUFeatures, state, o.Log)
	var err error
	switch {
	case o.Tune:
		err = driver.Requalify(ctx)
	case o.SelfTest:
		err = driver.Qualify(ctx, nil)
	}
	entry.Verdict = driver.Verdict()
	if v := entry.Verdict; v != nil {
		g.Tuning = v.Tuning
		r.judgeVerdict(g, v)
	}
	if err == nil && o.SelfTest {
		entry.SelfTest = new(SelfTest)
		err = r.selfTest(ctx, entry.SelfTest, g, o)
	}
	if err == nil {
		return
	}
	entry.SelfTest = cmp.Or(entry.SelfTest, new(SelfTest))
	entry.SelfTest.Error = err.Error()
	r.find(Fault, "try --gpu-features basic, or another version of the driver, and report this with "+
		"`strata doctor --self-test --json`; --device cpu works meanwhile",
		"%s failed the self-test: %v", g.Name, err)
}

func (r *Report) judgeVerdict(g vulkan.GPU, v *vulkan.Verdict) {
	if v.Failure != "" {
		r.find(Slow, "try another version of the driver; `strata doctor --tune` checks this one again",
			"some optional features of %s are off, since a check failed with them: %s", g.Name, v.Failure)
	}
}

func (r *Report) selfTest(ctx context.Context, result *SelfTest, g vulkan.GPU, o Options) error {
	log := o.Log
	log.Info("checking every kernel on " + g.Name + "; this may take some minutes")
	lastLine := time.Now()
	err := vulkan.SelfTest(ctx, g, func(name string) {
		result.Passed++
		if time.Since(lastLine) >= progressInterval {
			log.Info(fmt.Sprintf("%d checks have passed, up to %s", result.Passed, name))
			lastLine = time.Now()
		}
	})
	if err != nil {
		return err
	}
	speeds, err := vulkan.Measure(ctx, g)
	if err != nil {
		return err
	}
	result.RoundTripUS = float64(speeds.RoundTrip) / float64(time.Microsecond)
	result.Upload = speeds.Upload
	result.Download = speeds.Download
	result.Memory = speeds.Memory
	result.IntMadds = speeds.Madds[vulkan.IntUnit]
	result.FloatMadds = speeds.Madds[vulkan.FloatUnit]
	result.MatrixMadds = speeds.Madds[vulkan.MatrixUnit]
	r.judgeSpeeds(g, speeds)
	o.store(true).KeepGPU(g.Identity, estimate.MeasuredGPU(speeds))
	return nil
}

func (r *Report) judgeSpeeds(g vulkan.GPU, speeds vulkan.Speeds) {
	if g.Kind == vulkan.Discrete && speeds.Upload < slowBus {
		r.find(Slow, "move the card to the PCIe slot nearest the CPU",
			"the card receives only %.1f GB/s, and a long prompt sends it every expert that is not in VRAM",
			speeds.Upload/1e9)
	}
	if g.Kind != vulkan.Software && speeds.RoundTrip > slowRoundTrip {
		r.find(Slow, "close other programs that use the card, and choose the driver's setting for most performance",
			"the GPU takes %v to answer, and each token waits for it once a layer",
			speeds.RoundTrip.Round(time.Microsecond))
	}
}
