package vulkan

import (
	"context"
	"slices"
	"strings"

	"strata/internal/engine/device/cpu"
	"strata/internal/engine/device/cpu/kernel"
	"strata/internal/engine/device/devicetest"
	"strata/internal/files/quant"
)

// usualTypes has one type for each way in which the shaders unpack weights.
var usualTypes = []quant.Type{quant.BF16, quant.Q4_K, quant.IQ4_NL, quant.IQ2_XS}

// SelfTest checks the GPU's kernels against the CPU's reference: every operation with every type, or if short with a
// few types. The error names the first check that is wrong. It calls passed, if not nil, after each check.
func SelfTest(ctx context.Context, gpu GPU, short bool, passed func(name string)) error {
	if short {
		return runSuite(ctx, gpu, shortSuite(gpu.Kind), Config{}, "", passed)
	}
	if err := runSuite(ctx, gpu, devicetest.New(quant.Types()), Config{}, "", passed); err != nil {
		return err
	}
	// Again, with most experts and the KV cache in RAM.
	suite := devicetest.New(usualTypes)
	host := cpu.New(kernel.Variants()[0], 2, nil)
	defer host.Close()
	slots := slices.Repeat([]int{2}, len(suite.Mixtures))
	config := Config{CPU: host, Slots: slots, StreamRows: 10, KVResident: 1}
	return runSuite(ctx, gpu, suite, config, " (partly in RAM)", passed)
}

// shortSuite gives a software device only each operation's first check, since it takes seconds to compile a shader.
func shortSuite(kind Kind) *devicetest.Suite {
	if kind != Software {
		return devicetest.New(usualTypes)
	}
	suite := devicetest.New(nil)
	operation := func(c devicetest.Check) string { return strings.Split(c.Name, "/")[0] }
	sameOperation := func(a, b devicetest.Check) bool { return operation(a) == operation(b) }
	suite.Checks = slices.CompactFunc(suite.Checks, sameOperation)
	return suite
}

func runSuite(
	ctx context.Context, gpu GPU, suite *devicetest.Suite, config Config, suffix string, passed func(name string),
) error {
	d, err := Open(gpu, config)
	if err != nil {
		return err
	}
	session, err := suite.Load(ctx, d)
	if err != nil {
		return err
	}
	defer session.Close()
	for _, check := range suite.Checks {
		check.Name += suffix
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := session.Run(check); err != nil {
			return err
		}
		if passed != nil {
			passed(check.Name)
		}
	}
	return nil
}
