package vulkan

import (
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"

	"strata/internal/engine/device/vulkan/vk"
)

// thorough widens the tests to what .ci/checks.d/vulkan.sh has time for.
var thorough = os.Getenv("STRATA_TEST_THOROUGH") != ""

// wide is the subgroup size to ask for, in a build whose shaders make such subgroups out of lavapipe's of 8.
var wide, _ = strconv.Atoi(os.Getenv("STRATA_TEST_WIDE"))

var widen = sync.OnceFunc(func() { vk.ForceSubgroupSize(8) })

// testGPU is the first usable device.
func testGPU(t *testing.T) GPU {
	t.Helper()
	all, err := GPUs()
	if i := slices.IndexFunc(all, func(g GPU) bool { return g.Unusable == "" }); i >= 0 {
		if wide > 0 {
			widen()
			all[i].Tuning.SubgroupSize = wide
			all[i].Tuning.Matrices = false
		}
		return all[i]
	}
	if os.Getenv("CI") == "true" {
		t.Fatalf("no usable Vulkan device among %v: %v", all, err)
	}
	t.Skipf("no usable Vulkan device among %v: %v", all, err)
	return GPU{}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// open returns a device that runs the commands between barriers in reverse, which changes nothing unless a
// barrier is missing.
func open(t *testing.T, config Config) *Device {
	t.Helper()
	d := must(Open(testGPU(t), config))
	d.backwards = true
	// With GPU-assisted validation, reading the queue's timeline blocks while a later submission waits for the host.
	if os.Getenv("VK_KHRONOS_VALIDATION_GPUAV_ENABLE") != "" {
		d.tuning.SubmitAhead = false
	}
	return d
}
