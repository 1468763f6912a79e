package cli

import (
	"cmp"
	"math"

	"strata/internal/contract"
)

// deviceFlags choose where to compute, and how to share out memory.
type deviceFlags struct {
	Device         contract.DeviceKind  `enum:"auto,cpu,vulkan" default:"auto" help:"${device}"`
	GPU            autoOrNumber         `name:"gpu" default:"auto" placeholder:"auto|N" help:"${gpu}"`
	GPUFeatures    contract.GPUFeatures `enum:"all,no-matrices,basic" default:"all" help:"${gpu_features}"`
	ExpertCache    autoOrNumber         `default:"auto" placeholder:"auto|N" help:"${expert_cache}"`
	ExpertProfile  string               `placeholder:"FILE" help:"${expert_profile}"`
	VRAMReserveMiB int                  `name:"vram-reserve-mib" default:"700" placeholder:"N" help:"${vram_reserve}"`
	KVResident     autoOrNumber         `name:"kv-resident" default:"auto" placeholder:"auto|N" help:"${kv_resident}"`
	RAMMiB         autoOrNumber         `name:"ram-mib" default:"auto" placeholder:"auto|N" help:"${ram_mib}"`
}

// apply checks the flags and translates them.
func (f *deviceFlags) apply(s *contract.Settings) error {
	s.Device = f.Device
	s.GPU = f.GPU.Optional
	s.GPUFeatures = f.GPUFeatures
	s.ExpertCache = f.ExpertCache.Optional
	s.ExpertProfile = f.ExpertProfile
	s.VRAMReserve = contract.Some(int64(f.VRAMReserveMiB) << 20)
	s.KVResident = f.KVResident.Optional
	s.RAM = int64(f.RAMMiB.Or(0)) << 20
	return cmp.Or(
		f.GPU.check("--gpu", 0),
		f.ExpertCache.check("--expert-cache", 0),
		f.KVResident.check("--kv-resident", 0),
		f.RAMMiB.check("--ram-mib", 1),
		checkRange("--vram-reserve-mib", f.VRAMReserveMiB, 0, math.MaxInt32),
	)
}
