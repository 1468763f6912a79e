package e2e

import "testing"

func TestDoctorExplainsASlowDrive(t *testing.T) {
	mount := mountSlow(t, writeTableModel(t, realHeadRows, freshPrompt(1, 1)).dir, tableShard)
	// 128,000 rows at the mount's 430 reads a second take five minutes.
	finishes(t, strata(t, "doctor", "--model", mount.model(), "--ple-io", "direct"), 0,
		`slow: a first 8,000-token prompt waits up to \d+m\d+s for this drive, `+
			`which gives \d{2,3} random reads a second.*\n.*--ple-copy`)
}

func TestDoctorsSelfTestCatchesAWrongDriver(t *testing.T) {
	g := newGPURig(t)
	g.inject("miscompute")
	cmd := strata(t, "doctor", "--self-test", "--device", "vulkan")
	cmd.Env = g.command().Env
	finishes(t, cmd, 1, `(?s)GPU 0 .*this one is used.*fault: .* failed the self-test`)
}
