package backend

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"strata/internal/contract"
	"strata/internal/engine/device/vulkan"
	"strata/internal/engine/tower"
	"strata/internal/plan"
	"strata/internal/sys/hardware"
	"strata/internal/text/units"
)

// ErrNoRoom is wrapped by the error of a NewEncoder that may succeed once some RAM has been freed.
var ErrNoRoom = errors.New("RAM has no room for it")

// Encoder is a vision tower that has its memory, which Close gives back.
type Encoder struct {
	*tower.Encoder
	// VRAM and RAM are how much that is.
	VRAM, RAM int64
	// repay, if set, lets the expert cache have its VRAM again.
	repay func()
}

// Close gives the memory back.
func (e *Encoder) Close() {
	e.Encoder.Close()
	if e.repay != nil {
		e.repay()
	}
}

// TowerSizes measures a tower that reads pictures of up to so many tokens, for a model of the given width.
func TowerSizes(t *tower.Tower, tokens, width int) plan.Tower {
	// Embeddings are held by the cache of recent ones, and for the next chunk of a prompt.
	embeddings := 2 * 4 * int64(contract.HeldPictureTokens(tokens)) * int64(width)
	return plan.Tower{Device: t.WeightBytes() + t.WorkspaceBytes(tokens), Host: t.HostBytes(tokens) + embeddings}
}

func (o *Loader) towerSizes() plan.Tower {
	if o.Tower == nil {
		return plan.Tower{}
	}
	return TowerSizes(o.Tower, o.Settings.PictureTokens, o.Model.Width)
}

// NewEncoder takes the memory for a tower that reads pictures of up to so many tokens: on the GPU if that can be, and
// otherwise on the CPU. It may replace the Plan.
func (b *Backend) NewEncoder(ctx context.Context, t *tower.Tower, tokens int) (*Encoder, error) {
	sizes := b.towerSizes
	if err := b.checkRAM(sizes.Host); err != nil {
		return nil, err
	}
	var notOnGPU error
	if b.gpu != nil {
		encoder, err := b.newGPUEncoder(ctx, t, tokens)
		if err == nil || errors.Is(err, vulkan.ErrLost) || ctx.Err() != nil {
			return encoder, err
		}
		notOnGPU = err
	}
	if err := b.checkRAM(sizes.Device + sizes.Host); err != nil {
		return nil, err
	}
	encoder, err := t.NewEncoder(b.host, tokens)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoRoom, err)
	}
	if notOnGPU != nil {
		b.vram.log.Warn(fmt.Sprintf("the vision tower runs on the CPU, which is slower: %v", notOnGPU))
	}
	return &Encoder{Encoder: encoder, RAM: sizes.Device + sizes.Host}, nil
}

// checkRAM asks first, since the system would grant more than it has, and later kill the process.
func (b *Backend) checkRAM(need int64) error {
	if total, available := hardware.Memory(); !b.ramGiven && total > 0 && available < need {
		return fmt.Errorf("%w: it needs %s, and %s is free; close other programs",
			ErrNoRoom, units.Memory(need), units.Memory(available))
	}
	return nil
}

func (b *Backend) newGPUEncoder(ctx context.Context, t *tower.Tower, tokens int) (*Encoder, error) {
	if err := vulkan.CheckTowerHeads(t.HeadWidth()); err != nil {
		return nil, err
	}
	if err := b.checkTower(ctx); err != nil {
		return nil, err
	}
	repay, err := b.vram.lend(b.towerSizes.Device)
	if err != nil {
		return nil, err
	}
	encoder, err := t.NewEncoder(b.gpu, tokens)
	if err != nil {
		repay()
		return nil, err
	}
	return &Encoder{Encoder: encoder, VRAM: b.towerSizes.Device, RAM: b.towerSizes.Host, repay: repay}, nil
}

// towerCheck returns a function that checks the tower's kernels on a GPU, and remembers the verdict. A software driver
// is trusted, since it would take many seconds to compile them.
func (o *Loader) towerCheck(d *vulkan.Device) func(ctx context.Context) error {
	var verdict error
	checked := d.GPU().Kind == vulkan.Software
	return func(ctx context.Context) error {
		if checked {
			return verdict
		}
		o.Compute.Begin(1)
		defer o.Compute.End()
		err := o.handover.guard(d.GPU().Tuning, func() error { return d.CheckTower(ctx) })
		if ctx.Err() != nil || errors.Is(err, vulkan.ErrOutOfMemory) { // which say nothing of the driver
			return err
		}
		checked = true
		if err != nil {
			// Only the device of the check has failed, and the first failure says enough.
			first, _, _ := strings.Cut(err.Error(), "\n")
			verdict = errors.New("the GPU failed the self-test of its kernels: " + first)
		}
		return verdict
	}
}
