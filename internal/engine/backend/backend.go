// Package backend chooses the device that runs a model, plans its memory and loads the weights. If a GPU is absent, too
// small or fails its self-test, the CPU takes over.
package backend

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/expertcache"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/engine/device/vulkan"
	"strata/internal/engine/experts"
	"strata/internal/engine/model"
	"strata/internal/engine/tower"
	"strata/internal/files/statedir"
	"strata/internal/plan"
	"strata/internal/sys/arena"
	"strata/internal/sys/hardware"
	"strata/internal/sys/progress"
)

// Options say what to load, and who hears of it.
type Options struct {
	// Settings have their defaults filled in, the threads too.
	Settings contract.Settings
	Model    *model.Model
	Tower    *tower.Tower // may be nil
	State    *statedir.Dir
	Shared   arena.Source
	Board    *progress.Board
	Log      *slog.Logger
	// Compute hears of the device's finished work.
	Compute *progress.Wait
	// Planned is called before each attempt to load, with the stored bytes that it will put in memory.
	Planned func(device string, p *plan.Plan, bytes int64)
	// Resized is called, between steps, with the plan that holds once the expert cache has shrunk or grown.
	Resized func(p *plan.Plan)
	// Loaded is called, from any goroutine, with the stored bytes that are newly in place.
	Loaded func(bytes int64)
	// Running counts the sequences that could give up their memory.
	Running func() int
}

// Backend is a device that has loaded the model.
type Backend struct {
	device.Device
	// Plan is replaced, between steps, when the expert cache shrinks or grows.
	Plan *plan.Plan
	// Layout names everything besides the model that the bytes of a saved state depend on.
	Layout string
	// TableRAM is for ple.Options.RAM.
	TableRAM int64

	gpu   *vulkan.Device // nil on the CPU
	vram  *vramWatch     // likewise
	close func()
	// host is the CPU, also beside a GPU.
	host       *cpu.Device
	towerSizes plan.Tower
	// ramGiven is set if --ram-mib overrules what the system says is free.
	ramGiven   bool
	checkTower func(ctx context.Context) error // nil on the CPU
}

// Loader has what any attempt to open a back end needs.
type Loader struct {
	Options
	variant  kernel.Variant
	drive    *progress.Wait
	handover *handover
	store    *experts.Store
	profile  *experts.Profile
	context  int
}

// NewLoader makes a first plan, so that the context is known before anything slow begins.
func NewLoader(options Options) (*Loader, error) {
	o := &Loader{Options: options, variant: kernel.Variants()[0]}
	o.drive = o.Board.Add(progress.Drive, "reading experts", "experts")
	err := o.openProfile()
	if err == nil {
		o.handover, err = openHandover(o.Shared, o.Model.Identity)
	}
	if err != nil {
		return nil, err
	}
	_, p, err := o.planGPU()
	if unfit, ok := errors.AsType[*noGPUError](err); ok {
		p, err = o.makePlan(nil)
		if err != nil {
			unfit.report(o.Settings, o.Log) // otherwise Load does
		}
	}
	if err != nil {
		o.Close()
		return nil, err
	}
	o.context = p.Context
	return o, nil
}

// Context is that of the first plan. If the GPU then proves unfit, the plan that is loaded may have another.
func (o *Loader) Context() int { return o.context }

// Close follows that of the back end.
func (o *Loader) Close() { o.handover.close() }

// Load starts a device and loads the weights.
func (o *Loader) Load(ctx context.Context) (*Backend, error) {
	b, err := o.openGPU(ctx)
	if unfit, ok := errors.AsType[*noGPUError](err); ok {
		unfit.report(o.Settings, o.Log)
		return o.openCPU(ctx)
	}
	return b, err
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

func (o *Loader) openCPU(ctx context.Context) (*Backend, error) {
	p, err := o.makePlan(nil)
	if err != nil {
		return nil, err
	}
	whole := cpu.New(o.variant, o.Settings.Threads, o.Compute)
	b := &Backend{Device: whole, Layout: "cpu " + o.variant.Name, close: whole.Close, host: whole}
	if p.Held != nil {
		policy := experts.NewPolicy(o.profile)
		partial := cpu.NewPartial(whole, expertcache.Config{
			Places: p.Held, Lendable: p.Lendable, Policy: policy, Compute: o.Compute, Drive: o.drive,
		})
		b.Device = partial
		b.close = partial.Close
		b.closeAlso(o.saveProfile(policy))
	}
	if err := o.load(ctx, b, p); err != nil {
		return nil, err
	}
	return b, nil
}

// load fills a device as planned, or else closes it.
func (o *Loader) load(ctx context.Context, b *Backend, p *plan.Plan) error {
	b.Plan = p
	b.towerSizes = o.towerSizes()
	b.ramGiven = o.Settings.RAM > 0
	o.Planned(b.Name(), p, o.bytesToLoad(p))
	o.report(b.Name(), p)
	layout := sha256.Sum256(fmt.Append(nil, o.Model.Identity, b.Layout, o.variant.Name, p.Held, p.Lendable))
	ram, err := o.weightsArena(layout, b.RAMBytes(&o.Model.Inventory))
	if err == nil {
		b.closeAlso(ram.Close)
		err = b.Load(ctx, &o.Model.Inventory, ram.Bytes, o.Loaded)
	}
	if err != nil {
		b.close()
		return err
	}
	if err := ram.Lock(); err != nil {
		o.Log.Warn(fmt.Sprintf("%v; the system may page the weights out, which would slow answers", err))
	}

	b.TableRAM = p.TableRAM
	if !p.Bounded {
		b.TableRAM = -1 // the table follows the RAM that is free from moment to moment
	}
	if o.Settings.RAM == 0 && p.Context < cmp.Or(o.Settings.MaxContext, o.Model.Context) {
		b.Device = &crampedDevice{b.Device, plan.Headroom(o.Model.StoredBytes()) / 2}
	}
	return nil
}

// bytesToLoad leaves out the experts that stay in the file.
func (o *Loader) bytesToLoad(p *plan.Plan) int64 {
	bytes := o.Model.StoredBytes()
	for layer, count := range p.InMemory() {
		op := o.Model.Mixtures[layer]
		bytes -= int64(op.Count()-count) * op.ExpertBytes()
	}
	return bytes
}

func (o *Loader) weightsArena(layout [32]byte, size int64) (*arena.Arena, error) {
	size = max(size, 1)
	ram, err := o.Shared.Get(arena.Key{Kind: arena.Weights, Name: fmt.Sprintf("%x", layout[:8]), Size: size})
	if err != nil || !o.handover.changeWeights(layout) {
		return ram, err
	}
	// These replace an earlier engine's weights and may need more room, but its share of the table is not given up
	// until this engine has loaded.
	if total, available := hardware.Memory(); total > 0 && available < size+plan.Headroom(size) {
		o.Shared.Release(arena.Table)
	}
	return ram, nil
}
