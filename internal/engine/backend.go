package engine

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/engine/device/vulkan"
	"strata/internal/engine/experts"
	"strata/internal/plan"
	"strata/internal/sys/arena"
	"strata/internal/sys/hardware"
	"strata/internal/sys/progress"
)

// ErrDeviceLost is wrapped by Run's error if the GPU or its driver failed. A new engine may well succeed.
var ErrDeviceLost = vulkan.ErrLost

// DeviceKind names a back end. The empty kind is CPU, so that only those who ask for it get a GPU.
type DeviceKind string

// The kinds of devices. Without a GPU that can run the model, each of them means the CPU.
const (
	CPU DeviceKind = "cpu"
	// Auto takes a GPU, but not one that is software.
	Auto   DeviceKind = "auto"
	Vulkan DeviceKind = "vulkan"
)

// DeviceOptions choose where to compute, and how to share out memory. A nil pointer leaves the choice to the plan.
type DeviceOptions struct {
	Kind DeviceKind
	// GPU is a place in the driver's list. By default a discrete card comes first.
	GPU *int
	// ForceCPU overrides Kind, for when the GPU keeps being lost.
	ForceCPU bool

	// ExpertProfile is a file in upstream Strata's format, which ranks the experts to start with.
	ExpertProfile string
	// These are as in plan.Options.
	ExpertCache, KVResident *int
	Reserve                 *int64
	RAM                     int64
}

// BackendStatus is what the back end reports of itself.
type BackendStatus struct {
	Plan []plan.Item
	// GPU is as of the last step, and zero on the CPU.
	GPU vulkan.Counters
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

// opener has what any attempt to open a back end needs.
type opener struct {
	*Engine
	variant        kernel.Variant
	compute, drive *progress.Wait
	loaded         func(bytes int64)
	ledger         *ledger
	store          *experts.Store
	profile        *experts.Profile
}

// openBackend starts the device, which reports to compute, and loads the weights.
func (e *Engine) openBackend(ctx context.Context, compute *progress.Wait, loaded func(bytes int64)) (*backend, error) {
	o := &opener{Engine: e, variant: kernel.Variants()[0], compute: compute, loaded: loaded}
	o.drive = e.options.Board.Add(progress.Drive, "reading experts", "experts")
	err := o.openProfile()
	if err == nil {
		o.ledger, err = openLedger(e.options.Shared, e.model.Identity)
	}
	if err != nil {
		return nil, err
	}
	b, err := o.openGPU(ctx)
	if unfit, ok := errors.AsType[*noGPUError](err); ok {
		unfit.report(e.options)
		b, err = o.openCPU(ctx)
	}
	if err != nil {
		o.ledger.close()
		return nil, err
	}
	b.closeAlso(o.ledger.close)
	return b, nil
}

func (b *backend) closeAlso(after func()) {
	first := b.close
	b.close = func() {
		first()
		after()
	}
}

func (o *opener) openCPU(ctx context.Context) (*backend, error) {
	whole := cpu.New(o.variant, o.options.Threads, o.compute)
	b := &backend{Device: whole, layout: "cpu " + o.variant.Name, expertHits: func() int64 { return 0 }, close: whole.Close}
	p, err := o.makePlan(nil)
	if err != nil {
		b.close()
		return nil, err
	}
	var held [][]int
	if p.Held != nil {
		policy := experts.NewPolicy(o.profile)
		for layer, count := range p.Held {
			held = append(held, policy.Place(layer, count))
		}
		b.Device = cpu.NewPartial(whole, held, o.drive)
	}
	if err := o.load(ctx, b, p, held); err != nil {
		return nil, err
	}
	return b, nil
}

// load fills a device as planned, or else closes it. The layout of its RAM depends on held.
func (o *opener) load(ctx context.Context, b *backend, p *plan.Plan, held any) error {
	o.update(func(s *Status) { s.Device, s.Backend.Plan = b.Name(), p.Items })
	o.report(b.Name(), p)
	ram, err := o.weightsArena(sha256.Sum256(fmt.Append(nil, o.model.Identity, b.layout, o.variant.Name, held)), b.RAMBytes(o.model.Weights))
	if err == nil {
		b.closeAlso(ram.Close)
		err = b.Load(ctx, o.model.Weights, ram.Bytes, o.loaded)
	}
	if err != nil {
		b.close()
		o.loaded(-o.Status().LoadedBytes)
		return err
	}
	// Unless the user has set a bound, the table follows the RAM that is free from moment to moment.
	if b.chunk, b.cacheRAM, b.tableRAM = p.Chunk, p.CacheRAM, p.TableRAM; o.options.Device.RAM == 0 {
		b.tableRAM = -1
		if p.Context < o.Context() {
			b.Device = &crampedDevice{b.Device, plan.Headroom(o.Status().WeightBytes) / 2}
		}
	}
	return nil
}

func (o *opener) weightsArena(layout [32]byte, size int64) (*arena.Arena, error) {
	size = max(size, 1)
	ram, err := o.options.Shared(fmt.Sprintf("weights %x", layout[:8]), size)
	if err != nil || !o.ledger.changeWeights(layout) {
		return ram, err
	}
	// These replace an earlier engine's weights and may need more room, but its share of the table is not given up until
	// this engine has loaded. A new arena of the table's kind makes the source drop the old ones now.
	if total, available := hardware.Memory(); total > 0 && available < size+plan.Headroom(size) {
		if none, err := o.options.Shared(fmt.Sprintf("table dropped for %x", layout[:8]), 1); err == nil {
			none.Close()
		}
	}
	return ram, nil
}

// crampedDevice runs in RAM that can't hold a full context. The system would grant pages all the same, and later kill
// the process; a refusal lets the engine shed saves, park requests or fail the one that is too long.
type crampedDevice struct {
	device.Device
	margin int64
}

func (d *crampedDevice) NewPage(bytes int) (device.Memory, error) {
	if total, available := hardware.Memory(); total > 0 && available < d.margin+int64(bytes) {
		return nil, fmt.Errorf("RAM has no room for a longer sequence: %d MiB is free; close other programs, or try --kv int8", available>>20)
	}
	return d.Device.NewPage(bytes)
}
