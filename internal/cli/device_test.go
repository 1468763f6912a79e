package cli

import (
	"reflect"
	"testing"

	"github.com/alecthomas/kong"

	"strata/internal/contract"
)

func deviceOptionsOf(t *testing.T, args ...string) (o contract.Settings, err error) {
	t.Helper()
	var flags deviceFlags
	if _, err := kong.Must(&flags, helpTexts).Parse(args); err != nil {
		return o, err
	}
	err = flags.apply(&o)
	return o, err
}

func TestDeviceFlags(t *testing.T) {
	for _, c := range []struct {
		args []string
		want contract.Settings
	}{
		{nil, contract.Settings{
			Device: contract.DeviceAuto, GPUFeatures: contract.GPUAll, VRAMReserve: contract.Some(int64(700 << 20)),
		}},
		{
			[]string{
				"--device=vulkan", "--gpu=0", "--expert-cache=0", "--kv-resident=20480", "--vram-reserve-mib=0",
				"--ram-mib=3", "--expert-profile=p.bin", "--gpu-features=no-matrices",
			},
			contract.Settings{
				Device: contract.DeviceVulkan, GPU: contract.Some(0), ExpertCache: contract.Some(0),
				KVResident: contract.Some(20480), VRAMReserve: contract.Some(int64(0)), RAM: 3 << 20,
				ExpertProfile: "p.bin", GPUFeatures: contract.GPUNoMatrices,
			},
		},
	} {
		if got, err := deviceOptionsOf(t, c.args...); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%v: got %+v, %v", c.args, got, err)
		}
	}
	for arg, want := range map[string]string{
		"--device=cuda":         `--device must be one of "auto","cpu","vulkan" but got "cuda"`,
		"--gpu=first":           `--gpu: must be auto or a number, not "first"`,
		"--expert-cache=4GB":    `--expert-cache: must be auto or a number, not "4GB"`,
		"--kv-resident=-1":      "--kv-resident must be at least 0, not -1",
		"--vram-reserve-mib=-5": "--vram-reserve-mib must be at least 0, not -5",
		"--ram-mib=0":           "--ram-mib must be at least 1, not 0",
	} {
		if _, err := deviceOptionsOf(t, arg); err == nil || err.Error() != want {
			t.Errorf("%s: got %v, want %s", arg, err, want)
		}
	}
}
