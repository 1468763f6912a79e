package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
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
	// profilePeriod is the most learning that a killed engine loses.
	profilePeriod = time.Minute
)

// openGPU returns a *noGPUError if the CPU should take over.
func (o *opener) openGPU(ctx context.Context) (*Backend, error) {
	for checked := false; ; checked = true {
		gpu, err := findGPU(o.Settings) // each time, for what is free now
		if err != nil {
			return nil, err
		}
		unfit := func(cause error) error {
			return cmp.Or(ctx.Err(), error(&noGPUError{fmt.Errorf("%s can't be used: %w", gpu.Name, cause), true}))
		}
		p, err := o.makePlan(&gpu)
		if err == nil && !checked {
			err = o.checkDriver(ctx, gpu)
		}
		if err != nil {
			return nil, unfit(err)
		}
		b, err := o.startGPU(gpu, p)
		if err != nil && !errors.Is(err, vulkan.ErrOutOfMemory) {
			return nil, unfit(err)
		}
		if err == nil {
			err = o.load(ctx, b, p, p.Held)
		}
		if !errors.Is(err, vulkan.ErrOutOfMemory) {
			return b, err
		}
		o.shrink(p, err)
	}
}

// shrink makes the next plan smaller, whether this engine makes it or another.
func (o *opener) shrink(p *plan.Plan, cause error) {
	sizes, total := Sizes(o.Model), p.Total().VRAM
	most := total - (total-sizes.Dense-sizes.Workspace)/shrinkShare - 1
	o.handover.distrustVRAM(most)
	o.Log.Warn(fmt.Sprintf("%v; going on with %d MiB of VRAM and a smaller expert cache; a larger --vram-reserve-mib would avoid this", cause, most>>20))
}

func (o *opener) startGPU(gpu vulkan.GPU, p *plan.Plan) (*Backend, error) {
	host, policy := cpu.New(o.variant, o.Settings.Threads, o.Compute), experts.NewPolicy(o.profile)
	d, err := vulkan.Open(gpu, vulkan.Config{
		Slots: p.Slots, Held: p.Held, StreamRows: p.StreamRows, KVResident: p.KVResident, Workspace: p.Workspace,
		Policy: policy, CPU: host, Compute: o.Compute, Drive: o.drive, Log: o.Log,
	})
	if err != nil {
		host.Close()
		return nil, err
	}
	g := &gpuDevice{Device: d, opener: o, plan: p}
	stopSaving := o.saveProfile(policy, d)
	return &Backend{Device: g, Layout: "vulkan", gpu: d, close: func() {
		stopSaving()
		d.Close()
		host.Close()
	}}, nil
}

// saveProfile stores what the policy learns, from time to time and when it is stopped.
func (o *opener) saveProfile(policy *experts.Policy, d *vulkan.Device) (stop func()) {
	var saver sync.WaitGroup
	stopping := make(chan struct{})
	saver.Go(func() {
		for saved, last := int64(0), false; !last; {
			select {
			case <-stopping:
				last = true
			case <-time.After(profilePeriod):
			}
			if c := d.Counters(); c.Hits+c.Misses > saved {
				saved = c.Hits + c.Misses
				o.store.Save(policy.Profile())
			}
		}
	})
	return func() {
		close(stopping)
		saver.Wait()
	}
}

// gpuDevice turns faults into restarts.
type gpuDevice struct {
	device.Device
	opener *opener
	plan   *plan.Plan
}
