package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/vulkan"
	"strata/internal/engine/experts"
	"strata/internal/engine/model"
	"strata/internal/engine/ple"
	"strata/internal/plan"
	"strata/internal/sys/hardware"
)

// mentionedTable is the share of RAM from which a user would wonder why the table has not taken it.
const mentionedTable = 1 << 30

// Machine describes this machine, with the GPU that an engine with these options would try. If there is none, why says
// so. An empty Kind stands for Auto here.
func Machine(o DeviceOptions) (machine plan.Machine, why string) {
	machine.TotalRAM, machine.RAM = hardware.Memory()
	if o.Kind == "" {
		o.Kind = Auto
	}
	gpu, err := findGPU(o)
	if err != nil {
		return machine, err.Error()
	}
	machine.GPU = describeGPU(gpu)
	return machine, ""
}

func describeGPU(gpu vulkan.GPU) *plan.GPU {
	return &plan.GPU{Name: gpu.Name, VRAM: gpu.Budget, Integrated: gpu.Kind != vulkan.Discrete}
}

// Sizes measures a model as it lies in VRAM. The CPU's sizes differ only in their padding, which the plan's headroom covers.
func Sizes(m *model.Model) plan.Model {
	layers := cpu.ExpertLayers(m.Weights)
	s := plan.Model{
		Dense: vulkan.DenseBytes(m.Weights), ExpertBytes: vulkan.SlotBytes(m.Weights),
		Context: m.Context, State: int64(m.StateBytes), Page: int64(m.PageBytes), Staging: vulkan.StagingBytes,
	}
	used := 0
	if len(layers) > 0 {
		s.Experts, s.Draft = layers[0].Gate.Count, m.CanDraft()
		used = m.ExpertsPerToken / max(len(layers)-s.DraftLayers(), 1)
	}
	s.Workspace = vulkan.Workspace(m.Weights, 0, used)
	s.Row = vulkan.Workspace(m.Weights, 1, used) - s.Workspace
	if m.NGrams != nil {
		s.Table = m.NGrams.Table.Size()
	}
	return s
}

// PlanOptions are the settings that the memory plan heeds.
func (o *Options) PlanOptions() plan.Options {
	d := &o.Device
	return plan.Options{
		Context: o.MaxContext, Parallel: o.Parallel, Chunk: o.Chunk, RAM: d.RAM, CacheRAM: o.CacheRAM,
		Reserve: d.Reserve, ExpertCache: d.ExpertCache, KVResident: d.KVResident,
	}
}

// TableMayTakeRAM is for plan.Machine.SlowDrive. Whether the drive is slow is found out only after the weights are
// placed, and allowing for it costs a fast one little.
func (o *Options) TableMayTakeRAM() bool { return o.TableMode != ple.Direct && o.TableMode != ple.Mmap }

// makePlan plans for a GPU, or with nil for the CPU. An earlier engine's plan stands if it still fits.
func (o *opener) makePlan(gpu *vulkan.GPU) (*plan.Plan, error) {
	d := &o.options.Device
	machine, target := o.ledger.machine(), "cpu"
	machine.SlowDrive = o.options.TableMayTakeRAM()
	if gpu != nil {
		machine.GPU, target = describeGPU(*gpu), fmt.Sprint(gpu.Index, gpu.Identity)
	}
	if p := o.ledger.earlierPlan(target, machine.GPU); p != nil {
		return p, nil
	}
	if gpu != nil {
		machine.GPU.VRAM = o.ledger.trustedVRAM(gpu.Budget, d.reserve())
	}
	options := o.options.PlanOptions()
	options.Allot = o.profile.Allot
	p, err := plan.Make(Sizes(o.model), machine, options)
	if err == nil {
		o.ledger.keepPlan(target, p, d.reserve())
	}
	return p, err
}

func (d *DeviceOptions) reserve() int64 {
	if d.Reserve == nil {
		return plan.DefaultReserve
	}
	return *d.Reserve
}

// report prints a plan, unless an earlier engine has.
func (o *opener) report(device string, p *plan.Plan) {
	if !o.ledger.planIsNew {
		return
	}
	o.options.Log.Info("computing on " + device)
	for _, line := range p.Lines() {
		o.options.Log.Info(line)
	}
	if mode := o.options.TableMode; p.TableRAM > mentionedTable && mode != ple.RAM {
		o.options.Log.Info("the n-gram table takes its share of RAM only if its drive proves slow")
	}
	for _, note := range p.Notes {
		o.options.Log.Warn(note)
	}
}

// openProfile finds what is known of the experts' use.
func (o *opener) openProfile() error {
	sizes, path := Sizes(o.model), o.options.Device.ExpertProfile
	seed := experts.Uniform(len(sizes.ExpertBytes), sizes.Experts)
	if path != "" {
		file, err := os.Open(path)
		if err == nil {
			seed, err = experts.ReadRanking(file, seed.Layers, sizes.DraftLayers(), seed.Experts)
			file.Close()
		}
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		if err != nil {
			return fmt.Errorf("--expert-profile %s: %w", path, err)
		}
	}
	o.store = experts.NewStore(o.options.State, o.model.Identity, seed)
	o.profile = o.store.Load()
	return nil
}
