package e2e

import (
	"os/exec"
	"strings"
	"testing"
)

type benchReports []struct {
	Device  string
	Threads int
	GPU     struct{ Driver string }
	Limits  map[string]float64 `json:"gpu_limits"`
	Results []struct {
		Name       string
		Speed      float64 `json:"tokens_per_s"`
		Operations []struct {
			Name  string
			Madds float64 `json:"float_madds"`
		}
		Pass struct {
			Rows, Dispatches, Recordings, Allocations int
			HostWaits                                 int `json:"host_waits"`
		}
	}
}

func runBench(t *testing.T, cmd *exec.Cmd) benchReports {
	t.Helper()
	p := launch(t, cmd)
	if code := p.wait(); code != 0 {
		t.Fatalf("status %d", code)
	}
	return decode[benchReports](t, []byte(p.stdout.String()))
}

func TestBenchFollowsTheProcessorsThatItMayUse(t *testing.T) {
	cmd := strata(t, "bench", fixture, "--json", "--device", "cpu", "--prompt", "20", "--decode", "8", "--samples", "1")
	taskset, err := exec.LookPath("taskset")
	if err != nil {
		unavailable(t, "this needs taskset")
	}
	cmd.Path = taskset
	cmd.Args = append([]string{taskset, "--cpu-list", "0"}, cmd.Args...)
	r := runBench(t, cmd)[0]
	if r.Threads != 1 || len(r.Results) != 2 || r.Results[0].Name != "prompt 20" || !(r.Results[1].Speed > 0) {
		t.Errorf("%+v", r)
	}
}

func TestBenchCountsASteadyStepOfTheGPU(t *testing.T) {
	rig := newGPURig(t)
	cmd := rig.command()
	cmd.Args = []string{
		cmd.Path, "bench", fixture, "--json", "--device", "vulkan", "--state-dir", rig.state,
		"--max-context", "4096", "--prompt", "0", "--decode", "6", "--samples", "1",
	}
	r := runBench(t, cmd)[0]
	if p := r.Results[0].Pass; !strings.HasPrefix(r.Device, "vulkan") || p.Rows != 1 || p.Dispatches < fixtureLayers ||
		p.HostWaits > 1+fixtureLayers || p.Recordings+p.Allocations > 0 {
		t.Errorf("%+v", r)
	}
	madds := 0.0
	for _, operation := range r.Results[0].Operations {
		madds += operation.Madds
	}
	if r.GPU.Driver == "" || r.Limits["bytes_per_s"] == 0 || r.Limits["float_madds_per_s"] == 0 || madds == 0 {
		t.Errorf("the card, its limits or its work are missing from %+v", r)
	}
}
