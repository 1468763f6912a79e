package cli

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"strata/internal/contract"
)

// deviceFlags choose where to compute, and how to share out memory.
type deviceFlags struct {
	Device         string `default:"auto" placeholder:"auto|cpu|vulkan" help:"Where to compute. Only vulkan will use a software driver."`
	GPU            string `name:"gpu" default:"auto" placeholder:"auto|N" help:"Which GPU, as numbered by 'strata doctor'. By default, the largest discrete card."`
	ExpertCache    string `default:"auto" placeholder:"auto|N" help:"VRAM for experts: all that is left, or as much as N of the largest take."`
	ExpertProfile  string `placeholder:"FILE" help:"A ranking, in upstream Strata's format, of the experts to start with in VRAM."`
	VRAMReserveMiB int    `name:"vram-reserve-mib" default:"700" placeholder:"N" help:"VRAM to leave free. By default, 700."`
	KVResident     string `name:"kv-resident" default:"auto" placeholder:"auto|N" help:"Positions whose keys and values stay in VRAM, with the rest in RAM. 0 keeps all in VRAM."`
	RAMMiB         string `name:"ram-mib" default:"auto" placeholder:"auto|N" help:"RAM to plan for. By default, what is free."`
}

// apply checks the flags and translates them.
func (f *deviceFlags) apply(o *contract.Settings) error {
	var faults []error
	autoOr := func(flag, value string, least int) contract.Optional[int] {
		n, err := strconv.Atoi(value)
		switch {
		case value == "auto":
			return contract.Optional[int]{}
		case err != nil:
			faults = append(faults, fmt.Errorf("%s must be auto or a number, not %q", flag, value))
		default:
			faults = append(faults, checkRange(flag, n, least, math.MaxInt32))
		}
		return contract.Some(n)
	}
	o.Device = contract.DeviceKind(f.Device)
	o.ExpertProfile = f.ExpertProfile
	o.VRAMReserve = contract.Some(int64(f.VRAMReserveMiB) << 20)
	if !slices.Contains([]string{"auto", "cpu", "vulkan"}, f.Device) {
		faults = append(faults, fmt.Errorf("--device must be auto, cpu or vulkan, not %q", f.Device))
	}
	o.GPU, o.ExpertCache, o.KVResident = autoOr("--gpu", f.GPU, 0), autoOr("--expert-cache", f.ExpertCache, 0), autoOr("--kv-resident", f.KVResident, 0)
	if mib := autoOr("--ram-mib", f.RAMMiB, 1); mib.Set {
		o.RAM = int64(mib.Value) << 20
	}
	return cmp.Or(append(faults, checkRange("--vram-reserve-mib", f.VRAMReserveMiB, 0, math.MaxInt32))...)
}
