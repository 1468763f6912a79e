package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"strata/internal/contract"
	"strata/internal/engine/device/vulkan"
)

// noGPUError is a reason to compute on the CPU.
type noGPUError struct {
	cause error
	// found is set if there is a GPU that the user may have counted on.
	found bool
}

func (e *noGPUError) Error() string { return e.cause.Error() }

func (e *noGPUError) report(s contract.Settings, log *slog.Logger) {
	level := slog.LevelInfo
	if e.found || s.Device == contract.DeviceVulkan {
		level = slog.LevelWarn
	}
	if s.Device != contract.DeviceCPU {
		log.Log(context.Background(), level, "using the CPU: "+e.Error())
	}
}

// findGPU returns the GPU to use, or a *noGPUError, or what is wrong with the options.
func findGPU(o contract.Settings) (vulkan.GPU, error) {
	if o.Device == contract.DeviceCPU {
		return vulkan.GPU{}, &noGPUError{cause: errors.New("the CPU was asked for")}
	}
	all, err := vulkan.GPUs()
	if err != nil {
		return vulkan.GPU{}, &noGPUError{cause: err}
	}
	return chooseGPU(all, o)
}

func chooseGPU(all []vulkan.GPU, o contract.Settings) (vulkan.GPU, error) {
	candidates := slices.Clone(all)
	if o.GPU.Set {
		candidates = slices.DeleteFunc(candidates, func(g vulkan.GPU) bool { return g.Index != o.GPU.Value })
		if len(candidates) == 0 {
			var names []string
			for _, g := range all {
				names = append(names, fmt.Sprintf("%d is %s", g.Index, g.Name))
			}
			return vulkan.GPU{}, fmt.Errorf("--gpu %d is not in the driver's list: %s",
				o.GPU.Value, strings.Join(names, ", "))
		}
	}
	rank := func(g vulkan.GPU) int {
		return slices.Index([]vulkan.Kind{vulkan.Software, vulkan.Integrated, vulkan.Discrete}, g.Kind)
	}
	// By size rather than by what is free, so that a restarted engine makes the same choice.
	slices.SortStableFunc(candidates, func(a, b vulkan.GPU) int {
		return cmp.Or(rank(b)-rank(a), cmp.Compare(b.Heap, a.Heap))
	})
	var reasons []string
	for _, g := range candidates {
		switch {
		case g.Kind == vulkan.Software && o.Device != contract.DeviceVulkan:
			reasons = append(reasons, g.Name+" is software, which only --device vulkan uses")
		case g.Unusable != "":
			reasons = append(reasons, g.Name+" can't be used: "+g.Unusable)
		default:
			return g, nil
		}
	}
	found := len(candidates) > 0 && candidates[0].Kind != vulkan.Software
	cause := errors.New(cmp.Or(strings.Join(reasons, "; "), "the Vulkan driver lists no device"))
	return vulkan.GPU{}, &noGPUError{cause, found}
}
