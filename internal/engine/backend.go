package engine

import (
	"context"
	"fmt"

	"strata/internal/device"
	"strata/internal/device/cpu"
	"strata/internal/device/cpu/kernel"
	"strata/internal/hardware"
	"strata/internal/progress"
)

const (
	// cpuChunk gives each of 512 experts about 10 tokens to spread its unpacking over.
	cpuChunk = 512
	// usualSaves are those of a few conversations, with their openings and side requests.
	usualSaves = 24
)

// DeviceOptions choose where to compute.
type DeviceOptions struct{}

// BackendStatus is what the back end reports of itself.
type BackendStatus struct{}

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
