package vulkan

import (
	"context"
	"slices"

	"strata/internal/device/cpu"
	"strata/internal/device/cpu/kernel"
	"strata/internal/device/devicetest"
	"strata/internal/quant"
)

// usualTypes are one of each way of unpacking.
var usualTypes = []quant.Type{quant.BF16, quant.Q4_K, quant.IQ4_NL, quant.IQ2_XS}

// SelfTest checks the GPU's kernels against the CPU's reference: every operation with every type, or if short with a
// few types. The error names the first check that is wrong. It calls passed, if not nil, after each check.
func SelfTest(ctx context.Context, gpu GPU, short bool, passed func(name string)) error {
	types := quant.Types()
	if short {
		types = usualTypes
	}
	suite := devicetest.New(types)
	if err := runSuite(ctx, gpu, suite, Config{}, "", passed); err != nil || short {
		return err
	}
	// Again, with most experts and the cache in RAM.
	suite = devicetest.New(usualTypes)
	host := cpu.New(kernel.Variants()[0], 2, nil)
	defer host.Close()
	slots := slices.Repeat([]int{2}, len(cpu.ExpertLayers(suite.Weights())))
	return runSuite(ctx, gpu, suite, Config{CPU: host, Slots: slots, StreamRows: 10, KVResident: 1}, " (partly in RAM)", passed)
}

func runSuite(ctx context.Context, gpu GPU, suite *devicetest.Suite, config Config, suffix string, passed func(name string)) error {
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
