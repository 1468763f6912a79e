package backend

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/engine/device/vulkan"
	"strata/internal/files/quant"
	"strata/internal/files/statedir"
	"strata/internal/sys/progress"
)

// A stored verdict is a vulkan.Verdict as JSON. It exists only for a driver that has passed: a failure of every tuning
// may have come from another program's hold on the card. Version 1 was empty, and is for shaders that are gone.
var verdictKind = statedir.Kind{Name: "driver verdict", Version: 2}

// Driver keeps the verdict on a GPU's driver. Each value of --gpu-features has its own.
type Driver struct {
	gpu      vulkan.GPU
	state    *statedir.Dir
	name     string
	identity [32]byte
	options  vulkan.Qualification
}

// OpenDriver reads the stored verdict, if there is one.
func OpenDriver(gpu vulkan.GPU, features contract.GPUFeatures, state *statedir.Dir, log *slog.Logger) *Driver {
	features = cmp.Or(features, contract.GPUAll)
	d := &Driver{gpu: gpu, state: state, identity: sha256.Sum256(fmt.Appendln(nil, gpu.Identity, features))}
	d.name = fmt.Sprintf("drivers/%x", d.identity[:8])
	d.options = vulkan.Qualification{Features: features, Log: cmp.Or(log, slog.New(slog.DiscardHandler))}
	stored := &vulkan.Verdict{Tuning: gpu.Tuning} // a choice that the file lacks keeps its default
	if text, err := state.Read(d.name, verdictKind, d.identity); err == nil && json.Unmarshal(text, stored) == nil {
		d.options.Earlier = stored
	}
	return d
}

// Verdict is nil for a driver that has not passed yet.
func (d *Driver) Verdict() *vulkan.Verdict { return d.options.Earlier }

// Qualify checks and tunes what has not been checked for weights of these types, and stores the verdict.
func (d *Driver) Qualify(ctx context.Context, types []quant.Type) error {
	if d.Verdict().Covers(types) {
		return nil
	}
	o := d.options
	o.Types = types
	o.Log.Info(fmt.Sprintf("checking the kernels on %s with %s, as is done once for each driver and type of weights",
		d.gpu.Name, d.gpu.Driver))
	o.Progress.Begin(0)
	defer o.Progress.End()
	verdict, err := vulkan.Qualify(ctx, d.gpu, o)
	if err != nil {
		return err
	}
	o.Log.Info(fmt.Sprint("the GPU will use ", verdict.Tuning))
	d.options.Earlier = verdict
	text, err := json.Marshal(verdict)
	if err == nil {
		_ = d.state.Write(d.name, verdictKind, d.identity, text) // it logs its own failure
	}
	return err
}

// Requalify sets the verdict aside, and checks and tunes afresh for the types that it had.
func (d *Driver) Requalify(ctx context.Context) error {
	var types []quant.Type
	if v := d.Verdict(); v != nil {
		types = v.Types
	}
	d.options.Earlier = nil
	err := d.Qualify(ctx, types)
	if err != nil && ctx.Err() == nil {
		d.state.Remove(d.name)
	}
	return err
}

// qualify returns the tuning to run the model with.
func (o *Loader) qualify(ctx context.Context, gpu vulkan.GPU) (*vulkan.Tuning, error) {
	state := o.State
	if state == nil {
		state = statedir.Open(o.Settings.FS(), o.Settings.DriverStateDir, o.Log)
	}
	d := OpenDriver(gpu, o.Settings.GPUFeatures, state, o.Log)
	d.options.Progress = o.Board.Add(progress.Compute, "checking and tuning the GPU's kernels", "steps")
	d.options.Guard = o.handover.guard
	var types []quant.Type
	for _, w := range o.Model.Weights {
		if w.Form == device.Matrix {
			types = append(types, w.Type)
		}
	}
	if err := d.Qualify(ctx, types); err != nil {
		return nil, fmt.Errorf("it failed the self-test (%w); try another driver, and `strata doctor --self-test`", err)
	}
	if failure := d.Verdict().Failure; failure != "" {
		o.Log.Warn(fmt.Sprintf("some of the GPU's optional features are off, since a check failed with them (%s); "+
			"`strata doctor --tune` checks again", failure))
	}
	return &d.Verdict().Tuning, nil
}
