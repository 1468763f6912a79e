// Package backend chooses the device that runs a model, plans its memory and loads the weights. If a GPU is absent, too
// small or fails its self-test, the CPU takes over.
package backend

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/engine/device/vulkan"
	"strata/internal/engine/experts"
	"strata/internal/engine/model"
	"strata/internal/files/statedir"
	"strata/internal/plan"
	"strata/internal/sys/arena"
	"strata/internal/sys/hardware"
	"strata/internal/sys/progress"
)

// Options say what to load, and who hears of it.
type Options struct {
	// Settings have their defaults filled in, the context and the threads too.
	Settings contract.Settings
	Model    *model.Model
	State    *statedir.Dir
	Shared   arena.Source
	Board    *progress.Board
	Log      *slog.Logger
	// Compute hears of the device's finished work.
	Compute *progress.Wait
	// Planned is called before each attempt to load.
	Planned func(device string, p *plan.Plan)
	// Loaded is called, from any goroutine, with the stored bytes that are newly in place.
	Loaded func(bytes int64)
	// Running counts the sequences that could give up their memory.
	Running func() int
}

// Backend is a device that has loaded the model.
type Backend struct {
	device.Device
	Plan *plan.Plan
	// Layout names everything besides the model that the bytes of a saved state depend on.
	Layout string
	// TableRAM is for ple.Options.RAM.
	TableRAM int64

	gpu   *vulkan.Device // nil on the CPU
	close func()
}

// opener has what any attempt to open a back end needs.
type opener struct {
	Options
	variant  kernel.Variant
	drive    *progress.Wait
	handover *handover
	store    *experts.Store
	profile  *experts.Profile
}

// Open starts a device and loads the weights.
func Open(ctx context.Context, options Options) (*Backend, error) {
	o := &opener{Options: options, variant: kernel.Variants()[0]}
	o.drive = o.Board.Add(progress.Drive, "reading experts", "experts")
	err := o.openProfile()
	if err == nil {
		o.handover, err = openHandover(o.Shared, o.Model.Identity)
	}
	if err != nil {
		return nil, err
	}
	b, err := o.openGPU(ctx)
	if unfit, ok := errors.AsType[*noGPUError](err); ok {
		unfit.report(o.Settings, o.Log)
		b, err = o.openCPU(ctx)
	}
	if err != nil {
		o.handover.close()
		return nil, err
	}
	b.closeAlso(o.handover.close)
	return b, nil
}

// Close stops the device and lets go of its memory.
func (b *Backend) Close() { b.close() }

// ExpertHits counts the experts that were found in VRAM since the start.
func (b *Backend) ExpertHits() int64 {
	if b.gpu == nil {
		return 0
	}
	return b.gpu.Counters().Hits
}

func (b *Backend) closeAlso(after func()) {
	first := b.close
	b.close = func() {
		first()
		after()
	}
}

func (o *opener) openCPU(ctx context.Context) (*Backend, error) {
	whole := cpu.New(o.variant, o.Settings.Threads, o.Compute)
	b := &Backend{Device: whole, Layout: "cpu " + o.variant.Name, close: whole.Close}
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
func (o *opener) load(ctx context.Context, b *Backend, p *plan.Plan, held any) error {
	b.Plan = p
	o.Planned(b.Name(), p)
	o.report(b.Name(), p)
	ram, err := o.weightsArena(sha256.Sum256(fmt.Append(nil, o.Model.Identity, b.Layout, o.variant.Name, held)), b.RAMBytes(&o.Model.Inventory))
	if err == nil {
		b.closeAlso(ram.Close)
		err = b.Load(ctx, &o.Model.Inventory, ram.Bytes, o.Loaded)
	}
	if err != nil {
		b.close()
		return err
	}
	// Unless the user has set a bound, the table follows the RAM that is free from moment to moment.
	b.TableRAM = p.TableRAM
	if o.Settings.RAM == 0 {
		b.TableRAM = -1
		if p.Context < o.Settings.MaxContext {
			b.Device = &crampedDevice{b.Device, plan.Headroom(o.Model.StoredBytes()) / 2}
		}
	}
	return nil
}

func (o *opener) weightsArena(layout [32]byte, size int64) (*arena.Arena, error) {
	size = max(size, 1)
	ram, err := o.Shared.Get(arena.Key{Kind: arena.Weights, Name: fmt.Sprintf("%x", layout[:8]), Size: size})
	if err != nil || !o.handover.changeWeights(layout) {
		return ram, err
	}
	// These replace an earlier engine's weights and may need more room, but its share of the table is not given up until
	// this engine has loaded.
	if total, available := hardware.Memory(); total > 0 && available < size+plan.Headroom(size) {
		o.Shared.Release(arena.Table)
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
