package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"strata/internal/engine/device"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/vulkan"
	"strata/internal/engine/experts"
	"strata/internal/plan"
)

const (
	// After a refusal, a plan gives up one part in shrinkShare of the VRAM that it has a choice about.
	shrinkShare = 6
	// An engine that is stopping waits for stoppingWait for the GPU. Until then, the watchdog judges its waits.
	stoppingWait = 10 * time.Second
)

func unfit(gpu vulkan.GPU, cause error) error {
	return &noGPUError{fmt.Errorf("%s can't be used: %w", gpu.Name, cause), true}
}

// planGPU finds the GPU and plans for what is free on it now. It returns a *noGPUError if the CPU should take over.
func (o *Loader) planGPU() (vulkan.GPU, *plan.Plan, error) {
	gpu, err := findGPU(o.Settings)
	if err != nil {
		return gpu, nil, err
	}
	if err := vulkan.Check(&o.Model.Inventory); err != nil {
		return gpu, nil, unfit(gpu, err)
	}
	p, err := o.makePlan(&gpu)
	if err != nil {
		return gpu, nil, unfit(gpu, err)
	}
	return gpu, p, nil
}

// openGPU tries smaller plans for as long as the driver refuses memory. It returns a *noGPUError if the CPU should take
// over.
func (o *Loader) openGPU(ctx context.Context) (*Backend, error) {
	var tuning *vulkan.Tuning
	for {
		gpu, p, err := o.planGPU()
		if err != nil {
			return nil, err
		}
		if tuning == nil {
			if tuning, err = o.qualify(ctx, gpu); err != nil {
				return nil, cmp.Or(ctx.Err(), unfit(gpu, err))
			}
		}
		gpu.Tuning = *tuning
		b, err := o.startGPU(ctx, gpu, p)
		if err != nil && !errors.Is(err, vulkan.ErrOutOfMemory) {
			return nil, cmp.Or(ctx.Err(), unfit(gpu, err))
		}
		if err == nil {
			err = o.load(ctx, b, p)
		}
		if !errors.Is(err, vulkan.ErrOutOfMemory) {
			return b, err
		}
		o.shrink(p, err)
	}
}

// shrink makes the next plan smaller, whether this engine makes it or another.
func (o *Loader) shrink(p *plan.Plan, cause error) {
	sizes, total := Sizes(o.Model), p.Total().VRAM
	most := total - (total-sizes.Dense-sizes.Workspace)/shrinkShare - 1
	o.handover.distrustVRAM(most)
	o.Log.Warn(fmt.Sprintf("%v; going on with %d MiB of VRAM and a smaller expert cache; "+
		"a larger --vram-reserve-mib would avoid this", cause, most>>20))
}

func (o *Loader) startGPU(ctx context.Context, gpu vulkan.GPU, p *plan.Plan) (*Backend, error) {
	host, policy := cpu.New(o.variant, o.Settings.Threads, o.Compute), experts.NewPolicy(o.profile)
	d, err := vulkan.Open(gpu, vulkan.Config{
		Slots: p.Slots, Held: p.Held, Lendable: p.Lendable, StreamRows: p.StreamRows, KVResident: p.KVResident,
		Workspace: p.Workspace, PrefillWorkspace: p.PrefillWorkspace, Mirror: p.Mirror, Share: true,
		Policy: policy, CPU: host, Compute: o.Compute, Drive: o.drive, Log: o.Log,
		GiveUp: func(waited time.Duration) bool { return waited >= stoppingWait && ctx.Err() != nil },
	})
	if err != nil {
		host.Close()
		return nil, err
	}
	g := &gpuDevice{Device: d, loader: o, plan: p}
	stopSaving := o.saveProfile(policy)
	b := &Backend{Device: g, Layout: "vulkan", gpu: d, host: host, close: func() {
		stopSaving()
		d.Close()
		host.Close()
	}}
	b.vram = o.newVRAMWatch(b, p)
	b.checkTower = o.towerCheck(d)
	g.vram = b.vram
	return b, nil
}

// gpuDevice turns faults into restarts.
type gpuDevice struct {
	device.Device
	loader *Loader
	plan   *plan.Plan
	vram   *vramWatch
}
