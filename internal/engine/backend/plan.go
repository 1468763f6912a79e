package backend

import (
	"fmt"
	"os"

	"strata/internal/contract"
	"strata/internal/engine/device/vulkan"
	"strata/internal/engine/experts"
	"strata/internal/engine/model"
	"strata/internal/files/storage"
	"strata/internal/plan"
	"strata/internal/sys/hardware"
)

// mentionedTable is the share of RAM from which a user would wonder why the table has not taken it.
const mentionedTable = 1 << 30

// Machine describes this machine, with the GPU that an engine with these options would try. If there is none, why says
// so.
func Machine(o contract.Settings) (machine plan.Machine, why string) {
	machine.TotalRAM, machine.RAM = hardware.Memory()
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
	s := plan.Model{
		Dense: vulkan.DenseBytes(&m.Inventory), ExpertBytes: vulkan.SlotBytes(&m.Inventory),
		Context: m.Context, State: int64(m.StateBytes), Page: int64(m.PageBytes), Staging: vulkan.StagingBytes,
	}
	if len(m.Mixtures) > 0 {
		s.Experts, s.Draft = m.Mixtures[0].Count(), m.Draft
	}
	s.Workspace = vulkan.Workspace(&m.Inventory, 0)
	s.Row = vulkan.Workspace(&m.Inventory, 1) - s.Workspace
	if m.NGrams != nil {
		s.Table = m.NGrams.Table.Size()
	}
	return s
}

// Preview plans as Open would: it takes the CPU if the GPU is too small, and then says why.
func Preview(m plan.Model, machine plan.Machine, s contract.Settings) (p *plan.Plan, notOnGPU, err error) {
	p, err = plan.Make(m, machine, s)
	if err == nil || machine.GPU == nil {
		return p, nil, err
	}
	notOnGPU, machine.GPU = err, nil
	p, err = plan.Make(m, machine, s)
	return p, notOnGPU, err
}

// makePlan plans for a GPU, or with nil for the CPU. An earlier engine's plan stands if it still fits.
func (o *opener) makePlan(gpu *vulkan.GPU) (*plan.Plan, error) {
	reserve := o.Settings.VRAMReserve.Value
	machine, target := o.handover.machine(), "cpu"
	machine.SlowDrive = o.Settings.TableMayTakeRAM()
	if gpu != nil {
		machine.GPU, target = describeGPU(*gpu), fmt.Sprint(gpu.Index, gpu.Identity)
	}
	if p := o.handover.earlierPlan(target, machine.GPU); p != nil {
		return p, nil
	}
	if gpu != nil {
		machine.GPU.VRAM = o.handover.trustedVRAM(gpu.Budget, reserve)
	}
	sizes := Sizes(o.Model)
	sizes.Allot = o.profile.Allot
	p, err := plan.Make(sizes, machine, o.Settings)
	if err == nil {
		o.handover.keepPlan(target, p, reserve)
	}
	return p, err
}

// report prints a plan, unless an earlier engine has.
func (o *opener) report(device string, p *plan.Plan) {
	if !o.handover.planIsNew {
		return
	}
	o.Log.Info("computing on " + device)
	for _, line := range p.Lines() {
		o.Log.Info(line)
	}
	if mode := o.Settings.TableMode; p.TableRAM > mentionedTable && mode != contract.TableRAM {
		o.Log.Info("the n-gram table takes its share of RAM only if its drive proves slow")
	}
	for _, note := range p.Notes {
		o.Log.Warn(note)
	}
}

// openProfile finds what is known of the experts' use.
func (o *opener) openProfile() error {
	sizes, path := Sizes(o.Model), o.Settings.ExpertProfile
	seed := experts.Uniform(len(sizes.ExpertBytes), sizes.Experts)
	if path != "" {
		file, err := os.Open(path)
		if err == nil {
			seed, err = experts.ReadRanking(file, seed.Layers, sizes.DraftLayers(), seed.Experts)
			file.Close()
		}
		if err != nil {
			return fmt.Errorf("--expert-profile %s: %w", path, storage.Cause(err))
		}
	}
	o.store = experts.NewStore(o.State, o.Model.Identity, seed)
	o.profile = o.store.Load()
	return nil
}
