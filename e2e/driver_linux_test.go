package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func (g *gpuRig) doctor(flags ...string) *exec.Cmd {
	cmd := strata(g.t, append([]string{"doctor", "--device", "vulkan", "--state-dir", g.state}, flags...)...)
	cmd.Env = g.command().Env
	return cmd
}

func TestFaultyMatricesAreTurnedOffUntilTheDoctorTunesAgain(t *testing.T) {
	g := newGPURig(t)
	g.state = t.TempDir()
	g.inject("matrices")
	for _, first := range []bool{true, false} {
		s := g.serve("--device", "vulkan")
		s.wantLog("optional features are off")
		s.wantDevice("vulkan", 0)
		if strings.Contains(s.stderr.String(), "checking the kernels") != first {
			t.Errorf("first start: %v, with the log\n%s", first, &s.stderr)
		}
		if !first {
			s.check(expected(t).Cases["short"], nil)
		}
		s.stop()
	}
	finishes(t, g.doctor(), 0, `(?s)uses subgroups of \d+, no cooperative matrices.*optional features of .* are off`)
	if err := os.Remove(filepath.Join(g.faults, "matrices")); err != nil {
		t.Fatal(err)
	}
	finishes(t, g.doctor("--tune"), 0, `uses subgroups of \d+, cooperative matrices`)
}

func TestADriverThatCrashesWithMatricesIsUsedWithout(t *testing.T) {
	for features, restarts := range map[string]int{"all": 1, "basic": 0} {
		g := newGPURig(t)
		g.state = t.TempDir()
		g.inject("crash")
		g.serve("--device", "vulkan", "--gpu-features", features).wantDevice("vulkan", restarts)
	}
}

func TestASelfTestThatHangsCanBeStopped(t *testing.T) {
	g := newGPURig(t)
	g.inject("hang")
	p := launch(t, g.doctor("--self-test"))
	if !p.reaches(func() bool { return strings.Contains(p.stderr.String(), "checking every kernel") }) {
		t.Fatal("the self-test did not begin")
	}
	if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if code := p.wait(); code == 0 || strings.Contains(p.stdout.String(), "checks passed") {
		t.Errorf("status %d, after\n%s", code, &p.stdout)
	}
}
