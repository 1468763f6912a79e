package engine

import (
	"context"
	"errors"
	"fmt"

	"strata/internal/device"
	"strata/internal/device/cpu"
	"strata/internal/device/cpu/kernel"
	"strata/internal/hardware"
	"strata/internal/plan"
	"strata/internal/progress"
)

const (
	// cpuChunk gives each of 512 experts about 10 tokens to spread its unpacking over.
	cpuChunk = 512
	// usualSaves are those of a few conversations, with their openings and side requests.
	usualSaves = 24
)

// ErrDeviceLost is wrapped by Run's error if the GPU or its driver failed. A new engine may well succeed.
var ErrDeviceLost = errors.New("the GPU was lost")

// DeviceOptions choose where to compute.
type DeviceOptions struct {
	// ForceCPU overrides the rest, for when the GPU keeps being lost.
	ForceCPU bool
}

// BackendStatus is what the back end reports of itself.
type BackendStatus struct {
	Plan []plan.Item
}

// Machine describes this machine, with the GPU that an engine with these options would use. If there is none, why says so.
func Machine(DeviceOptions) (machine plan.Machine, why string) {
	machine.TotalRAM, machine.RAM = hardware.Memory()
	return machine, "this build computes on the CPU"
}

// backend is a device that has loaded the model, with the share of memory that is left for the rest.
type backend struct {
	device.Device
	// layout names everything besides the model that the bytes of a saved state depend on.
	layout string
	// chunk is the default number of prompt tokens a step.
	chunk int
	// cacheRAM is the default for Options.CacheRAM, and tableRAM is for ple.Options.RAM.
	cacheRAM, tableRAM int64
	// expertHits counts the experts found in VRAM since the start.
	expertHits func() int64
	close      func()
}

// openBackend starts the device, which reports to compute, and loads the weights.
func (e *Engine) openBackend(ctx context.Context, compute *progress.Wait, loaded func(bytes int64)) (*backend, error) {
	variant := kernel.Variants()[0]
	d := cpu.New(variant, e.options.Threads, compute)
	e.update(func(s *Status) { s.Device = d.Name() })
	b := &backend{Device: d, layout: "cpu " + variant.Name, chunk: cpuChunk, tableRAM: -1, expertHits: func() int64 { return 0 }}
	ram, err := e.options.Shared(fmt.Sprintf("weights %x %s", e.model.Identity[:8], b.layout), d.RAMBytes(e.model.Weights))
	if err != nil {
		d.Close()
		return nil, err
	}
	b.close = func() {
		d.Close()
		ram.Close()
	}
	if err := d.Load(ctx, e.model.Weights, ram.Bytes, loaded); err != nil {
		b.close()
		return nil, err
	}
	b.cacheRAM = int64(e.options.Parallel)*e.model.SequenceBytes(e.Context()) + usualSaves*int64(e.model.StateBytes)
	if total, available := hardware.Memory(); total > 0 {
		b.cacheRAM = min(b.cacheRAM, available/2)
	}
	return b, nil
}
