package cli

import (
	"errors"
	"fmt"

	"strata/internal/engine"
)

// deviceFlags choose where to compute.
type deviceFlags struct {
	Device string `default:"auto" placeholder:"auto|cpu" help:"Where to compute."`
}

// apply checks the flags and translates them.
func (f *deviceFlags) apply(*engine.DeviceOptions) error {
	switch f.Device {
	case "auto", "cpu":
		return nil
	case "vulkan":
		return errors.New("--device vulkan is not in this build, which computes on the CPU; use --device cpu")
	}
	return fmt.Errorf("--device must be auto or cpu, not %q", f.Device)
}
