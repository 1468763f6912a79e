package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"strata/internal/contract"
	"strata/internal/engine/backend"
	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/engine/device/vulkan"
	"strata/internal/files/statedir"
	"strata/internal/hub"
	"strata/internal/plan"
	"strata/internal/text/units"
	"strata/internal/tools/estimate"
)

const (
	// With other programs closed, a desktop keeps desktopRAM for itself, or one part in desktopShare if that is less.
	desktopRAM   = 5 << 30
	desktopShare = 4
	desktopVRAM  = 1 << 30

	// Speeds are given for the prompt that `strata bench` times by default, and for an agent's first.
	shortPrompt, longPrompt = 512, 8192
	// Below these tokens a second, a model is called slow.
	slowPromptSpeed, slowDecodeSpeed = 20, 5
)

// PC is a machine to estimate for.
type PC struct {
	machine  plan.Machine
	settings contract.Settings
	limits   estimate.Limits
	// plainKernels is set if the processor can run none of the fast ones.
	plainKernels bool
	// driveErr is why the limits have a typical drive in place of this PC's.
	driveErr error
}

// ThisPC is this machine as it would be with other programs closed, with the drive that downloads go to. It takes about
// a second, unless the state folder has recent measurements.
func ThisPC(ctx context.Context, o Options) (PC, error) { return thisPC(ctx, o, o.store(false)) }

func (o *Options) store(afresh bool) estimate.Store {
	return estimate.Store{State: statedir.Open(o.Hub.FS, o.Hub.StateDir, nil), Afresh: afresh}
}

func thisPC(ctx context.Context, o Options, store estimate.Store) (PC, error) {
	machine, _ := backend.Machine(o.Engine)
	pc, err := measurePC(machine, o, store)
	if err != nil {
		return pc, err
	}
	pc.machine = idle(machine)
	if gpu, ok := cardOf(machine, o.Engine); ok && gpu.Kind == vulkan.Discrete {
		pc.machine.GPU.VRAM = max(gpu.Budget, gpu.Heap-desktopVRAM)
	}
	downloads, _, _ := hub.Room()
	if pc.limits.Drive, pc.driveErr = store.Drive(ctx, downloads); pc.driveErr != nil {
		pc.limits.Drive = estimate.TypicalDrive
	}
	return pc, ctx.Err()
}

// measurePC leaves the drive to the caller.
func measurePC(machine plan.Machine, o Options, store estimate.Store) (pc PC, err error) {
	pc = PC{machine: machine, settings: o.Engine, plainKernels: kernel.Variants()[0].Name == kernel.Plain.Name}
	if gpu, ok := cardOf(machine, o.Engine); ok {
		pc.limits.GPU = store.GPU(gpu.Identity, gpu.Kind != vulkan.Discrete)
	}
	pc.limits.CPU, err = store.CPU(o.Version+" "+cpuName(), cmp.Or(o.Engine.Threads, cpu.DefaultThreads()))
	return pc, err
}

// cardOf finds the GPU that a machine describes.
func cardOf(machine plan.Machine, s contract.Settings) (vulkan.GPU, bool) {
	if machine.GPU == nil {
		return vulkan.GPU{}, false
	}
	all, _ := vulkan.GPUs()
	for _, g := range all {
		if g.Name == machine.GPU.Name && s.GPU.Or(g.Index) == g.Index {
			return g, true
		}
	}
	return vulkan.GPU{}, false
}

func idle(m plan.Machine) plan.Machine {
	free := max(m.RAM, m.TotalRAM-min(desktopRAM, m.TotalRAM/desktopShare))
	if m.Commit > 0 {
		m.Commit += free - m.RAM
	}
	m.RAM = free
	return m
}

func (pc PC) String() string {
	text := units.Memory(pc.machine.TotalRAM) + " of RAM and "
	if pc.plainKernels {
		text = "a processor without AVX2, on which strata is over 20 times slower, " + text
	}
	switch gpu := pc.machine.GPU; {
	case gpu == nil:
		return text + "no GPU that strata can use"
	case gpu.Integrated:
		return text + gpu.Name + ", which shares it"
	default:
		return text + gpu.Name + " with " + units.Memory(gpu.VRAM) + " of VRAM free"
	}
}

// Basis says what the estimates rest on.
func (pc PC) Basis() (lines []string) {
	d := pc.limits.Drive
	drive := fmt.Sprintf("a drive of %s/s", units.File(int64(d.BytesPerSecond)))
	if pc.driveErr != nil {
		drive = fmt.Sprintf("an assumed drive of %s/s (%v)", units.File(int64(d.BytesPerSecond)), pc.driveErr)
	}
	lines = append(lines, fmt.Sprintf("They are for %d threads, %s of free RAM and %s.",
		pc.limits.CPU.Threads, units.Memory(cmp.Or(pc.settings.RAM, pc.machine.RAM)), drive))
	switch {
	case pc.machine.GPU == nil:
	case pc.limits.GPU.Measured:
		lines = append(lines, "The GPU's part has never been checked on a real card.")
	default:
		lines = append(lines, "The GPU's part is for a typical card until `strata doctor --self-test` "+
			"measures this one, and has never been checked on a real card.")
	}
	return lines
}

// Outlook is how a model would run. Its speeds are estimated tokens a second, without drafts, or 0 if it can't run.
type Outlook struct {
	// MemoryBytes is the RAM and VRAM together with which no expert is read from the drive.
	MemoryBytes int64   `json:"memory_needed_bytes"`
	ShortPrompt float64 `json:"prompt_512_tokens_per_s"`
	LongPrompt  float64 `json:"prompt_8192_tokens_per_s"`
	Decode      float64 `json:"decode_tokens_per_s"`
	// Text is a verdict, and where the weights would be.
	Text string `json:"text"`

	turnSeconds float64
}

// Slow reports whether the model would be tiresome to use, or would not run.
func (o Outlook) Slow() bool { return o.LongPrompt < slowPromptSpeed || o.Decode < slowDecodeSpeed }

// Speeds describes them in a sentence.
func (o Outlook) Speeds() string {
	return fmt.Sprintf("about %s tokens/s for a prompt of %s, %s for one of %s, and %s for the answer",
		Rough(o.ShortPrompt), units.Count(shortPrompt), Rough(o.LongPrompt), units.Count(longPrompt), Rough(o.Decode))
}

// Rough writes an estimate with two digits.
func Rough(speed float64) string {
	if speed < 9.95 {
		return fmt.Sprintf("%.1f", speed)
	}
	step := math.Pow10(max(int(math.Log10(speed))-1, 0))
	return fmt.Sprintf("%.0f", math.Round(speed/step)*step)
}

// Judge plans for a model, and estimates its speed.
func (pc PC) Judge(m *estimate.Model) Outlook {
	o := Outlook{MemoryBytes: m.MemoryBytes()}
	machine := pc.machine
	machine.SlowDrive = pc.settings.TableMayTakeRAM()
	p, _, err := backend.Preview(m.Sizes, machine, pc.settings)
	if err != nil {
		o.Text = "too large"
		if short, ok := errors.AsType[*plan.Shortage](err); ok {
			o.Text += fmt.Sprintf(": needs %s of %s", units.Memory(short.Need), short.Tier)
		}
		return o
	}
	run := estimate.Run{Model: m, Plan: p, Limits: &pc.limits}
	o.ShortPrompt = run.Prompt(shortPrompt, 0)
	o.LongPrompt = run.Prompt(longPrompt, 0)
	o.Decode = run.Decode(0)
	o.turnSeconds = turnPrompt/run.Prompt(turnPrompt, 0) + turnAnswer/o.Decode
	switch {
	case o.Slow():
		o.Text = "slow: " + p.Summary()
	case p.ExpertsInFile > 0:
		o.Text = "runs: " + p.Summary()
	default:
		o.Text = "fits: " + p.Summary()
	}
	return o
}
