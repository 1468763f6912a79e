package vulkan

import (
	"context"
	"slices"
	"strings"
	"time"

	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/engine/device/devicetest"
	"strata/internal/files/quant"
	"strata/internal/sys/progress"
)

// usualTypes has one type for each way in which the shaders unpack weights.
var usualTypes = []quant.Type{quant.BF16, quant.Q4_K, quant.IQ4_NL, quant.IQ2_XS}

// phase is some checks, and where their weights are.
type phase struct {
	suite *devicetest.Suite
	// partlyInRAM leaves most experts and the KV cache there, so that short passes hand off and long ones stream.
	partlyInRAM bool
}

// SelfTest checks the GPU's kernels against the CPU's reference: every operation with every type. The error names the
// first check that is wrong. It calls passed, if not nil, after each check.
func SelfTest(ctx context.Context, gpu GPU, passed func(name string)) error {
	phases := []phase{{devicetest.New(quant.Types()), false}, {devicetest.New(usualTypes), true}}
	if err := runPhases(ctx, gpu, phases, nil, passed); err != nil {
		return err
	}
	for _, rounds := range []bool{false, true} {
		if err := checkTower(ctx, gpu, rounds, nil); err != nil {
			return err
		}
	}
	if passed != nil {
		passed("tower")
	}
	return nil
}

// CheckTower checks the kernels that a vision tower would use on this device. It does so on a device of its own, which
// a failure leaves this one clear of. The short self-test leaves them out, so that they cost nothing until a picture
// comes.
func (d *Device) CheckTower(ctx context.Context) error {
	return checkTower(ctx, d.card, d.rounds, d.config.Compute)
}

func checkTower(ctx context.Context, gpu GPU, rounds bool, wait *progress.Wait) error {
	d, err := Open(gpu, Config{Compute: wait, GiveUp: impatient(ctx, gpu.Kind)})
	if err != nil {
		return err
	}
	defer d.Close()
	d.rounds = rounds
	if err := d.loadCodebooks(); err != nil {
		return err
	}
	return devicetest.CheckTower(ctx, d, rounds && d.limits.matrix.M > 0)
}

// shortTest checks every operation, and the given types, the way that a large model runs. A software device gets only
// the first check of each, since it takes seconds to compile a shader.
func shortTest(kind Kind, types []quant.Type, onlyTypes bool) []phase {
	operation := func(c devicetest.Check) string { return strings.Split(c.Name, "/")[0] }
	sameOperation := func(a, b devicetest.Check) bool { return operation(a) == operation(b) }
	phases := []phase{{devicetest.New(types), true}}
	if onlyTypes {
		phases[0].suite = devicetest.OfTypes(types)
	} else {
		// Only these two work differently when all is in VRAM.
		inVRAM := devicetest.New(nil)
		inVRAM.Checks = slices.DeleteFunc(inVRAM.Checks, func(c devicetest.Check) bool {
			return operation(c) != "mixture" && operation(c) != "attention"
		})
		phases = append(phases, phase{inVRAM, false})
	}
	if kind == Software {
		for _, p := range phases {
			p.suite.Checks = slices.CompactFunc(p.suite.Checks, sameOperation)
		}
	}
	return phases
}

func runPhases(ctx context.Context, gpu GPU, phases []phase, wait *progress.Wait, passed func(name string)) error {
	for _, p := range phases {
		wait.Expect(int64(len(p.suite.Checks)))
	}
	for _, p := range phases {
		if _, err := p.run(ctx, gpu, wait, passed); err != nil {
			return err
		}
	}
	return nil
}

// run makes the checks on a device of their own, and returns what that counted.
func (p phase) run(ctx context.Context, gpu GPU, wait *progress.Wait, passed func(name string)) (Counters, error) {
	config, suffix := Config{Compute: wait, GiveUp: impatient(ctx, gpu.Kind)}, ""
	if p.partlyInRAM {
		config.CPU = cpu.New(kernel.Variants()[0], 2, nil)
		defer config.CPU.Close()
		config.Slots = slices.Repeat([]int{2}, len(p.suite.Mixtures))
		config.StreamRows = 10
		config.KVResident = 1
		config.Mirror = 1 << 20 // which holds some checks' pages, and not others'
		suffix = " (partly in RAM)"
	}
	d, err := Open(gpu, config)
	if err != nil {
		return Counters{}, err
	}
	session, err := p.suite.Load(ctx, d)
	if err != nil {
		return Counters{}, err
	}
	defer session.Close()
	for _, check := range p.suite.Checks {
		check.Name += suffix
		if err := ctx.Err(); err != nil {
			return Counters{}, err
		}
		if err := session.Run(check); err != nil {
			return Counters{}, err
		}
		wait.Advance(1)
		if passed != nil {
			passed(check.Name)
		}
	}
	return d.Counters(), nil
}

// impatient is the Config.GiveUp of checks and timings, which may have no watchdog and never wait for a drive.
func impatient(ctx context.Context, kind Kind) func(waited time.Duration) bool {
	// A card's submission takes a third of a second at most. A software device compiles while it is awaited.
	limit := 20 * time.Second
	if kind == Software {
		limit = 5 * time.Minute
	}
	// Work that ends within the grace lets the device be closed, and its memory freed.
	const grace = time.Second
	return func(waited time.Duration) bool { return waited >= limit || waited >= grace && ctx.Err() != nil }
}
