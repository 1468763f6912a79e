package backend

import (
	"fmt"

	"strata/internal/contract"
	"strata/internal/engine/device"
	"strata/internal/sys/hardware"
	"strata/internal/text/units"
)

// crampedDevice runs in RAM that a full context fills, so that another program can leave too little. The system
// would grant pages all the same, and later kill the process;
// a refusal lets the engine shed saves, park requests or fail the one that is too long.
type crampedDevice struct {
	device.Device
	margin int64
}

func (d *crampedDevice) NewPage(bytes int) (device.Memory, error) {
	if total, available := hardware.Memory(); total > 0 && available < d.margin+int64(bytes) {
		return nil, fmt.Errorf("%w: RAM has no room for a longer sequence: %s is free; "+
			"close other programs, or try --kv int8",
			contract.ErrContextFull, units.Memory(available))
	}
	return d.Device.NewPage(bytes)
}
