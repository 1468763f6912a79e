package backend

import (
	"fmt"

	"strata/internal/contract"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/expertcache"
	"strata/internal/engine/device/vulkan"
	"strata/internal/engine/model"
	"strata/internal/plan"
	"strata/internal/sys/hardware"
)

// mentionedTable is the share of RAM from which a user would wonder why the table has not taken it.
const mentionedTable = 1 << 30

// Machine describes this machine, with the GPU that an engine with these options would try. If there is none, why says
// so.
func Machine(o contract.Settings) (machine plan.Machine, why string) {
	machine = measureHost()
	gpu, err := findGPU(o)
	if err != nil {
		return machine, err.Error()
	}
	machine.GPU = describeGPU(gpu)
	return machine, ""
}

// measureHost describes the RAM that is free now.
func measureHost() (machine plan.Machine) {
	machine.TotalRAM, machine.RAM = hardware.Memory()
	if commit, limited := hardware.Commit(); limited {
		machine.Commit = max(commit, 1)
	}
	return machine
}

func describeGPU(gpu vulkan.GPU) *plan.GPU {
	return &plan.GPU{Name: gpu.Name, VRAM: gpu.Budget, Integrated: gpu.Kind != vulkan.Discrete}
}

// Sizes measures a model. Where the back ends pad weights differently, it takes the larger size, so that one set of
// sizes serves any plan.
func Sizes(m *model.Model) plan.Model {
	inventory := &m.Inventory
	s := plan.Model{
		Dense:   max(cpu.DenseBytes(inventory), vulkan.DenseBytes(inventory)),
		Experts: m.ExpertCounts(), ExpertBytes: vulkan.SlotBytes(inventory), Draft: m.Draft,
		Context: m.Context, State: int64(m.StateBytes), Page: int64(m.PageBytes),
		Row: m.RowBytes(), ChunkRow: m.ChunkRowBytes(),
		Workspace: vulkan.Workspace(inventory, 0), Staging: vulkan.StagingBytes,
		LayerPage: vulkan.MirrorPageBytes(inventory),
	}
	for layer, op := range m.Mixtures {
		s.ExpertBytes[layer] = max(s.ExpertBytes[layer], int64(expertcache.PackedBytes(op)))
		s.Routers += op.Router.StoredBytes()
	}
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
	notOnGPU = err
	machine.GPU = nil
	p, err = plan.Make(m, machine, s)
	return p, notOnGPU, err
}

// makePlan plans for a GPU, or with nil for the CPU. An earlier engine's plan stands if it still fits.
func (o *Loader) makePlan(gpu *vulkan.GPU) (*plan.Plan, error) {
	reserve := o.Settings.VRAMReserve.Value
	machine, target := o.handover.machine(), "cpu"
	machine.SlowDrive = o.Settings.TableMayTakeRAM()
	if gpu != nil {
		machine.GPU = describeGPU(*gpu)
		target = fmt.Sprint(gpu.Index, gpu.Identity)
	}
	if p := o.handover.earlierPlan(target, machine.GPU); p != nil {
		return p, nil
	}
	if gpu != nil {
		machine.GPU.VRAM = o.handover.trustedVRAM(gpu.Budget, reserve)
	}
	sizes := Sizes(o.Model)
	sizes.Tower = o.towerSizes()
	sizes.Allot = o.profile.Allot
	p, err := plan.Make(sizes, machine, o.Settings)
	if err == nil {
		o.handover.keepPlan(target, p, reserve)
	}
	return p, err
}

// report prints a plan, unless an earlier engine has.
func (o *Loader) report(device string, p *plan.Plan) {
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
