package backend

import (
	"errors"
	"log/slog"
	"reflect"
	"strings"
	"testing"

	"strata/internal/contract"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/engine/device/vulkan"
	"strata/internal/engine/model"
	"strata/internal/engine/model/modeltest"
	"strata/internal/files/storage"
	"strata/internal/plan"
	"strata/internal/sys/arena"
	"strata/internal/sys/hardware"
)

func TestChoosingAGPU(t *testing.T) {
	var (
		builtIn  = vulkan.GPU{Name: "built-in", Kind: vulkan.Integrated, Heap: 32 << 30}
		card     = vulkan.GPU{Name: "card", Kind: vulkan.Discrete, Heap: 24 << 30}
		small    = vulkan.GPU{Name: "small", Kind: vulkan.Discrete, Heap: 8 << 30}
		old      = vulkan.GPU{Name: "old", Kind: vulkan.Discrete, Heap: 48 << 30, Unusable: "it lacks Vulkan 1.3"}
		software = vulkan.GPU{Name: "llvmpipe", Kind: vulkan.Software, Heap: 64 << 30}
	)
	for _, c := range []struct {
		all     []vulkan.GPU
		options contract.Settings
		want    string
	}{
		{[]vulkan.GPU{software, builtIn, small, card}, contract.Settings{Device: contract.DeviceAuto}, "card"},
		{[]vulkan.GPU{software, builtIn, card}, contract.Settings{Device: contract.DeviceVulkan}, "card"},
		{[]vulkan.GPU{card, builtIn}, contract.Settings{
			Device: contract.DeviceAuto, GPU: contract.Some(1),
		}, "built-in"},
		{[]vulkan.GPU{old, builtIn}, contract.Settings{Device: contract.DeviceAuto}, "built-in"},
		{[]vulkan.GPU{software}, contract.Settings{Device: contract.DeviceVulkan}, "llvmpipe"},
		{[]vulkan.GPU{software}, contract.Settings{Device: contract.DeviceAuto},
			"CPU: llvmpipe is software, which only --device vulkan uses"},
		{[]vulkan.GPU{card, old}, contract.Settings{
			Device: contract.DeviceVulkan, GPU: contract.Some(1),
		}, "CPU: old can't be used: it lacks Vulkan 1.3"},
		{[]vulkan.GPU{card, builtIn}, contract.Settings{
			Device: contract.DeviceAuto, GPU: contract.Some(2),
		}, "--gpu 2 is not in the driver's list: 0 is card, 1 is built-in"},
	} {
		for i := range c.all {
			c.all[i].Index = i
		}
		gpu, err := chooseGPU(c.all, c.options)
		got := gpu.Name
		if _, fallsBack := errors.AsType[*noGPUError](err); fallsBack {
			got = "CPU: " + err.Error()
		} else if err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

// successors returns a function that makes openers for the fixture, which share a handover as a supervisor's engines
// do.
func successors(t *testing.T) func() *Loader {
	t.Helper()
	settings := contract.Settings{Model: modeltest.Load(t, "qwen4exp").Path}.WithDefaults()
	m, err := model.Open(storage.FS{}, settings)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Close)
	memory := make([]byte, handoverBytes)
	shared := arena.SourceFunc(func(arena.Key) (*arena.Arena, error) { return &arena.Arena{Bytes: memory}, nil })
	return func() *Loader {
		o := &Loader{Options: Options{Settings: settings, Model: m, Log: slog.New(slog.DiscardHandler)}}
		err := o.openProfile()
		if err == nil {
			o.handover, err = openHandover(shared, m.Identity)
		}
		if err != nil {
			t.Fatal(err)
		}
		return o
	}
}

func TestALaterEngineKeepsThePlanWhileItFits(t *testing.T) {
	next := successors(t)
	planWith := func(o *Loader, vram int64) *plan.Plan {
		t.Helper()
		p, err := o.makePlan(&vulkan.GPU{Kind: vulkan.Discrete, Budget: vram})
		if err != nil {
			t.Fatal(err)
		}
		return p
	}
	const free, firstRAM = 1100 << 20, 3<<30 + 1
	first := next()
	first.handover.freeRAM = firstRAM
	original := planWith(first, free)
	first.handover.changeWeights([32]byte{1})

	if again := planWith(next(), free-100<<20); !reflect.DeepEqual(again, original) {
		t.Errorf("a little less VRAM changed the plan from\n%+v to\n%+v", original, again)
	}
	next().shrink(original, vulkan.ErrOutOfMemory)
	smaller := planWith(next(), free)
	if smaller.Total().VRAM >= original.Total().VRAM || smaller.RAM != firstRAM {
		t.Errorf("after a refusal the plan went from\n%+v to\n%+v", original, smaller)
	}
	if _, err := next().makePlan(&vulkan.GPU{Kind: vulkan.Discrete, Budget: 300 << 20}); err == nil {
		t.Error("the plan stood though most of the VRAM had gone")
	}
	if onCPU, err := next().makePlan(nil); err != nil || onCPU.VRAM != 0 || onCPU.RAM != firstRAM {
		t.Errorf("on the CPU: %+v, %v", onCPU, err)
	}
}

func TestCrampedRAMRefusesPages(t *testing.T) {
	if total, _ := hardware.Memory(); total == 0 {
		t.Skip("the system won't say what is free")
	}
	d := cpu.New(kernel.Variants()[0], 1, nil)
	defer d.Close()
	if _, err := (&crampedDevice{d, 1 << 60}).NewPage(4096); err == nil ||
		!strings.Contains(err.Error(), "RAM has no room") {
		t.Errorf("without room: %v", err)
	}
	page, err := (&crampedDevice{d, 0}).NewPage(4096)
	if err != nil {
		t.Fatal(err)
	}
	page.Free()
}
